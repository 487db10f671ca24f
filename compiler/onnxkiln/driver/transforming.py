"""Applies passes and lowerings to a module, and records the stage that it is then in."""

from __future__ import annotations

import os

from onnxkiln import passes
from onnxkiln.basics.version import VERSION
from onnxkiln.diagnostics import CompileError
from onnxkiln.driver.request import InternalError
from onnxkiln.driver.stages import STAGES
from onnxkiln.frontend.mlir.verify import verify_onnx_stage
from onnxkiln.ir import Module
from onnxkiln.loops.verify import verify_loops
from onnxkiln.passes.verify_kernels import verify_kernels
from onnxkiln.prims import kiln
from onnxkiln.prims.verify import verify_primitives
from onnxkiln.target import Target

_VERIFIERS = {
    "imported": [verify_onnx_stage],
    "inferred": [verify_onnx_stage],
    "tensor": [verify_primitives],
    "fused": [verify_primitives, verify_kernels],
    "loops": [verify_loops],
}


def wants_verification() -> bool:
    """Verifying after every pass takes time, so a compile does it only if asked, as tests ask."""
    return os.environ.get("ONNXKILN_VERIFY_IR", "0") not in ("", "0")


def mark_stage(module: Module, name: str, target: Target) -> None:
    stage = STAGES[name]
    module.attrs = {**module.attrs, "kiln.stage": name}
    if not stage.is_onnx:
        module.attrs["kiln.version"] = VERSION
    if stage.binds_target:
        module.attrs["kiln.target"] = target.name


def verify_module(module: Module) -> None:
    """By the rules of its stage. Raises CompileError."""
    for verify in _VERIFIERS[module.attrs["kiln.stage"]]:
        verify(module)


def verify_result(module: Module, maker: str) -> None:
    """Invalid IR is blamed on the pass that made it."""
    try:
        verify_module(module)
    except CompileError as error:
        raise InternalError(maker, f"the pass made invalid IR: {error}") from error


def run_pass(name: str, module: Module, target: Target, *, verify: bool) -> Module:
    before, module = module, passes.run_pass(name, module, target)
    is_fused = any(op.name == kiln.KERNEL for each in module.entries for op in each.body.walk())
    mark_stage(module, "fused" if is_fused else "tensor", target)
    if verify and module is not before:
        verify_result(module, name)
    return module
