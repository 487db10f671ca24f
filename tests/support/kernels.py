"""Builds functions of primitives, and holds their generated code against their NumPy meaning."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import strategies as st

import onnxkiln
from onnxkiln import codegen, lower, passes
from onnxkiln.diagnostics import Location
from onnxkiln.driver.transforming import mark_stage, run_pass, verify_result
from onnxkiln.ir import DType, Function, Module, Port, Region, Signature
from onnxkiln.linking.description import Description
from onnxkiln.linking.link import Linker
from onnxkiln.prims import Graph, kiln, numpy_rules
from onnxkiln.prims.evaluate import CheckFailed, evaluate
from onnxkiln.symbolic import substitute, symbol
from onnxkiln.target import resolve_target
from onnxkiln.target.cpus import CPUS
from support.emulation import emulated_objects
from support.guard_pages import at_guard_page, guarded_libraries

HOST = resolve_target("host")
# A target for each CPU that this machine can run. Only `precision=bf16` has use for the last.
_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
TARGETS = [
    resolve_target(name)
    for name, cpu in CPUS.items()
    if cpu.arch == HOST.arch and cpu.flags <= _FLAGS and not cpu.bf16_dot
]
EVERY_TARGET = [resolve_target(name) for name, cpu in CPUS.items() if cpu.arch == HOST.arch]
every_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)


def tuned(target, **changes):
    cpus = (replace(cpu, tuning=replace(cpu.tuning, **changes)) for cpu in target.cpus)
    return replace(target, cpus=tuple(cpus))


# Most products here are small, and would else never reach the micro-kernels that large ones call.
targets = st.sampled_from([*TARGETS, tuned(HOST, inlined_panel_bytes=0)])


def _ports(values, prefix):
    def port(name, type):
        dims = tuple(size if isinstance(size, int) else str(size) for size in type.shape)
        return Port(name, type.dtype, dims)

    return tuple(port(f"{prefix}{i}", value.type) for i, value in enumerate(values))


def trace(function, *types):
    """A module of `function(*tensors)`. Each type is a dtype and sizes; a `str` names a symbol."""
    graph = Graph(Region(), Location("test"))
    shapes = [[symbol(n) if isinstance(n, str) else n for n in shape] for _, *shape in types]
    results = function(*(graph.argument(t[0], s) for t, s in zip(types, shapes, strict=True)))
    results = results if isinstance(results, list | tuple) else [results]
    graph.create("func.return", [result.value for result in results])
    body = graph.region
    signature = Signature(_ports(body.args, "x"), _ports(body.yielded, "y"))
    return Module([Function("main_graph", body, signature=signature)])


def fuse(module, target=HOST):
    for name in (*passes.TO_TENSOR, *passes.TO_FUSED):
        module = run_pass(name, module, target, verify=True)
    return module


def fused_ops(module, name):
    return [op for op in fuse(module).entries[0].body.walk() if op.name == name]


def link(module, target, path):
    """Code for a CPU that this machine is not runs on it all the same, by emulation."""
    loops = lower.lower(fuse(module, target), target)
    mark_stage(loops, "loops", target)
    verify_result(loops, "loops")
    program = codegen.generate(loops, target)
    is_emulated = target.arch == HOST.arch and not target.cpus[0].flags <= _FLAGS
    objects = emulated_objects(program, HOST) if is_emulated else program.objects()
    description = Description(
        module.entries[0].signature,
        HOST if is_emulated else target,
        None,
        program.strings,
        (),
        weight_bytes=program.weights_size,
    )
    Linker(path.parent, description, objects).link_library(path, program.weights())


def build(module, target=HOST, guards=guarded_libraries):
    with tempfile.TemporaryDirectory() as folder, guards():
        link(module, target, path := Path(folder, "model.so"))
        return onnxkiln.load(path, threads=2)


def run(library, *inputs):
    return library.run({f"x{i}": at_guard_page(array) for i, array in enumerate(inputs)})


def random_array(rng, dtype, shape):
    if dtype.is_float:
        return np.asarray(rng.standard_normal(shape), dtype.numpy)
    if not dtype.is_integer:
        return np.asarray(rng.random(shape) < 0.5)
    low, high = (-100, 100) if dtype.kind == "signed" else (0, 256)
    return np.asarray(rng.integers(low, high, shape), dtype.numpy)


def weights(x, *shape, dtype=DType.f32):
    return x.graph.constant(random_array(np.random.default_rng(1), dtype, shape))


def random_inputs(rng, module, sizes):
    values = {symbol(name).atom: size for name, size in sizes.items()}
    return [
        random_array(rng, arg.type.dtype, [substitute(n, values) for n in arg.type.shape])
        for arg in module.entries[0].body.args
    ]


def assert_close(got, want, tolerance=2e-5):
    """Floats may differ by `tolerance` of the largest expected value, as sums cancel."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind != "f":
        return np.testing.assert_array_equal(got, want)
    scale = np.abs(want[np.isfinite(want)]).max(initial=1e-30)
    return np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)


def _matmul_by_blas(a, b, exact=numpy_rules.matmul, **rounding):
    if a.dtype != b.dtype or a.dtype.kind != "f":
        return exact(a, b)
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(a.dtype)


def expected_results(module, inputs):
    """The compiler's own product gives the same bits on any machine, and takes far longer."""
    product = replace(kiln.PRIMITIVES[kiln.MATMUL], numpy_rule=_matmul_by_blas)
    with (
        mock.patch.object(numpy_rules, "matmul", _matmul_by_blas),
        mock.patch.dict(kiln.PRIMITIVES, {kiln.MATMUL: product}),
    ):
        return evaluate(module.entries[0], inputs)


def assert_matches_numpy(module, sizes=({},), target=HOST, tolerance=2e-5, **options):
    """One library, run with each assignment of `sizes` to the symbols."""
    library, rng = build(module, target, **options), np.random.default_rng(0)
    for assignment in sizes:
        inputs = random_inputs(rng, module, assignment)
        try:
            expected = expected_results(module, inputs)
        except CheckFailed as failure:
            with pytest.raises(onnxkiln.RunError, match=re.escape(str(failure))):
                run(library, *inputs)
            continue
        for got, want in zip(run(library, *inputs), expected, strict=True):
            assert_close(got, want, tolerance)
