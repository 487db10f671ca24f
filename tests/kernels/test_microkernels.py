"""Every row of the table of micro-kernels, against NumPy. A new row needs no test of its own."""

from unittest import mock

import numpy as np
import pytest

from onnxkiln import prims as p
from onnxkiln.ir import DType
from onnxkiln.microkernels.table import MICROKERNELS
from onnxkiln.target import resolve_target
from onnxkiln.target.cpus import CPUS
from support.arm import assert_matches_on_arm
from support.kernels import assert_matches_numpy, fuse, trace

DEPTH, COLUMNS = 1120, 83  # several passes; whole tiles, a narrow one, and a part of a vector
SIZES = [{"m": m} for m in (1, 2, 5, 31)]


def product_of_form(form):
    """Its values are small integers, which only a form that rounds by a scale fails to hold."""
    w = np.random.default_rng(0).integers(-8, 8, (DEPTH, COLUMNS))

    def product(x):
        graph = x.graph
        steps = p.where((graph.iota(DEPTH) & 15) < 1, 127, x >> 1).cast(DType.f32)
        if form.rounds_left:
            return p.matmul(x.cast(DType.f32) - 100, graph.constant(w, DType.f32))
        if not form.has_codes:
            left, right = steps.cast(form.left), graph.constant(w.astype(form.right.numpy))
            return p.matmul(left, right.cast(DType.f32) if right.dtype.is_narrow else right)
        scales = graph.constant(np.resize([0.5, 2, 1], (1, COLUMNS)), DType.f32)
        weights = graph.constant(w.astype(DType.i4.numpy)).cast(DType.f32) * scales
        return p.matmul(steps, weights, form.left)

    module = trace(product, (DType.u8, "m", DEPTH))
    if form.rounds_left or form.left is DType.bf16:
        module.attrs["kiln.plan"] = {"test": form.right.name}
    return module


# WebAssembly's own rows run under Node, in platforms/test_running.py.
NATIVE = {name: row for name, row in MICROKERNELS.items() if name != "i16_dot"}


@pytest.mark.parametrize("microkernel", NATIVE.values(), ids=NATIVE)
def test_microkernel(microkernel, tmp_path):
    cpus = [cpu for cpu in CPUS.values() if microkernel.runs_on(cpu) and cpu.arch != "wasm32"]
    module, target = product_of_form(microkernel.form), resolve_target(cpus[0].name)
    tolerance = {"i16": 4e-4, "i8": 2e-2}.get(microkernel.form.name, 1e-6)
    with mock.patch("onnxkiln.passes.scheduling.gemm.cheapest", return_value=microkernel):
        schedules = (op.attrs.get("schedules") for op in fuse(module, target).entries[0].body.ops)
        assert f"'microkernel': '{microkernel.name}'" in str(list(schedules))
        if target.arch == "aarch64":
            assert_matches_on_arm(module, SIZES, tmp_path, target, tolerance)
        else:
            assert_matches_numpy(module, SIZES, target, tolerance)
