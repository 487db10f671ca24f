"""Every row of the table of micro-kernels, against NumPy. A new row needs no test of its own."""

from unittest import mock

import pytest

from onnxkiln.microkernels.table import MICROKERNELS
from onnxkiln.target import resolve_target
from onnxkiln.target.cpus import CPUS
from support.arm import assert_matches_on_arm
from support.forms import product_of_form
from support.kernels import assert_matches_numpy, fuse

SIZES = [{"m": m} for m in (1, 2, 5, 31)]

# The two left out run in platforms/test_running.py, under Node, and in test_zero_skipping.py.
NATIVE = {
    name: row for name, row in MICROKERNELS.items() if name not in ("i16_dot", "f32_skipping")
}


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
