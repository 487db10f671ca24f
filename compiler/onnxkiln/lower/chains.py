"""The loops of a chain by rows: all its kernels on one block of rows, then on the next."""

from __future__ import annotations

from onnxkiln.ir import Op, Value, element_count
from onnxkiln.loops.ops import storage_type
from onnxkiln.lower.elementwise import fill_padding
from onnxkiln.lower.gemm import gemm_of
from onnxkiln.lower.kernel import Buffer, Kernel
from onnxkiln.lower.reductions import Reductions
from onnxkiln.lower.transforms import Transform
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import delinearize, linearize
from onnxkiln.prims.queries import tensor_type
from onnxkiln.schedules.attributes import schedule_of
from onnxkiln.schedules.chain_rows import chain_rows
from onnxkiln.schedules.gemm import GemmSchedule
from onnxkiln.schedules.kernels import kind_of
from onnxkiln.symbolic import Size, ceil_div


def lower_row_chain(chain: Kernel) -> None:
    b, task, ops = chain.b, chain.task, chain.ops_named(kiln.KERNEL)
    rows, schedules = chain_rows(ops), (schedule_of(op, task.cpu) for op in ops)
    assert rows is not None
    height = next(each.block_rows for each in schedules if isinstance(each, GemmSchedule))
    units = (*rows.batch, ceil_div(rows.count, height))
    buffers = {**chain.inputs, **chain.results}

    def block(number: Size) -> None:
        *batch, position = map(b.in_range, delinearize(number, units), units)
        first = position * height
        count = b.at_most(rows.count - first, height)
        overall = linearize(batch, rows.batch) * rows.count + first
        for op, length in zip(ops, rows.lengths, strict=False):
            memory = task.allocate(storage_type(tensor_type(op.result).dtype), height * length)
            buffers[op.result] = Buffer(memory, overall * length, settled=False)
            if _can_work_in_place(ops[1], op.result):
                buffers[ops[1].result] = buffers[op.result]
                break
        for kernel in (chain.stage(op, buffers) for op in ops):
            match kind_of(kernel.body):
                case "contract":
                    gemm_of(kernel).rows(tuple(batch), first, count)
                case "transform":
                    Transform(kernel).rows(overall, count)
                case _:
                    Reductions(kernel).some_rows(overall, count)

    fill_padding(chain.stage(ops[-1], buffers))
    b.each(element_count(units), block, task.share(element_count(units)))


def _can_work_in_place(kernel: Op, rows: Value) -> bool:
    """A reduction in a chain writes each element of a row when it has read it for the last time."""
    is_alike = tensor_type(kernel.result).dtype is tensor_type(rows).dtype
    return kind_of(kernel.regions[0]) == "reduce" and is_alike
