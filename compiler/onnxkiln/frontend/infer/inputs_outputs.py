"""A model's inputs and outputs: the `shape` and `dim` options, and the library's signature."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TypeAlias

from onnxkiln.diagnostics import Location, ModelError
from onnxkiln.frontend.values import Known, Skipped, type_of
from onnxkiln.ir import DType, Function, Port, TensorType, Type
from onnxkiln.ir.onnx_types import ANY_SIZE, OptionalType, SequenceType, UnrankedType
from onnxkiln.ir.signature import PortKind
from onnxkiln.ops.registry import Unranked
from onnxkiln.ops.support.branching import switch
from onnxkiln.ops.support.forks import Forked, Outcome, Variant
from onnxkiln.ops.support.sequence_values import (
    MAX_ELEMENT_RANK,
    Layout,
    layout_of,
    pattern_of,
    shape_row,
)
from onnxkiln.prims import Graph, Tensor
from onnxkiln.symbolic import MAX_SIZE, Size, Symbol, free_symbols, substitute, symbol

# By an input's name or position. -1 and "?" are unknown sizes.
Shapes: TypeAlias = Mapping[str, Sequence[int | str]] | Mapping[str | int, Sequence[int | str]]


def port_names(function: Function, what: str, total: int) -> list[str]:
    names = function.attrs.get(f"{what}_names", ())
    return [str(names[i]) if i < len(names) else f"{what}_{i}" for i in range(total)]


def input_location(function: Function, name: str) -> Location:
    return replace(function.loc, node=name, op_type=None)


def split_kind(type: Type) -> tuple[PortKind, Type]:
    """The kind of a port, and the type of the tensors in it."""
    match type:
        case OptionalType(SequenceType(element)):
            return "optional_sequence", element
        case OptionalType(element):
            return "optional", element
        case SequenceType(element):
            return "sequence", element
    return "tensor", type


def sizes_in(type: Type) -> tuple[Size, ...]:
    element = split_kind(type)[1]
    return element.shape if isinstance(element, TensorType) else ()


def symbols_in(types: Iterable[Type]) -> set[Symbol]:
    return {each for type in types for size in sizes_in(type) for each in free_symbols(size)}


def with_sizes(type: Type, sizes: Iterable[Size]) -> Type:
    if isinstance(type, SequenceType | OptionalType):
        return replace(type, element=with_sizes(type.element, sizes))
    if isinstance(type, TensorType | UnrankedType):
        return TensorType(type.dtype, tuple(sizes))
    return type


def apply_shapes(names: list[str], types: list[Type], shapes: Shapes) -> list[Type]:
    types, positions = list(types), {name: i for i, name in reversed(list(enumerate(names)))}
    given: dict[int, Sequence[int | str]] = {}
    for key, sizes in shapes.items():
        if isinstance(key, str) and key in positions:
            position = positions[key]
        elif str(key).isdecimal() and int(key) < len(names):
            position = int(key)
        else:
            message = f"`shape` names '{key}', which is not an input of the model"
            raise ModelError("invalid-option", message, help=_choices(str(key), names, "inputs"))
        if tuple(given.setdefault(position, sizes)) != tuple(sizes):
            message = f"`shape` gives '{names[position]}' different sizes by name and by position"
            raise ModelError("invalid-option", message)
        rank = len(sizes_in(types[position]))
        # Some exporters declare a scalar when they mean that the shape is unknown.
        if rank and rank != len(sizes):
            message = f"`shape` gives {len(sizes)} sizes for '{key}', which is {types[position]}"
            raise ModelError("invalid-option", message)
        types[position] = with_sizes(types[position], map(_size_of, sizes))
    return types


def fixed_sizes(
    types: list[Type], shaped: list[Type], dims: Mapping[str, int]
) -> dict[Symbol, Size]:
    """The value of each symbol that `dim` fixes."""
    known = sorted({each.name for each in symbols_in([*types, *shaped])} - {"?"})
    for name, size in dims.items():
        if name not in known:
            message = f"`dim` names '{name}', which is not a dimension of the model's inputs"
            raise ModelError("invalid-option", message, help=_choices(name, known, "named sizes"))
        if not 0 <= size <= MAX_SIZE:
            raise ModelError("invalid-option", f"`dim` gives '{name}' the size {size}")
    return {Symbol(name): size for name, size in dims.items()}


def contradiction(
    names: Sequence[str],
    types: Sequence[Type],
    shaped: Sequence[Type],
    fixed: Mapping[Symbol, Size],
) -> ModelError | None:
    """Between `dim` and `shape`, which may free one input of a name that the others keep."""
    kept = symbols_in(shaped) if fixed else set()
    for name, own, new in zip(names, types, shaped, strict=True):
        for axis, (declared, given) in enumerate(zip(sizes_in(own), sizes_in(new), strict=False)):
            if isinstance(declared, int) or not isinstance(dim := declared.atom, Symbol):
                continue
            size = substitute(given, fixed)
            if dim in fixed and size != fixed[dim] and (isinstance(size, int) or dim not in kept):
                message = f"`dim` makes '{dim.name}' {fixed[dim]}, but `shape` makes it "
                message += f"{'open' if size == ANY_SIZE else size} in dimension {axis} of '{name}'"
                return ModelError("invalid-option", message, help="leave one of the two out")
    return None


def name_unknown_sizes(types: list[Type]) -> list[Type]:
    """Gives a symbol of its own to each size of a tensor that is neither a number nor a name."""
    taken = {each.name for each in symbols_in(types)}
    fresh = (symbol(name) for i in count() if (name := f"?{i}") not in taken)
    return [
        TensorType(type.dtype, tuple(_named(size, fresh) for size in type.shape))
        if isinstance(type, TensorType)
        else type
        for type in types
    ]


def _named(size: Size, fresh: Iterator[Size]) -> Size:
    if isinstance(size, int):
        return size if 0 <= size <= MAX_SIZE else next(fresh)
    is_name = isinstance(size.atom, Symbol) and not size.atom.signed and size != ANY_SIZE
    return size if is_name else next(fresh)


def add_input(graph: Graph, type: Type) -> Known:
    """Adds the arguments that hold an input."""
    kind, element = split_kind(type)
    if not isinstance(element, TensorType | UnrankedType):
        return Skipped()
    if kind == "tensor":
        if isinstance(element, UnrankedType):
            return Unranked(graph, element.dtype)
        return graph.argument(element.dtype, element.shape)
    arguments = [] if kind == "sequence" else [graph.argument(DType.bool, ())]
    arguments.append(graph.argument(element.dtype, [graph.new_symbol()]))
    arguments.append(graph.argument(DType.i64, [graph.new_symbol(), MAX_ELEMENT_RANK + 1]))
    pattern = pattern_of(element.shape) if isinstance(element, TensorType) else None
    return Layout(kind, (pattern,)).rebuild(iter(arguments))


def output_parts(output: Outcome) -> list[Tensor]:
    """The results that hold an output. One whose rank varies leaves as a sequence of one."""
    if not isinstance(output, Forked):
        return layout_of(output).flatten(output)
    variants = output.possible()
    most_rank = max(len(variant.shape) for variant in variants.values())

    def parts(variant: Variant) -> list[Tensor]:
        x = variant.tensor()
        return [x.reshape([x.size]), shape_row(x.graph, x.shape, most_rank)]

    return switch(output.choice, list(variants.items()), parts)


def describe(
    names: Sequence[str],
    values: Sequence[Known],
    public: set[Symbol],
    declared_as: Mapping[Size, Size],
) -> tuple[Port, ...]:
    """Their ports. `public` holds the symbols of the input tensors."""
    ports = zip(names, values, strict=True)
    return tuple(_describe_port(*each, public, declared_as) for each in ports)


def _describe_port(
    name: str, value: Known, public: set[Symbol], declared_as: Mapping[Size, Size]
) -> Port:
    kind, element = split_kind(type_of(value))
    dtype = element.dtype if isinstance(element, TensorType | UnrankedType) else None
    dims = None
    if isinstance(element, TensorType):
        dims = tuple(_describe_size(declared_as.get(n, n), public) for n in element.shape)
    if isinstance(value, Forked):
        return Port(name, dtype, dims, "sequence", has_open_rank=True)
    return Port(name, dtype, dims, kind)


def _describe_size(size: Size, public: set[Symbol]) -> int | str:
    if isinstance(size, int):
        return size
    text = size.atom.name if isinstance(size.atom, Symbol) else str(size)
    is_made_up = any(each not in public or each.name[0] == "?" for each in size.symbols)
    return f"?{text}" if is_made_up and text[0] != "?" else text


def _size_of(entry: int | str) -> Size:
    if isinstance(entry, str) and not entry.removeprefix("-").isdecimal():
        return symbol(entry or "?")
    if not -1 <= int(entry) <= MAX_SIZE:
        raise ModelError("invalid-option", f"`shape` gives the size {entry}")
    return ANY_SIZE if int(entry) == -1 else int(entry)


def _choices(name: str, known: Sequence[str], what: str) -> str:
    if similar := difflib.get_close_matches(name, known, 1):
        return f"did you mean '{similar[0]}'?"
    return f"its {what} are: {', '.join(known[:20]) or 'none'}"
