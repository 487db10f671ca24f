"""The stages of a compile, in order. `pipeline.py` runs them.

Options and the service read this table, so it imports no part of the compiler.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from onnxkiln.basics.records import record


@record
class Stage:
    name: str
    extension: str
    is_onnx: bool = False  # then its dump opens in every later version, and is safe to run
    binds_target: bool = True
    has_timers: bool = True  # if `profile` asks for them

    @property
    def position(self) -> int:
        return EMITS.index(self.name)


STAGES = {
    stage.name: stage
    for stage in (
        Stage("imported", ".mlir", is_onnx=True, binds_target=False, has_timers=False),
        Stage("inferred", ".mlir", is_onnx=True, binds_target=False, has_timers=False),
        Stage("tensor", ".mlir", binds_target=False, has_timers=False),
        Stage("fused", ".mlir", has_timers=False),
        Stage("loops", ".mlir"),
        Stage("llvm", ".ll"),
        Stage("asm", ".s"),
        Stage("obj", ".o"),
        Stage("so", ".so"),
        Stage("bundle", ".zip"),
        Stage("wheel", ".whl"),
        Stage("onnxruntime", ".zip"),
        Stage("weights", ".safetensors", has_timers=False),  # which needs only `fused` before it
    )
}
EMITS = tuple(STAGES)
IR_STAGES = tuple(name for name, stage in STAGES.items() if stage.extension == ".mlir")
if TYPE_CHECKING:
    Emit = str
else:
    Emit = Literal[EMITS]
