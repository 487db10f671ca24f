"""Whether a model seems meant for input sizes at which an error goes away.

Many sizes merely compile: a feature map shrinks to 1 and broadcasts, or a Reshape makes one picture
of four. To suggest such a size would hide the fault.
"""

from __future__ import annotations

from collections.abc import Iterator

from onnxkiln.diagnostics import Location
from onnxkiln.frontend.infer.inference import Inference
from onnxkiln.frontend.infer.inputs_outputs import sizes_in
from onnxkiln.ir import Module, Op, Shape, TensorType, Value
from onnxkiln.ir.onnx_types import conflict

# These take a size of 1 only if the model asks for it. Most others broadcast it.
_EXACT_ABOUT_ONE = ("Reshape", "Squeeze", "Flatten", "Gemm", "MatMul", "Conv", "Split")
_MOST_ROUNDING = 1.5  # the factor by which a size may move to become a multiple of a stride


def seems_intended(module: Module, failed: Inference, cured: Inference, loc: Location) -> bool:
    """`failed` has an error at `loc`. `cured`, which has other sizes, does not."""
    ops = [op for function in module.functions for op in function.body.walk()]
    faulty = [op for op in ops if (op.loc.node, op.loc.line) == (loc.node, loc.line)]
    return (
        all(_has_a_reason(op, failed, cured) for op in faulty)
        and _keeps_the_batch(module, failed, cured)
        and set(_stale_values(ops, cured)) <= set(_stale_values(ops, failed, or_unknown=True))
    )


def _has_a_reason(op: Op, failed: Inference, cured: Inference) -> bool:
    """Either something fixed asks for the size, or it is the nearby multiple of a stride."""
    pairs = [(_shape(each, failed), _shape(each, cured)) for each in op.operands]
    changed = [(old, new) for old, new in pairs if old != new and len(old) == len(new)]
    first_axis = op.loc.op_type == "Concat"  # which joins a batch of 1 to a constant's
    collapses = any(
        after == 1 and before != 1
        for old, new in changed
        for before, after in zip(old[first_axis:], new[first_axis:], strict=True)
    )
    if collapses and op.loc.op_type not in _EXACT_ABOUT_ONE:
        return False
    if len(changed) < 2 or op.loc.op_type in _EXACT_ABOUT_ONE:
        return True
    return all(
        max(before, after) <= _MOST_ROUNDING * min(before, after)
        for old, new in zip(failed.types, cured.types, strict=True)
        for before, after in zip(sizes_in(old)[1:], sizes_in(new)[1:], strict=False)
        if isinstance(before, int) and isinstance(after, int)
    )


def _keeps_the_batch(module: Module, failed: Inference, cured: Inference) -> bool:
    """Several samples that go in must come out as that many."""
    pairs = zip(failed.types, cured.types, strict=True)
    batches = {sizes_in(new)[0] for old, new in pairs if old != new and len(sizes_in(new)) > 2}
    outputs = [_shape(each, cured) for each in module.entries[0].body.yielded]
    if cured.errors or not any(outputs):
        return True
    return all(any(batch in shape for shape in outputs) for batch in batches - {1})


def _stale_values(ops: list[Op], walk: Inference, *, or_unknown: bool = False) -> Iterator[Value]:
    """Those that lack the types which the model has stored, from the sizes it was made with."""
    for op in ops:
        values = op.results or op.operands  # a terminator has the types of the graph's outputs
        for value, stored in zip(values, op.attrs.get("onnx.hints", ()), strict=False):
            found = walk.builder.types.get(value, [None])[-1]
            if conflict(stored, found) if isinstance(found, TensorType) else or_unknown:
                yield value


def _shape(value: Value, walk: Inference) -> Shape:
    found = walk.builder.types.get(value)
    return sizes_in(found[-1]) if found else ()
