"""A product for each form of GEMM."""

import numpy as np

from onnxkiln import prims as p
from onnxkiln.ir import DType
from support.kernels import trace

DEPTH, COLUMNS = 1120, 83  # several passes; whole tiles, a narrow one, and a part of a vector


def product_of_form(form, depth=DEPTH, columns=COLUMNS):
    """Its values are small integers, which only a form that rounds by a scale fails to hold."""
    w = np.random.default_rng(0).integers(-8, 8, (depth, columns))

    def product(x):
        graph = x.graph
        steps = p.where((graph.iota(depth) & 15) < 1, 127, x >> 1).cast(DType.f32)
        if form.rounds_left:
            return p.matmul(x.cast(DType.f32) - 100, graph.constant(w, DType.f32))
        if not form.has_codes:
            left, right = steps.cast(form.left), graph.constant(w.astype(form.right.numpy))
            return p.matmul(left, right.cast(DType.f32) if right.dtype.is_narrow else right)
        scales = graph.constant(np.resize([0.5, 2, 1], (1, columns)), DType.f32)
        weights = graph.constant(w.astype(DType.i4.numpy)).cast(DType.f32) * scales
        return p.matmul(steps, weights, form.left)

    module = trace(product, (DType.u8, "m", depth))
    if form.rounds_left or form.left is DType.bf16:
        module.attrs["kiln.plan"] = {"test": form.right.name}
    return module
