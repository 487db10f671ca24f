"""Recipes: the ops that run when the library is written, and make its constants from weights.

A constant's `value` may be a recipe, whose operands are results of other recipes. In text they all
stand in one function, and `#kiln.recipe<3>` is its fourth result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import CompileError, Location, ModelError
from onnxkiln.ir.core import Attrs, Function, Module, Op, Region, Value
from onnxkiln.ir.types import Array, Type

WEIGHTS_FUNCTION = "kiln.weights"


class Recipe(Op):
    __slots__ = ("is_learned", "known")

    def __init__(
        self, name: str, operands: Iterable[Value], type: Type, attrs: Attrs, loc: Location
    ) -> None:
        super().__init__(name, operands, (type,), attrs, (), loc)
        self.known: Array | None = None  # its result, once a pass has had to look at it
        # Whether a weights file may give it other values, on which no code must then depend.
        self.is_learned: bool = "learned" in attrs or any(e.is_learned for e in self.ingredients)

    @property
    def ingredients(self) -> list[Recipe]:
        return [value.op for value in self.operands if isinstance(value.op, Recipe)]


Constant: TypeAlias = Array | Recipe


@record
class RecipeNumber:
    """What text has in the place of a recipe."""

    number: int


def in_order(
    recipes: Iterable[Recipe], stop: Callable[[Recipe], bool] = lambda _: False
) -> Iterator[Recipe]:
    """Them and all that they are made from, each once, and after its ingredients.

    The search does not go beneath one at which it is told to `stop`.
    """
    seen: set[Recipe] = set()
    pending = [(each, False) for each in reversed(list(recipes))]
    while pending:
        recipe, is_ready = pending.pop()
        if is_ready:
            yield recipe
        elif recipe not in seen:
            seen.add(recipe)
            pending.append((recipe, True))
            if not stop(recipe):
                pending += [(each, False) for each in reversed(recipe.ingredients)]


def recipes_in(module: Module) -> list[Recipe]:
    values = (op.attrs.get("value") for each in module.functions for op in each.body.walk())
    return list(dict.fromkeys(value for value in values if isinstance(value, Recipe)))


def weights_function(recipes: list[Recipe]) -> Function:
    end = Op("func.return", [each.result for each in recipes], (), {}, (), Location())
    return Function(WEIGHTS_FUNCTION, Region([], [*in_order(recipes), end]))


def link_recipes(module: Module) -> None:
    """Takes that function out of a parsed module, and gives its ops to the constants, in place."""
    function = next((each for each in module.callees if each.name == WEIGHTS_FUNCTION), None)
    if function is None:
        return
    module.functions.remove(function)
    recipes: dict[Value, Recipe] = {}
    for op in function.body.ops[:-1]:
        if len(op.results) != 1 or op.regions or not recipes.keys() >= set(op.operands):
            raise _invalid("a recipe has one result and no region, and reads only recipes", op)
        operands = [recipes[value].result for value in op.operands]
        recipes[op.result] = Recipe(op.name, operands, op.result.type, op.attrs, op.loc)
    results = [recipes.get(value) for value in function.body.yielded]
    for op in (op for each in module.functions for op in each.body.walk()):
        if isinstance(value := op.attrs.get("value"), RecipeNumber):
            if not (0 <= value.number < len(results) and results[value.number]):
                raise _invalid(f"@{WEIGHTS_FUNCTION} has no result {value.number}", op)
            op.attrs["value"] = results[value.number]


def _invalid(message: str, op: Op) -> CompileError:
    return CompileError([ModelError("invalid-ir", message).at(op.loc)])
