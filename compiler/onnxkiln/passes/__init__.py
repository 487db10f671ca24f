"""Passes on primitives. They know no ONNX operator, and each works on one entry at a time."""

from __future__ import annotations

from collections.abc import Callable

from onnxkiln.ir import Function, Module
from onnxkiln.passes.appends import append_in_place
from onnxkiln.passes.chains import form_chains
from onnxkiln.passes.fusion import form_kernels
from onnxkiln.passes.kv_caches import share_caches
from onnxkiln.passes.layout import choose_layouts
from onnxkiln.passes.planning.products import plan_products
from onnxkiln.passes.quantization.integer_products import use_integer_products
from onnxkiln.passes.quantization.storage_types import expand_narrow_types
from onnxkiln.passes.rewrite import Settings, simplify
from onnxkiln.passes.scheduling.launches import choose_schedules
from onnxkiln.passes.single_steps import split_single_steps
from onnxkiln.passes.splitting import split_large_ops
from onnxkiln.target import Target

Pass = Callable[[Function, Settings], Function]

# The passes that lead to each stage, in order.
TO_TENSOR: dict[str, Pass] = {"simplify": simplify}
BEFORE_PLANNING: dict[str, Pass] = {
    "use-integer-products": use_integer_products,
    "share-caches": share_caches,
    "split-single-steps": split_single_steps,
}
PLANNING = "plan-products"
AFTER_PLANNING: dict[str, Pass] = {
    "choose-layouts": choose_layouts,
    "expand-narrow-types": expand_narrow_types,
    "append-in-place": append_in_place,
    "split-large-ops": split_large_ops,
    "form-kernels": form_kernels,
    "form-chains": form_chains,
    "choose-schedules": choose_schedules,
}
TO_FUSED = BEFORE_PLANNING | {PLANNING: plan_products} | AFTER_PLANNING
TO_LOOPS: dict[str, Pass] = {"choose-schedules": choose_schedules}  # for kernels from edited text
PASSES = TO_TENSOR | TO_FUSED
ON_KERNELS = ("form-kernels", "form-chains", "choose-schedules")


def settings_of(module: Module, target: Target) -> Settings:
    return Settings(
        target,
        module.attrs.get("kiln.precision", "f32"),
        module.attrs.get("kiln.plan", {}),
        module.entries,
        module.attrs.get("kiln.activations", {}),
    )


def run_pass(name: str, module: Module, target: Target) -> Module:
    """Gives `module` itself if the pass finds nothing to do."""
    settings = settings_of(module, target)
    entries = [PASSES[name](entry, settings) for entry in module.entries]
    return module if entries == module.entries else Module(entries, dict(module.attrs))
