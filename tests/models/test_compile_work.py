"""The work of a compile grows in step with the model. It is counted, not timed."""

import cProfile
import pstats
import re

import pytest

from onnxkiln import codegen, lower
from onnxkiln import prims as p
from onnxkiln.ir import DType
from onnxkiln.target import resolve_target
from support.kernels import assert_matches_numpy, fuse, trace

F32 = DType.f32
DEFAULT = resolve_target("x86-64")


def lowered(module):
    return lower.lower(fuse(module, DEFAULT), DEFAULT)


def many_ports(count):
    return trace(lambda *xs: [-x for x in xs], *[(F32, f"n{i}", 4) for i in range(count)])


def chained_branches(count):
    def chain(x, flag):
        for _ in range(count):
            (x,) = p.if_else(flag, lambda x=x: [x + 1], lambda x=x: [-x])
        return x

    return trace(chain, (F32, "n", 4), (DType.bool,))


def unrolled_steps(count):
    def steps(x, state, w):
        for step in range(count):
            state = p.tanh(p.matmul(x[:, step], w) + state)
        return state

    return trace(steps, (F32, "n", count, 20), (F32, "n", 20), (F32, 20, 20))


def growing_concatenation(count):
    def grow(x, *pieces):
        for piece in pieces:
            x = p.concat([x, piece], 0)
        return x, p.exp(x - x.max(0, keepdims=True))[1:]

    return trace(grow, *[(F32, f"n{i}", 5) for i in range(count)])


def calls_to_compile(module):
    lowered(module)  # so that what other tests left in caches does not count
    with cProfile.Profile() as profile:
        codegen.generate(lowered(module), DEFAULT)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("model", [many_ports, chained_branches, unrolled_steps])
def test_the_calls_grow_in_step(model):
    assert calls_to_compile(model(100)) < 4.2 * calls_to_compile(model(25))


def test_the_steps_of_an_unrolled_loop_share_their_kernels():
    module = unrolled_steps(12)
    assert len(lowered(module).callees) == len(lowered(unrolled_steps(3)).callees)
    assert_matches_numpy(module, [{"n": 1}, {"n": 9}])


def test_sizes_that_only_add_up_need_no_code_of_their_own():
    module = growing_concatenation(9)
    assert len(lowered(module).callees) == len(lowered(growing_concatenation(20)).callees)
    assert_matches_numpy(module, [{f"n{i}": i * k % 700 + 1 for i in range(9)} for k in (0, 531)])


def test_sizes_that_count_apart_stay_apart():
    def uneven(*xs):
        joined = p.concat([*xs, xs[0], xs[3]], 0)
        return -joined.sum(1), p.concat([-joined, xs[1]], 0)

    module = trace(uneven, *[(F32, f"n{i}", 5) for i in range(6)])
    assert_matches_numpy(module, [{f"n{i}": 3 * i + 1 for i in range(6)}])


def test_kernels_share_code_only_if_their_slices_lie_alike():
    def differences(x):
        rows = x.reshape([6, x.shape[0] * 2])
        pairs = [(4, 5), (0, 1), (2, 5), (3, 2), (1, 0)]
        return [rows[a] - rows[b] for a, b in pairs] + [x.slice(1, i, 4, -2) * 2 for i in (7, 11)]

    module = trace(differences, (F32, "n", 12))
    kernels = [each for each in lowered(module).callees if "kiln.replaces" not in each.attrs]
    assert len(kernels) == 4
    assert_matches_numpy(module, [{"n": 0}, {"n": 1}, {"n": 21}])


@pytest.mark.parametrize("model", [many_ports, chained_branches])
def test_few_values_of_a_long_entry_wait_in_registers(model):
    """LLVM's time goes with the sum of their lifetimes."""

    def lifetimes(module):
        text = codegen.generate(lowered(module), DEFAULT).llvm()
        first, last = {}, {}
        for time, line in enumerate(text.splitlines()):
            if line == "}":
                return sum(last[name] - first[name] for name in first)
            for name in re.findall(r"%v\d+", line):
                first.setdefault(name, time)
                last[name] = time

    assert lifetimes(model(200)) < 2.4 * lifetimes(model(100))


def test_a_long_entry_keeps_its_values():
    assert_matches_numpy(chained_branches(40), [{"n": 3}])
    assert_matches_numpy(many_ports(70), [{f"n{i}": i % 5 for i in range(70)}])
