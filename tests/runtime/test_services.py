"""What the runtime does for generated code, tried with `kiln_main`s written in C."""

from pathlib import Path

import numpy as np
import pytest

import onnxkiln
from onnxkiln.ir import DType, Port, Signature
from onnxkiln.linking.description import Description
from onnxkiln.linking.link import Linker
from onnxkiln.linking.toolchain import RUNTIME_SOURCES
from onnxkiln.target import resolve_target
from support.libraries import build_program, run_program
from support.programs import require_program

PRELUDE = """
#include <string.h>
#include "run.h"
#define NUMBER(i) (*(const int64_t *)kiln_input(run, i))
#define MAIN int64_t kiln_main(KilnRun *run, const char *weights)
"""
COUNT = """
/* A thread's scratch memory is its own, so what it writes there stays. */
static void count(const void *counts, int64_t index, void *scratch) {
    volatile int64_t *words = scratch, intact = (uintptr_t)scratch % 64 == 0;
    for (int i = 0; i < 100; i++) words[i] = index;
    for (int i = 0; i < 100; i++) intact &= words[i] == index;
    __atomic_fetch_add((int64_t *)counts + index, intact, __ATOMIC_RELAXED);
}
MAIN {
    int64_t n = NUMBER(0), *counts = kiln_output(run, 0, 1, &n);
    if (!counts) return 1;
    memset(counts, 0, n * sizeof n);
    return kiln_parallel(run, count, counts, n, 800);
}"""


def link(folder, source, inputs, outputs, *, dtype=DType.i64, strings=(), weights=()):
    """`inputs` and `outputs` give the rank of each port, by name."""
    (folder / "main.c").write_text(PRELUDE + source)
    flags = ["-O2", "-fPIC", "-fvisibility=hidden", "-fno-stack-protector", f"-I{RUNTIME_SOURCES}"]
    run_program(require_program("gcc"), *flags, "-c", "main.c", cwd=folder)

    def ports(ranks):
        return tuple(
            Port(name, dtype, tuple(f"{name}{i}" for i in range(rank)))
            for name, rank in ranks.items()
        )

    signature = Signature(ports(inputs), ports(outputs))
    size = sum(map(len, weights))
    description = Description(signature, resolve_target("host"), None, strings, (), size)
    linker = Linker(folder, description, [(folder / "main.o").read_bytes()])
    linker.link_library(folder / "model.so", map(memoryview, weights))
    return folder / "model.so"


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    return link(tmp_path_factory.mktemp("counter"), COUNT, {"n": 0}, {"counts": 1})


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_each_index_is_done_once(counter, threads):
    model = onnxkiln.load(counter, threads)
    for n in [0, 1, 2, 6, 7, 8, 100, 10_007] * 5:
        np.testing.assert_array_equal(model.run({"n": n})[0], np.ones(n, np.int64), strict=True)


def test_threads_fork_and_dlclose(counter, tmp_path):
    source = Path(__file__).with_name("clients") / "lifecycle.c"
    program = build_program(tmp_path, f"-I{RUNTIME_SOURCES}", "-fno-builtin", source, "-ldl")
    assert run_program(program, counter) == ""


@pytest.mark.parametrize(
    ("n", "message"),
    [(-3, "size -3"), (2**55, "cannot allocate"), (2**62, "overflows")],
)
def test_an_output_that_cannot_be_allocated_is_refused(counter, n, message):
    model = onnxkiln.load(counter)
    with pytest.raises(onnxkiln.RunError, match=message):
        model.run({"n": n})
    assert model.run({"n": 2})[0].tolist() == [1, 1]


def test_slots_keep_their_contents_as_they_grow(tmp_path):
    source = """MAIN {
        int64_t n = NUMBER(0), slot = NUMBER(1), *data = kiln_reserve(run, slot, NUMBER(2));
        for (int64_t i = 0; data && (uintptr_t)data % 64 == 0; i++) {
            if (i == n) return !memcpy(kiln_output(run, 0, 1, &n), data, n * sizeof n);
            if ((data = kiln_reserve(run, slot, (i + 1) * sizeof n))) data[i] = i * n;
        }
        return 1;
    }"""
    model = onnxkiln.load(link(tmp_path, source, {"n": 0, "slot": 0, "first": 0}, {"y": 1}))
    for n, slot in [(0, 0), (5, 0), (700_000, 0), (3, 40), (900_000, 0)]:
        (y,) = model.run({"n": n, "slot": slot, "first": 0})
        np.testing.assert_array_equal(y, np.arange(n) * n)
    for size in (2**55, 2**63 - 1, -1):
        with pytest.raises(onnxkiln.RunError, match="out of memory"):
            model.run({"n": 1, "slot": 0, "first": size})


