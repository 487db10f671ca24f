"""The schedule of `kiln.chain`: all its kernels on one block of rows, then on the next."""

from __future__ import annotations

import math
from dataclasses import replace

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Op, Value, element_count
from onnxkiln.loops.ops import storage_type
from onnxkiln.lower.contraction import Contraction
from onnxkiln.lower.contraction_schedule import schedule_contraction
from onnxkiln.lower.elementwise import fill_padding
from onnxkiln.lower.kernel import Buffer, Kernel
from onnxkiln.lower.line_chains import LineChain
from onnxkiln.lower.reduction_schedule import schedule_reductions
from onnxkiln.lower.reductions import Reductions
from onnxkiln.lower.transforms import Transform
from onnxkiln.prims import kiln
from onnxkiln.prims.chain_lines import chain_links
from onnxkiln.prims.chain_rows import Rows, chain_rows
from onnxkiln.prims.index_maps import delinearize, linearize
from onnxkiln.prims.queries import anchor_of, tensor_type
from onnxkiln.symbolic import Size, ceil_div


def lower_chain(chain: Kernel) -> None:
    ops = chain.ops_named(kiln.KERNEL)
    if links := chain_links(ops):
        LineChain(chain, ops, links).run()
    elif rows := chain_rows(ops) if len(ops) == 3 else None:
        _lower_in_blocks(chain, ops, rows)
    else:
        raise ModelError("unsupported", "the kernels of this chain do not share their rows")


def _lower_in_blocks(chain: Kernel, ops: list[Op], rows: Rows) -> None:
    b, task = chain.b, chain.task
    products = {
        op: schedule_contraction(op, task.cpu)
        for op in chain.region.walk()
        if op.name == kiln.CONTRACT
    }
    whole_tiles = math.lcm(*(schedule.tile.rows for schedule in products.values()))
    height = math.ceil(task.cpu.tuning.chain_rows / whole_tiles) * whole_tiles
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
            if product := kernel.ops_named(kiln.CONTRACT):
                schedule = replace(products[product[0]], height=height)
                Contraction(kernel, schedule).rows(tuple(batch), first, count)
            elif kernel.ops_named(kiln.TRANSFORM):
                Transform(kernel).rows(overall, count)
            else:
                Reductions(kernel, schedule_reductions(kernel)).rows(overall, count)

    fill_padding(chain.stage(ops[-1], buffers))
    b.each(element_count(units), block, task.share(element_count(units)))


def _can_work_in_place(kernel: Op, rows: Value) -> bool:
    """A reduction in a chain writes each element of a row when it has read it for the last time."""
    anchor = anchor_of(kernel.regions[0])
    is_alike = tensor_type(kernel.result).dtype is tensor_type(rows).dtype
    return anchor is not None and anchor.name == kiln.REDUCE and is_alike
