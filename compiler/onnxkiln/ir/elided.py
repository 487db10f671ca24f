"""Finds the constants that a dump was written without, and puts them back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from onnxkiln.diagnostics import CompileError, Diagnostic, Note
from onnxkiln.ir.core import Module, Op
from onnxkiln.ir.onnx_types import ONNX_STAGES, Elided
from onnxkiln.ir.recipes import in_order, recipes_in
from onnxkiln.ir.types import DType, TensorType


def elided_ops(module: Module) -> list[Op]:
    ops = (op for function in module.functions for op in function.body.walk())
    return [op for op in (*ops, *in_order(recipes_in(module))) if _is_elided(op.attrs)]


def require_constants(module: Module) -> None:
    """Refuses a module that lacks some of its constants. Only inference can do without them."""
    if elided := elided_ops(module):
        message = "this constant was elided from the dump, so no code can be generated"
        notes = (Note(f"elided constants in all: {len(elided)}"),) if elided[1:] else ()
        help = "write the dump again without `elide`, or send the original model"
        if module.attrs["kiln.stage"] in ONNX_STAGES:
            help += "; on a server, the job named by `from` gives each constant"
            help += " whose name and type are unchanged"
        raise CompileError(
            [Diagnostic("error", "elided-constant", message, elided[0].loc, notes, help)]
        )


def restore_constants(module: Module, original: Module) -> bool:
    """Takes elided constants from the model that the dump is of. False if it has none of them.

    A constant is known by its node, attribute and type. Names need not be unique: namesakes go
    by their order, as long as none was added or removed.
    """
    if not _is_dump_of(module, original):
        return False
    known, is_restored = _holders(original), False
    for key, holders in _holders(module).items():
        values = [op.attrs[name] for op, name in known.get(key, ())]
        if len(values) == 1:
            values *= len(holders)
        if len(values) != len(holders):
            continue
        for (op, name), value in zip(holders, values, strict=True):
            if _is_elided(op.attrs[name]) and not _is_elided(value):
                op.attrs[name], is_restored = value, True
    return is_restored


def _is_dump_of(module: Module, original: Module) -> bool:
    """Two trainings of one network have the same names and types, but not the same hash."""
    sources = (each.attrs.get("kiln.source") for each in (module, original))
    hashes = {
        str(each["sha256"]) for each in sources if isinstance(each, dict) and "sha256" in each
    }
    stages = {each.attrs["kiln.stage"] for each in (module, original)}
    return len(hashes) < 2 and stages.issubset(ONNX_STAGES)


def _holders(module: Module) -> dict[Hashable, list[tuple[Op, str]]]:
    """Each op and attribute that holds constants, under what identifies them."""
    holders: dict[Hashable, list[tuple[Op, str]]] = defaultdict(list)
    for function in module.functions:
        for op in function.body.walk():
            for name, attr in op.attrs.items():
                if types := tuple(map(_type_of, _constants(attr))):
                    holders[function.name, op.loc.path, op.loc.node, name, types].append((op, name))
    return holders


def _type_of(constant: Any) -> TensorType:
    if isinstance(constant, Elided):
        return constant.type
    return TensorType(DType.of(constant), constant.shape)


def _is_elided(attr: Any) -> bool:
    return any(isinstance(each, Elided) for each in _constants(attr))


def _constants(attr: Any) -> Iterator[Any]:
    if isinstance(attr, tuple | dict):
        for each in attr.values() if isinstance(attr, dict) else attr:
            yield from _constants(each)
    elif isinstance(attr, np.ndarray | Elided):
        yield attr
