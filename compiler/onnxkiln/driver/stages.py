"""The stages of a compile, in order.

Options and the service read this table, so it loads no part of the compiler until a stage runs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from onnxkiln.driver.pipeline import Compilation
    from onnxkiln.ir import Module


@dataclass(frozen=True)
class Stage:
    name: str
    extension: str
    run: Callable[[Compilation], None]  # makes it from the stage before
    verify: Callable[[Module], None] | None = None  # for IR; raises CompileError
    is_onnx: bool = False  # then its dump opens in every later version, and is safe to run
    binds_target: bool = True
    has_timers: bool = True  # if `profile` asks for them

    @property
    def position(self) -> int:
        return EMITS.index(self.name)


def _verify_onnx(module: Module) -> None:
    from onnxkiln.frontend.mlir.verify import verify_onnx_stage

    verify_onnx_stage(module)


def _verify_tensor(module: Module) -> None:
    from onnxkiln.prims.verify import verify_primitives

    verify_primitives(module)


def _verify_fused(module: Module) -> None:
    from onnxkiln.passes.verify_kernels import verify_kernels

    _verify_tensor(module)
    verify_kernels(module)


def _verify_loops(module: Module) -> None:
    from onnxkiln.loops.verify import verify_loops

    verify_loops(module)


_ONNX = {"is_onnx": True, "binds_target": False, "has_timers": False}
STAGES = {
    stage.name: stage
    for stage in (
        Stage("imported", ".mlir", lambda c: c.read(), _verify_onnx, **_ONNX),
        Stage("inferred", ".mlir", lambda c: c.infer(), _verify_onnx, **_ONNX),
        Stage(
            "tensor",
            ".mlir",
            lambda c: c.simplify(),
            _verify_tensor,
            binds_target=False,
            has_timers=False,
        ),
        Stage("fused", ".mlir", lambda c: c.fuse(), _verify_fused, has_timers=False),
        Stage("loops", ".mlir", lambda c: c.lower(), _verify_loops),
        Stage("llvm", ".ll", lambda c: c.generate()),
        Stage("asm", ".s", lambda c: c.assemble()),
        Stage("obj", ".o", lambda c: c.link_object()),
        Stage("so", ".so", lambda c: c.link_library()),
        Stage("bundle", ".zip", lambda c: c.bundle()),
        Stage("wheel", ".whl", lambda c: c.pack_wheel()),
    )
}
EMITS = tuple(STAGES)
IR_STAGES = tuple(name for name, stage in STAGES.items() if stage.verify)
if TYPE_CHECKING:
    Emit = str
else:
    Emit = Literal[EMITS]
