"""A library does not depend on the machine that compiles it."""

import os
import subprocess
import sys

import numpy as np
import onnx
from numpy._core._multiarray_umath import __cpu_dispatch__, __cpu_features__
from onnx import numpy_helper

from support.libraries import model_text

# Winograd's filters, and products and functions of constants.
GRAPH = """g (float[1, 64, 24, 24] x, float[n, 200] v, double[300] d) => (y, z, u) {
    h = Conv(x, mix)  y = Conv(h, w)
    m = MatMul(a, b)  s = Sin(m)  e = Exp(s)  t = Tanh(e)  p = Pow(e, t)  z = MatMul(v, p)
    q = MatMul(c, c)  l = Cos(q)  k = Exp(l)  u = Mul(d, k)
}"""
SHAPES = {"mix": (64, 64, 1, 1), "w": (64, 64, 3, 3), "a": (200, 300), "b": (300, 200)}


def test_threads_and_numerical_kernels_change_no_byte(tmp_path):
    rng, proto = np.random.default_rng(0), onnx.parser.parse_model(model_text(GRAPH).decode())
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}
    weights["c"] = rng.standard_normal((300, 300))
    proto.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    onnx.save(proto, tmp_path / "model.onnx")
    least = {
        "OPENBLAS_CORETYPE": "Nehalem",
        "OPENBLAS_NUM_THREADS": "1",
        "NPY_DISABLE_CPU_FEATURES": " ".join(n for n in __cpu_dispatch__ if __cpu_features__[n]),
    }
    cores, libraries = os.sched_getaffinity(0), []
    for variables, allowed in (({"OPENBLAS_NUM_THREADS": "4"}, cores), (least, {min(cores)})):
        seed = {"PYTHONHASHSEED": str(len(libraries))}
        command = "import sys; from onnxkiln.cli import main; sys.exit(main())"
        subprocess.run(
            [sys.executable, "-c", command, "compile", "model.onnx", "-o", "model.so"],
            cwd=tmp_path,
            env=os.environ | variables | seed,
            preexec_fn=lambda allowed=allowed: os.sched_setaffinity(0, allowed),
            check=True,
        )
        libraries.append((tmp_path / "model.so").read_bytes())
    assert libraries[0] == libraries[1]
