"""Digests of what a library's code depends on. They leave out the values that it only reads."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from onnxkiln.ir import Array, Module, Op, Region, Value
from onnxkiln.ir.recipes import Constant
from onnxkiln.ir.text.attributes import format_attributes
from onnxkiln.prims import kiln


def digest(*parts: object) -> str:
    text = repr(parts).encode(errors="backslashreplace")
    return hashlib.blake2b(text, digest_size=16).hexdigest()


def node_digests(module: Module, learned: Collection[Op]) -> dict[Op, str]:
    """Of an ONNX stage. A node's covers all that leads to it, but no node's name or position."""
    values: dict[Value, str] = {}
    found: dict[Op, str] = {}

    def visit(region: Region) -> str:
        values.update((each, digest(place)) for place, each in enumerate(region.args))
        for op in region.ops:
            if op in learned:
                source = op.operands[0].op if op.operands else None
                found[op] = found[source] if source in found else digest(_types(op))
            else:
                attrs = {k: v for k, v in op.attrs.items() if k != "onnx.hints"}
                operands = [values.get(each) for each in op.operands]
                found[op] = digest(op.name, _plain(attrs), operands, [*map(visit, op.regions)])
            values.update((each, digest(found[op], n)) for n, each in enumerate(op.results))
        return found[region.ops[-1]]

    for function in module.functions:
        visit(function.body)
    return found


def step_digests(module: Module, place: Callable[[Constant], int]) -> Iterator[tuple[Op, str]]:
    """Of a scheduled module: for each op outside the kernels. `place` gives a constant's offset.

    Constants count where they are first used, as the order of a model's weights means nothing.
    """
    numbers: dict[Value, int] = {}

    def operand(value: Value, is_in_kernel: bool) -> object:
        if value.op is None or value.op.name != kiln.CONSTANT:
            return numbers[value]
        constant = value.op.attrs["value"]
        if is_in_kernel:
            return _plain(constant)
        has_text = isinstance(constant, np.ndarray) and constant.dtype == object
        return str(value.type), place(constant), _plain(constant) if has_text else None

    def visit(region: Region, is_in_kernel: bool) -> Iterator[tuple[Op, str]]:
        _number(numbers, region.args)
        for op in region.ops:
            if op.name == kiln.CONSTANT:
                continue
            operands = [operand(each, is_in_kernel) for each in op.operands]
            inside: list[object] = []
            for each in op.regions:
                steps = list(visit(each, op.name not in kiln.CONTROL))
                inside.append(([str(v.type) for v in each.args], [text for _, text in steps]))
                yield from steps if op.name in kiln.CONTROL else ()
            _number(numbers, op.results)
            attrs = {k: v for k, v in op.attrs.items() if k != "message"}  # which names nodes
            yield op, digest(op.name, _plain(attrs), operands, _types(op), inside)

    for entry in module.entries:
        yield from visit(entry.body, False)


def _number(numbers: dict[Value, int], values: Collection[Value]) -> None:
    for value in values:
        numbers[value] = len(numbers)


def _types(op: Op) -> list[str]:
    return [str(each.type) for each in op.results]


def _plain(attr: Any) -> object:
    if isinstance(attr, dict):
        return [(name, _plain(attr[name])) for name in sorted(attr)]
    if isinstance(attr, np.ndarray):
        return attr.dtype.name, attr.shape, _content(attr)
    return "".join(format_attributes({"": attr}, elide=False))


def _content(array: Array) -> object:
    return array.tolist() if array.dtype == object else hashlib.sha256(array.tobytes()).digest()
