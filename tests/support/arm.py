"""Runs a module's aarch64 code under qemu."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np

from onnxkiln.ir import DType
from onnxkiln.prims.evaluate import evaluate
from onnxkiln.target import LEVELS
from support.kernels import assert_close, link, random_inputs
from support.libraries import run_program
from support.programs import require_program


def assert_matches_on_arm(module, sizes, folder, target=LEVELS["aarch64"], tolerance=1e-4):
    qemu = require_program("qemu-aarch64")
    root = Path(require_program("/usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1")).parents[1]
    link(module, target, folder / "model.so")
    cc = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-gnu.2.17", "-O2", "-s"]
    source = Path(__file__).with_name("run_raw.c")
    run_program(*cc, source, "./model.so", "-Wl,-rpath,$ORIGIN", "-oa.out", cwd=folder)
    for assignment in sizes:
        inputs = random_inputs(np.random.default_rng(0), module, assignment)
        stream = b"".join(
            np.array([DType.of(x).code, x.ndim, x.nbytes, *x.shape]).tobytes() + x.tobytes()
            for x in inputs
        )
        # Without and with the dot product.
        for cpu in ("max",) if target.cpus[0].byte_dot else ("cortex-a53", "max"):
            command = [qemu, "-cpu", cpu, "-L", root, "./a.out"]
            written = io.BytesIO(subprocess.check_output(command, input=stream, cwd=folder))
            for want in evaluate(module.entries[0], inputs):
                got = np.frombuffer(written.read(want.nbytes), want.dtype).reshape(want.shape)
                assert_close(got, want, tolerance)