@pytest.mark.parametrize("sizes", [[], [1], [5, 0, 2**21, 3 * 2**21 + 7, 100]])
def test_weights_arrive_whole_and_aligned(tmp_path, sizes):
    source = """MAIN {
        int64_t n = kiln_model.weight_bytes;
        memcpy(kiln_output(run, 0, 1, &n), weights, n);
        return (uintptr_t)weights % 64;
    }"""
    chunks = [np.random.default_rng(size).bytes(size) for size in sizes]
    library = link(tmp_path, source, {}, {"y": 1}, dtype=DType.u8, weights=chunks)
    run_program(require_program("strip"), library, "-o", tmp_path / "stripped.so")
    for path in (library, tmp_path / "stripped.so"):
        assert onnxkiln.load(path).run({})[0].tobytes() == b"".join(chunks)


def test_sorting_is_stable_for_any_count(tmp_path):
    source = """MAIN {
        int64_t shape[] = {kiln_input_size(run, 0, 0), NUMBER(1)};
        int64_t *order = kiln_output(run, 0, 2, shape), length = kiln_input_size(run, 0, 1);
        return kiln_sort(run, kiln_input(run, 0), order, shape[0], length, shape[1]);
    }"""
    model = onnxkiln.load(link(tmp_path, source, {"keys": 2, "count": 0}, {"order": 2}), threads=2)
    random = np.random.default_rng(0)
    for shape in [(0, 4), (3, 0), (2, 1), (5, 8), (5, 9), (3, 67), (900, 33), (2, 10_001)]:
        for bound in (3, 2**63 - 1):
            keys = random.integers(-bound - 1, bound, shape, endpoint=True)
            length = shape[1]
            for count in {0, min(1, length), length // 8, length // 2, length}:
                (order,) = model.run({"keys": keys, "count": count})
                np.testing.assert_array_equal(order, np.argsort(keys, kind="stable")[:, :count])


def test_only_reproducible_nonces_repeat(tmp_path):
    source = """MAIN {
        uint64_t *nonces = kiln_output(run, 0, 1, (int64_t[]){3});
        for (int i = 0; i < 3; i++) nonces[i] = kiln_nonce(run, NUMBER(0));
        return 0;
    }"""
    library = link(tmp_path, source, {"reproducible": 0}, {"y": 1})
    models = [onnxkiln.load(library), onnxkiln.load(library)] * 2
    for reproducible, distinct in [(1, 3), (0, 12)]:
        nonces = [model.run({"reproducible": reproducible})[0] for model in models]
        assert len(np.unique(nonces)) == distinct


def test_a_failure_fills_in_its_values_and_is_cut_to_size(tmp_path):
    source = """MAIN {
        char message[5000] = "%s {} of {} {}";
        memset(message + strlen(message), '.', 4000);
        kiln_fail(run, message, 2, (int64_t[]){INT64_MIN, 4});
        return 1;
    }"""
    with pytest.raises(onnxkiln.RunError, match=r"^%s -9223372036854775808 of 4 \{\}\.{900,1000}$"):
        onnxkiln.load(link(tmp_path, source, {}, {})).run({})


def test_equal_strings_get_equal_numbers(tmp_path):
    source = """MAIN { /* for each string, the first that has its number; constant 1 for the 0th */
        int64_t n = kiln_input_size(run, 0, 0), *ids = kiln_input(run, 0);
        int64_t *same = kiln_output(run, 0, 1, &n), *first = kiln_output(run, 1, 1, &n);
        for (int64_t i = 0, j; i < n; i++) {
            for (j = 0; ids[j] != ids[i]; j++) {}
            same[i] = ids[i], first[i] = ids[i] < 4 || j < i ? 1 : 0;
        }
        return 0;
    }"""
    constants = ("new", "known", "é", "a\0b")
    ports = {"x": 1}, {"same": 1, "seen": 1}
    model = onnxkiln.load(link(tmp_path, source, *ports, dtype=DType.string, strings=constants))
    texts = ["é", "a", "", "known", *map(str, range(300)), "7", "a"]
    same, seen = model.run({"x": texts})
    assert same.tolist() == texts
    assert seen.tolist() == ["known", "new", "new", "known", *["new"] * 300, "known", "known"]
