"""The schedule of `kiln.chain`: all its kernels on one block of rows, then on the next."""

from __future__ import annotations

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Op, element_count
from onnxkiln.loops.ops import storage_type
from onnxkiln.lower.contraction import Contraction
from onnxkiln.lower.elementwise import fill_padding
from onnxkiln.lower.kernel import Buffer, Kernel
from onnxkiln.lower.reductions import Reductions
from onnxkiln.lower.transforms import Transform
from onnxkiln.prims import kiln
from onnxkiln.prims.chain_rows import chain_rows
from onnxkiln.prims.index_maps import delinearize, linearize
from onnxkiln.prims.queries import beneath_reshapes, tensor_type
from onnxkiln.symbolic import Size, ceil_div

_HEIGHT = 24  # a multiple of every tile's


def lower_chain(chain: Kernel) -> None:
    b, task, ops = chain.b, chain.task, chain.ops_named(kiln.KERNEL)
    rows = chain_rows(ops) if len(ops) == 3 else None
    if rows is None:
        raise ModelError("unsupported", "the kernels of this chain do not share their rows")
    units = (*rows.batch, ceil_div(rows.count, _HEIGHT))

    buffers = {**chain.inputs, **chain.results}

    def stage(op: Op) -> Kernel:
        (body,) = op.regions
        pairs = zip(body.args, map(beneath_reshapes, op.operands), strict=True)
        inputs = {argument: buffers[value] for argument, value in pairs if value in buffers}
        results = zip(body.yielded, op.results, strict=True)
        return Kernel(task, body, inputs, {inner: buffers[outer] for inner, outer in results})

    def block(number: Size) -> None:
        *batch, position = map(b.in_range, delinearize(number, units), units)
        first = position * _HEIGHT
        count = b.at_most(rows.count - first, _HEIGHT)
        overall = linearize(batch, rows.batch) * rows.count + first
        for op, length in zip(ops, rows.lengths, strict=False):
            memory = task.allocate(storage_type(tensor_type(op.result).dtype), _HEIGHT * length)
            buffers[op.result] = Buffer(memory, overall * length, settled=False)
        for kernel in map(stage, ops):
            if kernel.ops_named(kiln.CONTRACT):
                Contraction(kernel, _HEIGHT).rows(tuple(batch), first, count)
            else:
                schedule = Transform if kernel.ops_named(kiln.TRANSFORM) else Reductions
                schedule(kernel).rows(overall, count)

    fill_padding(stage(ops[-1]))
    b.each(element_count(units), block, task.share(element_count(units)))
