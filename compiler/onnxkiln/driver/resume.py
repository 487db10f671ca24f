"""Checks that a dump can be compiled further by this compiler, with these options."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from onnxkiln.basics.version import VERSION
from onnxkiln.diagnostics import CompileError, ModelError
from onnxkiln.driver.choices import Choices
from onnxkiln.driver.precision import plans
from onnxkiln.driver.signature import signature_in_dump
from onnxkiln.driver.stages import IR_STAGES, STAGES, Stage
from onnxkiln.driver.transforming import mark_stage, verify_module
from onnxkiln.ir import Module
from onnxkiln.ir.onnx_types import ONNX_STAGES
from onnxkiln.ir.verify import check_attributes
from onnxkiln.target import Target, resolve_target

_START_AGAIN = "compile the model, or its `imported` or `inferred` dump, instead"
_MODEL_NAME = re.compile(r"\.onnx[a-z]*(\.gz)?$", re.IGNORECASE)
_OF_EVERY_MODEL = {"kiln.stage", "kiln.opsets", "kiln.source"}
_FOR_THE_LIBRARY = {"kiln.source": dict[str, str | int | dict[str, str]] | None}


def resume(module: Module, options: Choices, wanted: Iterable[str]) -> Target:
    """Settles the signature, and gives the target: the dump's own, where it has one."""
    try:
        stage = _stage_of(module, wanted)
        check_attributes(module.attrs, _FOR_THE_LIBRARY, others=True)
        if not stage.binds_target:
            _forget_precisions(module)
            if options.precision not in ("f32", "auto"):
                module.attrs["kiln.precision"] = options.precision
        if stage.is_onnx:
            return _serving(resolve_target(options.target, options.platform), wanted)
        _check_version(module)
        _check_options(module, stage, options)
        has_report = options.verify or options.profile or options.precision == "auto"
        if module.entries[1:] and ("onnxruntime" in wanted or has_report):
            message = "the dump has several entries, but reports and `emit=onnxruntime` take one"
            raise ModelError("unsupported", message)
        for entry in module.entries:
            entry.signature = signature_in_dump(entry, stage.name)
        target = _serving(_choose_target(module, options), wanted)
        mark_stage(module, stage.name, target)
        verify_module(module)
        return target
    except ModelError as error:
        raise CompileError([error.at(module.entries[0].loc)]) from None


def refuse_disguised_dump(module: Module, source: object) -> None:
    """A model is safe to run wherever it came from. Code from a later stage can do anything."""
    is_named_as_model = isinstance(source, Path) and _MODEL_NAME.search(source.name)
    if is_named_as_model and (stage := module.attrs["kiln.stage"]) not in ONNX_STAGES:
        message = f"the file is named as an ONNX model, but holds `{stage}` text,"
        message += " whose code may address any memory"
        error = ModelError("unreadable-model", message, help="if you trust it, name it *.mlir")
        raise CompileError([error.at(module.entries[0].loc)])


def _stage_of(module: Module, wanted: Iterable[str]) -> Stage:
    name = module.attrs["kiln.stage"]
    if name not in IR_STAGES:
        raise ModelError("invalid-ir", f"kiln.stage must be one of {', '.join(IR_STAGES)}")
    for emit in wanted:
        if STAGES[emit].position < STAGES[name].position:
            message = f"the input is a `{name}` dump, which is already past `{emit}`"
            raise ModelError("dump-mismatch", message, help=f"emit `{name}` or a later stage")
    return STAGES[name]


def _check_version(module: Module) -> None:
    version = module.attrs.get("kiln.version", VERSION)
    if not isinstance(version, str) or version != VERSION:
        message = f"the dump was written by onnxkiln {version}, and this is {VERSION}"
        raise ModelError("dump-mismatch", message, help=_START_AGAIN)


def _forget_precisions(module: Module) -> None:
    if module.attrs.keys() - _OF_EVERY_MODEL:  # else `plans` need not be loaded
        for name in ("kiln.precision", *plans.ATTRIBUTES):
            module.attrs.pop(name, None)


def _check_options(module: Module, stage: Stage, options: Choices) -> None:
    """Refuses those that come too late for a dump past the ONNX stages."""
    precision, message, help = module.attrs.get("kiln.precision", "f32"), None, _START_AGAIN
    if options.precision == "strict" and module.attrs.get("kiln.unrounded"):
        message = "the dump keeps narrow floats in f32 between nodes, so it cannot be `strict`"
    elif options.precision not in ("f32", str(precision)) and stage.binds_target:
        message = f"the dump's kernels were chosen for `{precision}`, not `{options.precision}`"
    elif options.weights == "separate":
        message = f"a `{stage.name}` dump may depend on its weights' values, so they stay inside"
    elif options.shape or options.dim:
        message = f"`shape` and `dim` cannot change a `{stage.name}` dump, as its sizes are settled"
    elif "kiln.debug" in module.attrs and not options.debug:
        message = "the dump was written with `debug`, so its messages quote the model's source"
        help = f"give `debug` to put them in the library; or {_START_AGAIN}"
    if message:
        raise ModelError("dump-mismatch", message, help=help)


def _choose_target(module: Module, options: Choices) -> Target:
    asked = resolve_target(options.target, options.platform)
    if "kiln.target" not in module.attrs:
        return asked
    try:
        recorded = resolve_target(str(module.attrs["kiln.target"]))
    except ValueError as error:
        raise ModelError("invalid-ir", f"kiln.target names an {error}") from None
    if options.target is not None and asked.name != recorded.name:
        message = f"the dump was scheduled for {recorded.name}, but `target` is {asked.name}"
        help = "leave `target` out, or compile the `tensor` dump or an earlier one"
        raise ModelError("dump-mismatch", message, help=help)
    try:
        return resolve_target(recorded.name, options.platform)
    except ValueError as error:
        message = f"the dump was scheduled for {recorded.name}, and {error}"
        raise ModelError("dump-mismatch", message, help=_START_AGAIN) from None


def _serving(target: Target, wanted: Iterable[str]) -> Target:
    if "obj" in wanted and target.platform.format != "elf":
        message = f"there is no `obj` for {target.platform.name}, only for linux and linux-musl"
        raise ModelError("unsupported", message, help="emit `so` or `bundle`")
    for emit in ("wheel", "onnxruntime"):
        if emit in wanted and target.arch == "wasm32":
            raise ModelError(
                "unsupported", f"there is no `{emit}` for wasm32", help="emit `bundle`"
            )
    return target
