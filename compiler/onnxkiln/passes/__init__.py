"""Passes on primitives. They know no ONNX operator."""

from __future__ import annotations

from collections.abc import Callable

from onnxkiln.ir import Module
from onnxkiln.passes.appends import append_in_place
from onnxkiln.passes.caches import share_caches
from onnxkiln.passes.chains import form_chains
from onnxkiln.passes.fusion import form_kernels
from onnxkiln.passes.layout import choose_layouts
from onnxkiln.passes.narrow import expand_narrow_types
from onnxkiln.passes.quantized import use_integer_products
from onnxkiln.passes.rewrite import Rewriter
from onnxkiln.passes.single_steps import split_single_steps
from onnxkiln.passes.splitting import split_large_ops
from onnxkiln.target import Target

PASSES: dict[str, Callable[[Module, Target], Module]] = {
    "simplify": lambda module, _: Rewriter(module).run(),  # folds, shares and drops ops
    "expand-narrow-types": lambda module, _: expand_narrow_types(module),
    "use-integer-products": lambda module, _: use_integer_products(module),
    "share-caches": lambda module, _: share_caches(module),
    "split-single-steps": lambda module, _: split_single_steps(module),
    "choose-layouts": choose_layouts,
    "append-in-place": lambda module, _: append_in_place(module),
    "split-large-ops": split_large_ops,
    "form-kernels": lambda module, _: form_kernels(module),
    "form-chains": form_chains,
}
# The passes that lead to each stage.
TO_TENSOR = ("simplify",)
TO_FUSED = (
    "use-integer-products",
    "share-caches",
    "split-single-steps",
    "choose-layouts",
    "expand-narrow-types",
    "append-in-place",
    "split-large-ops",
    "form-kernels",
    "form-chains",
)
