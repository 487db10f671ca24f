"""Verifies that the ops of each kernel can share their loops, and that its schedule fits them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from onnxkiln.diagnostics import CompileError, ModelError
from onnxkiln.ir import Module, Op
from onnxkiln.ir.verify import require
from onnxkiln.passes.fusion import check_kernel_op
from onnxkiln.passes.grouping import find_groups
from onnxkiln.prims import kiln
from onnxkiln.prims.queries import beneath_reshapes
from onnxkiln.schedules.attributes import check_schedules
from onnxkiln.target import resolve_target


def verify_kernels(module: Module) -> None:
    """Raises CompileError. The types must have been verified."""
    launches = [
        op for each in module.entries for op in each.body.walk() if op.name in kiln.LAUNCHES
    ]
    _check_all(launches, lambda op: (_check_kernel if op.name == kiln.KERNEL else _check_chain)(op))
    _check_all(
        launches, partial(check_schedules, target=resolve_target(module.attrs["kiln.target"]))
    )


def _check_all(launches: list[Op], check: Callable[[Op], None]) -> None:
    errors = []
    for op in launches:
        try:
            check(op)
        except ModelError as error:
            errors.append(error.at(op.loc))
    if errors:
        raise CompileError(errors)


def _check_chain(chain: Op) -> None:
    (body,) = chain.regions
    kernels = [op for op in body.ops if op.name == kiln.KERNEL]
    linked = bool(kernels) and body.yielded == kernels[-1].results
    for before, kernel in zip([None, *kernels], kernels, strict=False):
        sources = [op for value in kernel.operands if (op := beneath_reshapes(value).op)]
        linked &= not sources if before is None else sources == [before] and not before.results[1:]
    require(linked, "each kernel of a chain hands one value to the next, and the last one yields")


def _check_kernel(kernel: Op) -> None:
    """The schedules rely on the rules that formed the kernel, so its ops must group again."""
    (body,) = kernel.regions
    for op in (kernel, *body.ops):
        check_kernel_op(op)
    computed = all(value.op and value.op.name in kiln.KERNEL_OPS for value in body.yielded)
    distinct = 0 < len(set(body.yielded)) == len(body.yielded)
    require(
        computed and distinct, "a kernel yields values that it computes, each once, and no view"
    )
    groups = list(dict.fromkeys(find_groups(body.ops).values()))
    if len(groups) > 1:
        first, second = (group.ops[-1] for group in groups[:2])
        lines = f"lines {first.loc.leaves()[0].line} and {second.loc.leaves()[0].line}"
        message = f"{first.name} and {second.name} ({lines}) cannot share a kernel"
        raise ModelError(
            "invalid-ir", message, help="give each a kernel, or edit the `tensor` dump"
        )
