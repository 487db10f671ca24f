"""Checks that a dump can be compiled further by this compiler, with these options."""

from __future__ import annotations

from collections.abc import Iterable

from onnxkiln import __version__
from onnxkiln.diagnostics import CompileError, ModelError
from onnxkiln.ir import Module
from onnxkiln.loops.verify import verify_loops
from onnxkiln.options import EMITS, IR_STAGES, Options
from onnxkiln.passes.verify_kernels import verify_kernels
from onnxkiln.signature import signature_of_dump
from onnxkiln.target import Target, resolve_target

_START_AGAIN = "compile the model, or its `imported` or `inferred` dump, instead"


def resume(module: Module, options: Options, wanted: Iterable[str]) -> Target:
    """Settles the signature, and gives the target: the dump's own, where it has one."""
    try:
        stage = module.attrs.get("kiln.stage", "imported")
        _check_stage(stage, wanted)
        if stage in ("imported", "inferred"):
            return resolve_target(options.target)
        _check_version(module)
        if options.shape or options.dim:
            message = f"`shape` and `dim` cannot change a `{stage}` dump, as its sizes are settled"
            raise ModelError("dump-mismatch", message, help=_START_AGAIN)
        module.attrs["kiln.signature"] = signature_of_dump(module)
        if stage == "fused":
            verify_kernels(module)
        elif stage == "loops":
            verify_loops(module)
        return _choose_target(module, options)
    except ModelError as error:
        raise CompileError([error.at(module.main.loc)]) from None


def _check_stage(stage: object, wanted: Iterable[str]) -> None:
    if not isinstance(stage, str) or stage not in IR_STAGES:
        message = f"kiln.stage is {stage!r}, which is not one of {', '.join(IR_STAGES)}"
        raise ModelError("invalid-ir", message)
    for emit in wanted:
        if EMITS.index(emit) < EMITS.index(stage):
            message = f"the input is a `{stage}` dump, which is already past `{emit}`"
            raise ModelError("dump-mismatch", message, help=f"emit `{stage}` or a later stage")


def _check_version(module: Module) -> None:
    version = module.attrs.get("kiln.version", __version__)
    if not isinstance(version, str) or version != __version__:
        message = f"the dump was written by onnxkiln {version}, and this is {__version__}"
        raise ModelError("dump-mismatch", message, help=_START_AGAIN)


def _choose_target(module: Module, options: Options) -> Target:
    asked = resolve_target(options.target)
    if "kiln.target" not in module.attrs:
        return asked
    try:
        recorded = resolve_target(str(module.attrs["kiln.target"]))
    except ValueError as error:
        raise ModelError("invalid-ir", f"kiln.target names an {error}") from None
    if options.target is not None and asked != recorded:
        message = f"the dump was scheduled for {recorded.name}, but `target` is {asked.name}"
        help = "leave `target` out, or compile the `tensor` dump or an earlier one"
        raise ModelError("dump-mismatch", message, help=help)
    return recorded
