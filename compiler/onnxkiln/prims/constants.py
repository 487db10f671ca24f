"""What is known of constants: arrays, and recipes, which are evaluated only where they must be."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from onnxkiln.ir import Array, Value, element_count
from onnxkiln.ir.recipes import Recipe, in_order
from onnxkiln.prims import kiln
from onnxkiln.prims.queries import tensor_type

FEW_ELEMENTS = 64  # so many may be sizes or axes, and cost nothing to compute
_SAMPLES = 64
_COMPARED_AT_ONCE = 1 << 20
_DEEPEST_UNIFORM = 8  # bounds the recursion
_KEEPS_VALUES = (kiln.VIEWS & kiln.MOVES) | {kiln.COPY}


def is_constant(value: Value) -> bool:
    return value.op is not None and (value.op.name == kiln.CONSTANT or isinstance(value.op, Recipe))


def recipe_of(value: Value) -> Recipe | None:
    op = value.op
    held = op.attrs["value"] if op and op.name == kiln.CONSTANT and type(op) is not Recipe else op
    return held if isinstance(held, Recipe) else None


def constant_of(value: Value) -> Array | None:
    """The elements. A recipe keeps them, so ask `is_constant` where that will do."""
    if (recipe := recipe_of(value)) is None:
        return value.op.attrs["value"] if value.op and is_constant(value) else None
    if recipe.known is None:
        (recipe.known,) = evaluate_recipes([recipe])
    return recipe.known


def learned_weights(*values: Value) -> set[Recipe]:
    """The weights that the constants are made from, of those that a weights file can replace."""
    recipes = [each for each in map(recipe_of, values) if each]
    steps = in_order(recipes, stop=lambda each: not each.is_learned)
    return {each for each in steps if each.is_learned and each.name == kiln.WEIGHT}


def may_change(value: Value) -> bool:
    """Whether a weights file can give this constant other values."""
    return (recipe := recipe_of(value)) is not None and recipe.is_learned


def always_equal(a: Value, b: Value) -> bool:
    """Whether two constants that are equal now will be so with any weights file."""
    first, second = ({id(w.attrs["value"]) for w in learned_weights(each)} for each in (a, b))
    return first == second


def evaluate_recipes(recipes: Sequence[Recipe]) -> Iterator[Array]:
    """One at a time. A step that several share is done once, and dropped after its last use."""
    steps = list(in_order(recipes, stop=lambda each: each.known is not None))
    uses = Counter(each for step in steps if step.known is None for each in step.ingredients)
    uses.update(recipes)
    arrays: dict[Recipe, Array] = {}

    def take(recipe: Recipe) -> Array:
        uses[recipe] -= 1
        return arrays[recipe] if uses[recipe] else arrays.pop(recipe)

    remaining = iter(steps)
    for wanted in recipes:
        while wanted not in arrays:
            if (step := next(remaining)).known is None:
                arrays[step] = kiln.compute(step.name, [*map(take, step.ingredients)], step.attrs)
            else:
                arrays[step] = step.known
        yield take(wanted)


def uniform_value(value: Value, depth: int = _DEEPEST_UNIFORM) -> Any:
    """What every element is, bit for bit, if that is plain to see; else None."""
    op = recipe_of(value) or value.op
    if op is None or depth == 0 or may_change(value):
        return None
    if op.name in _KEEPS_VALUES:
        return uniform_value(op.operands[0], depth - 1)
    if not is_constant(value):
        return None
    if not op.operands or element_count(tensor_type(value).shape) in range(FEW_ELEMENTS + 1):
        array = constant_of(value)
        return array.flat[0] if array is not None and is_uniform(array) else None
    if op.name != kiln.MAP:
        return None
    operands = []
    for each in op.operands:
        if (element := uniform_value(each, depth - 1)) is None:
            return None
        operands.append(np.asarray(element))
    return kiln.compute(op.name, operands, op.attrs)[()]


def is_uniform(array: Array) -> bool:
    if array.size <= 1:
        return array.size == 1
    bits = array if array.dtype == object else array.view(f"u{array.itemsize}")
    return bool(bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all())


def is_finite(constant: Value) -> bool:
    flags = ["external_loop", "buffered", "zerosize_ok"]
    parts = np.nditer(np.asarray(constant_of(constant)), flags, buffersize=_COMPARED_AT_ONCE)  # type: ignore[arg-type]
    return all(np.isfinite(part).all() for part in parts)


def sample_of(array: Array) -> Hashable:
    """Equal for equal arrays of numbers, and seldom for others."""
    step = max(array.size // _SAMPLES, 1) | 1
    return array.dtype, array.shape, array.flat[::step].tobytes()


def same_elements(a: Array, b: Array) -> bool:
    """Bit for bit, so that -0 and NaN count as themselves. Neither is copied."""
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    if a.__array_interface__ == b.__array_interface__:
        return True
    bits = f"u{a.itemsize}"
    a, b = np.atleast_1d(a).view(bits), np.atleast_1d(b).view(bits)
    rows = max(_COMPARED_AT_ONCE * len(a) // max(a.size, 1), 1)
    return all(np.array_equal(a[i : i + rows], b[i : i + rows]) for i in range(0, len(a), rows))
