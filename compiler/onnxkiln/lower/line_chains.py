"""The loops of a chain whose kernels hand on an image line by line, through rings of lines."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from onnxkiln.ir import Value, element_count
from onnxkiln.loops.ops import I64, INDEX, storage_type
from onnxkiln.loops.sizes import SCALAR
from onnxkiln.lower.elementwise import Box, copy_into, fill_padding
from onnxkiln.lower.gemm import gemm_of
from onnxkiln.lower.kernel import Buffer, Kernel
from onnxkiln.lower.reductions import Reductions
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import delinearize, shape_of
from onnxkiln.prims.queries import tensor_type
from onnxkiln.schedules.chain_lines import chain_links, lines_of
from onnxkiln.symbolic import Size, less


class LineChain:
    def __init__(self, chain: Kernel) -> None:
        self.chain, self.b, self.task = chain, chain.b, chain.task
        self.ops = chain.ops_named(kiln.KERNEL)
        self.links = chain_links(self.ops) or []
        # The number of the line that the ring of a window lacks next. A launch starts it at 0, and
        # it outlasts a task, so a thread that does neighbouring tasks computes no line twice.
        self.next_line = self.task.allocate(I64, 1)
        self.buffers = {**chain.inputs, **chain.results}
        for op, link in zip(self.ops, self.links, strict=False):
            element = storage_type(tensor_type(op.result).dtype)
            memory = self.task.allocate(element, link.span * _line_length(op.result))
            self.buffers[op.result] = Buffer(memory, settled=False, ring=link.span)

    def run(self) -> None:
        last, lines = len(self.ops) - 1, lines_of(self.ops[-1].regions[0])
        fill_padding(self.chain.stage(self.ops[-1], self.buffers))
        share = self.task.share(element_count(lines))

        def one_line(number: Size) -> None:
            image, line = map(self.b.in_range, delinearize(number, lines), lines)
            self.compute(last, image, line, self.buffers)

        with self.task.alone():
            self.b.each(element_count(lines), one_line, share)

    def compute(self, stage: int, image: Size, line: Size, buffers: dict[Value, Buffer]) -> None:
        """One line of a kernel, after those that it needs of the kernels before."""
        if stage:
            source, first = self.ops[stage - 1].result, line * self.links[stage - 1].stride
            self.supply(stage - 1, image, first)
            if self.links[stage - 1].span == 1:
                buffers = {**buffers, source: self.place(source, image, first)}
        kernel = self.chain.stage(self.ops[stage], buffers)
        lowering = gemm_of if kernel.ops_named(kiln.CONTRACT) else Reductions
        lowering(kernel, (image, line)).run()

    def supply(self, stage: int, image: Size, first: Size) -> None:
        """Sees that a stage's ring holds the lines from `first` on."""
        b, span, height = self.b, self.links[stage].span, shape_of(self.ops[stage].result)[1]
        if span == 1:
            return self.produce(stage, image, first, is_fresh=1)
        start = image * height + first
        lacking = b.name(b.resize(b.load(self.next_line, 0, SCALAR, settled=False), INDEX), None)
        b.store(self.next_line, 0, SCALAR, b.size(start + span, I64))
        continues = less(start, lacking) * less(lacking, start + span)
        kept = b.in_range(continues * (lacking - start), span)

        def one_line(number: Size) -> None:
            self.produce(stage, image, first + number, is_fresh=1 - continues)

        return b.each(span, one_line, (kept, span))

    def produce(self, stage: int, image: Size, line: Size, is_fresh: Size) -> None:
        """A line of a stage's result. The padding at its ends lasts from one line to the next."""
        b, op, border = self.b, self.ops[stage], self.links[stage].border
        shape, height = shape_of(op.result), lines_of(op.regions[0])[1]
        line = b.in_range(line, shape[1])
        buffers = {**self.buffers, op.result: self.place(op.result, image, line)}
        kernel, is_inside = self.chain.stage(op, buffers), less(border - 1, line)
        is_inside *= less(line, border + height)
        for pad in kernel.ops_named(kiln.PAD):
            corner, slab = (image, line, *[0] * len(shape[2:])), (1, 1, *shape[2:])
            box, dense = Box((), slab), (tuple(range(len(shape))),)
            fill = partial(copy_into, kernel, pad.result, pad.operands[1], box, corner, dense)
            b.when(1 - is_inside * (1 - is_fresh), fill)

        def compute() -> None:
            self.compute(stage, image, b.in_range(line - border, height), buffers)

        b.when(is_inside, compute)

    def place(self, value: Value, image: Size, line: Size) -> Buffer:
        """A plain buffer, for one line of a ring."""
        ring = self.buffers[value]
        assert ring.ring is not None
        skipped = image * shape_of(value)[1] + line - line % ring.ring
        return replace(ring, first=skipped * _line_length(value), ring=None)


def _line_length(image: Value) -> Size:
    return element_count(shape_of(image)[2:])
