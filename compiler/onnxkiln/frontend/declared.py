"""What a model says about its own types: claims, which must hold, and hints, which need not."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from onnxkiln.diagnostics import ModelError
from onnxkiln.frontend.values import Known, Poison, Skipped, type_of
from onnxkiln.ir import DType, Region, TensorType, Type
from onnxkiln.ir.onnx_types import MarkerType, OptionalType, SequenceType, UnrankedType
from onnxkiln.ops.registry import Unranked, placeholder
from onnxkiln.prims import Graph, Tensor
from onnxkiln.symbolic import Size, Symbol, equal, free_symbols, substitute

_LONGEST_SHAPE = 8


def contradicts(declared: Type, inferred: Type) -> bool:
    """Whether they differ in kind, element type, rank or a static size."""
    if isinstance(declared, MarkerType) or isinstance(inferred, MarkerType):
        return False
    if isinstance(declared, SequenceType | OptionalType):
        alike = isinstance(inferred, type(declared))
        return not alike or contradicts(declared.element, inferred.element)  # type: ignore[attr-defined]
    tensors = TensorType | UnrankedType
    if not (isinstance(declared, tensors) and isinstance(inferred, tensors)):
        return True
    if declared.dtype is not inferred.dtype:
        return True
    if isinstance(declared, UnrankedType) or isinstance(inferred, UnrankedType):
        return False
    pairs = zip(declared.shape, inferred.shape, strict=False)
    differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    return differ or len(declared.shape) != len(inferred.shape)


def apply_claim(graph: Graph, value: Known, claim: Type, sizes: Mapping[Symbol, Size]) -> Known:
    """`value`, refined by `claim` under a check. `sizes` holds the symbols a claim may use."""
    if isinstance(claim, MarkerType) or isinstance(value, Poison) or value is None:
        return value
    inferred = type_of(value)
    message = f"the result is declared as {claim}, but is {inferred}"
    if contradicts(claim, inferred):
        same_dtype = getattr(claim, "dtype", None) is getattr(inferred, "dtype", None)
        raise ModelError("shape-mismatch" if same_dtype else "type-mismatch", message)
    if isinstance(claim, UnrankedType) and isinstance(value, Skipped):
        return Unranked(graph, claim.dtype)
    if not isinstance(claim, TensorType):
        return value
    claimed = [
        substitute(n, sizes) if free_symbols(n) <= sizes.keys() else None for n in claim.shape
    ]
    if not isinstance(value, Tensor):
        return placeholder(graph, claim.dtype, claimed)
    shape = list(value.shape)
    for axis, (size, actual) in enumerate(zip(claimed, value.shape, strict=True)):
        if size is not None and size != actual:
            message = f"dimension {axis} of the result is declared as {{}}, but is {{}}"
            graph.require(equal(size, actual), message, size, actual)
            shape[axis] = actual if isinstance(actual, int) else size
    return value if tuple(shape) == value.shape else value.reshape_unchecked(shape)


def fill_in_rank(
    graph: Graph,
    operands: list[Known],
    declared: Sequence[Type],
    build: Callable[[list[Known]], list[Known]],
) -> list[Known] | None:
    """For a node whose rank hangs on an operand: its results, under a check that this operand is
    the one that gives the declared ranks. None if there is no such operand."""
    ranks = {i: len(type.shape) for i, type in enumerate(declared) if isinstance(type, TensorType)}
    if not ranks:
        return None
    for position, operand in enumerate(operands):
        for assume in _assumptions(operand):
            with graph.inside(Region()) as trial:
                try:
                    results = build([*operands[:position], assume(), *operands[position + 1 :]])
                except ModelError:
                    continue
            found = {i: each.rank for i, each in enumerate(results) if isinstance(each, Tensor)}
            if ranks.items() <= found.items():
                graph.region.ops.extend(trial.ops)
                return results
    return None


def _assumptions(operand: Known) -> Iterator[Callable[[], Tensor]]:
    """The values of a condition, or the lengths of a list of sizes or axes."""
    if not isinstance(operand, Tensor) or operand.const is not None:
        return
    graph, reason = operand.graph, "for the result to have its declared rank"

    def with_value(holds: bool) -> Tensor:
        graph.require(operand.eq(holds), f"the condition must be {holds} {reason}".lower())
        return graph.full(operand.shape, holds, DType.bool)

    def with_length(length: int) -> Tensor:
        message = f"an input must have {{}} elements {reason}, but has {{}}"
        graph.require(equal(operand.size, length), message, length, operand.size)
        return operand.reshape_unchecked([length])

    if operand.dtype is DType.bool and operand.size == 1:
        yield from (lambda: with_value(True), lambda: with_value(False))
    elif operand.dtype.is_integer and operand.rank == 1 and not isinstance(operand.size, int):
        yield from (partial(with_length, length) for length in range(_LONGEST_SHAPE, -1, -1))
