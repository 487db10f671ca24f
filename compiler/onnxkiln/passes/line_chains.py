"""Chooses the kernels that had better hand each other an image line by line."""

from __future__ import annotations

from collections import Counter

from onnxkiln.ir import Op, Region, Value
from onnxkiln.microkernels.forms import form_of
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import shape_of, typical_count
from onnxkiln.prims.queries import beneath_reshapes, tensor_type
from onnxkiln.schedules.chain_lines import chain_links
from onnxkiln.target import Tuning


def find_line_chains(region: Region, uses: Counter[Value], tuning: Tuning) -> dict[Op, list[Op]]:
    """By their last kernels. The largest images are the first to be kept out of memory."""
    kernels = {op: [op] for op in region.ops if op.name == kiln.KERNEL}
    handed = [
        (value, consumer)
        for consumer in kernels
        for value in map(beneath_reshapes, consumer.operands)
        if value.op in kernels and uses[value] == 1 and _bytes(value, 1) > tuning.block_bytes
    ]
    for value, consumer in sorted(handed, key=lambda pair: -_bytes(pair[0], 1)):
        assert value.op is not None
        before, after = kernels[value.op], kernels[consumer]
        are_ends = before[-1] is value.op and after[0] is consumer
        if are_ends and _pays(chain := before + after, tuning):
            kernels.update(dict.fromkeys(chain, chain))
    return {chain[-1]: chain for chain in kernels.values() if len(chain) > 1}


def _pays(kernels: list[Op], tuning: Tuning) -> bool:
    """The lines and the weights must stay in cache, and a line must fill a few tiles."""
    products = [op for each in kernels for op in each.regions[0].ops if op.name == kiln.CONTRACT]
    if not products or (links := chain_links(kernels)) is None:
        return False
    for op in products:
        rows = shape_of(op.result)[op.attrs["batch"] + 2 : -1]
        if form_of(op).has_codes or typical_count(rows) < tuning.chain_rows:
            return False
    rings = (link.span * _bytes(op.result, 2) for op, link in zip(kernels, links, strict=False))
    return sum(rings) + sum(_bytes(op.operands[1]) for op in products) <= tuning.chained_bytes


def _bytes(value: Value, first_axis: int = 0) -> int:
    return typical_count(shape_of(value)[first_axis:]) * tensor_type(value).dtype.itemsize
