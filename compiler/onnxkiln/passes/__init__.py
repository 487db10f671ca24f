"""Passes on primitives. They know no ONNX operator."""

from __future__ import annotations

from collections.abc import Callable

from onnxkiln.ir import Module
from onnxkiln.passes.chains import form_chains
from onnxkiln.passes.fusion import form_kernels
from onnxkiln.passes.layout import choose_layouts
from onnxkiln.passes.narrow import expand_narrow_types
from onnxkiln.passes.rewrite import Rewriter
from onnxkiln.target import Target


def simplify(module: Module) -> Module:
    """Folds constants, shares equal ops and drops unused ones."""
    return Rewriter(module).run()


def fuse(module: Module, target: Target) -> Module:
    """From the `tensor` stage to `fused`."""
    module = choose_layouts(expand_narrow_types(module), target)
    return form_chains(form_kernels(module), target)


PASSES: dict[str, Callable[[Module, Target], Module]] = {
    "simplify": lambda module, _: simplify(module),
    "expand-narrow-types": lambda module, _: expand_narrow_types(module),
    "choose-layouts": choose_layouts,
    "form-kernels": lambda module, _: form_kernels(module),
    "form-chains": form_chains,
}
