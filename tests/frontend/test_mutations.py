"""Damaged models give a diagnostic or a valid module, and never a fault of ours."""

import random
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import onnx
import pytest

from onnxkiln import frontend, ir
from onnxkiln.diagnostics import CompileError
from onnxkiln.diagnostics.codes import CODES
from onnxkiln.ops import all_operators
from onnxkiln.prims.verify import verify_primitives
from support.contrib_draws import DRAWS, WITHOUT_KERNEL
from support.elaboration import node_cases, text_model
from support.mutants import mutant, rounds

LIBRARY = (Path(__file__).parents[2] / "examples" / "custom_operators.onnxtxt").read_text()
SEED_TEXT = (
    text_model("""
    g (float[N,2,6,6] x, int64 n, bool p, seq(float[?]) s) => (float[N,?] y, seq(float[?]) z)
        <float[2,2,1,1] w = {1, 2, 3, 4}, int64[2] flat = {0, -1}, int64[1] one = {1}> {
        c = Conv <strides = [1, 1], pads = [0, 0, 0, 0], group = 1> (x, w)
        m = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
        r = Reshape (m, flat)
        a, b = Split <axis = 1, num_outputs = 2> (r)
        l, rows = Loop (n, p, a) <body = step (i, go, v) => (again, u, row) {
            again = Identity (go)
            u = com.example.AddN (v, b, a)
            row = ReduceSum <keepdims = 0> (u, one)
        }>
        y = If (p) <then_branch = t () => (e) { e = com.example.Leaky <slope = 0.5> (l) },
                    else_branch = f () => (h) { h = Transpose <perm = [1, 0]> (rows) }>
        k = SequenceAt (s, n)
        z = SequenceInsert (s, k)
    }""")
    + LIBRARY
)
SEED = onnx.parser.parse_model(SEED_TEXT)
TEXTS = {
    "text": SEED_TEXT,
    "json": onnx.serialization.registry.get("json").serialize_proto(SEED).decode(),
    "imported": ir.print_module(frontend.read_model(SEED)),
    "inferred": ir.print_module(frontend.elaborate(frontend.read_model(SEED)).inferred),
}
ODD_NUMBERS = ["0", "-1", "2", "7", "-9", "1000000", "9223372036854775807", "0.5"]
ROUNDS = rounds(150)


def mutate_text(text, rng):
    """Most changes keep the syntax, so that they reach the operators."""
    tokens = re.findall(r"[A-Za-z_]\w*|\d+|\s+|.", text)
    words = [i for i, token in enumerate(tokens) if token.isidentifier()]
    numbers = [i for i, token in enumerate(tokens) if token.isdecimal()]
    for _ in range(rng.choice([1, 1, 2])):
        place, kind = rng.randrange(len(tokens)), rng.random()
        if kind < 0.4:
            tokens[rng.choice(numbers)] = rng.choice(ODD_NUMBERS)
        elif kind < 0.8:
            tokens[rng.choice(words)] = tokens[rng.choice(words)]
        else:
            tokens[place] = rng.choice(["", rng.choice(tokens)])
    return "".join(tokens).encode()


def mutate_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        place = rng.randrange(len(content))
        content[place] = rng.choice([0, 255, content[place] ^ 1, rng.choice(content)])
    return bytes(content[: rng.randrange(len(content))] if rng.random() < 0.05 else content)


def outcome(content):
    try:
        module = frontend.read_model(content)
    except CompileError as error:
        diagnostics = error.diagnostics
    else:
        if module.attrs["kiln.stage"] not in ("imported", "inferred"):
            return "later stage"
        result = frontend.elaborate(module)
        diagnostics = result.diagnostics
        assert ir.print_module(result.inferred)
        if result.tensor is not None:
            verify_primitives(result.tensor)
            return "valid"
    assert any(each.severity == "error" for each in diagnostics)
    assert all(each.code in CODES and each.message for each in diagnostics)
    assert not [each.message for each in diagnostics if each.code == "internal-error"]
    return "refused"


@pytest.mark.parametrize("form", TEXTS)
def test_damaged_text(form):
    assert outcome(TEXTS[form].encode()) == "valid"
    outcomes = {outcome(mutate_text(TEXTS[form], random.Random(n))) for n in range(ROUNDS)}
    assert outcomes >= {"valid", "refused"}


def test_damaged_binary():
    content = SEED.SerializeToString()
    outcomes = {outcome(mutate_bytes(content, random.Random(n))) for n in range(2 * ROUNDS)}
    assert outcomes >= {"valid", "refused"}


@cache
def seeds_by_operator():
    """Pairs of a model and inputs for it."""
    seeds = defaultdict(list)
    for name, case in sorted(node_cases().items()):
        if "_expanded" not in name:
            seeds[case.model.graph.node[-1].op_type].append((case.model, case.data_sets[0][0]))
    for name, draw in DRAWS.items():
        for number in range(4):
            model, feeds = draw(random.Random(number)).build("static")
            seeds[name].append((model, list(feeds.values())))
    for subject in WITHOUT_KERNEL:
        model, feeds = subject.build("static")
        seeds[subject.op_type].append((model, list(feeds.values())))
    header = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>\n'
    for text in Path(__file__).with_name("mutation_seeds.onnxtxt").read_text().split("\n\n"):
        model = onnx.parser.parse_model(header + text)
        assert outcome(model) == "valid", text
        seeds[model.graph.node[-1].op_type].append((model, []))
    return seeds


def test_every_operator_has_a_seed():
    models = [model for seeds in seeds_by_operator().values() for model, _ in seeds]
    assert all_operators().keys() <= {
        (n.domain, n.op_type) for model in models for n in model.graph.node
    }


@pytest.mark.slow
def test_every_operator_with_changed_attributes_and_operands():
    outcomes = set()
    for name, seeds in seeds_by_operator().items():
        for number in range(rounds(8)):
            rng = random.Random(f"{name} {number}")
            model = mutant(*rng.choice(seeds), rng)
            try:
                outcomes.add(outcome(model))
            except Exception as error:
                error.add_note(onnx.printer.to_text(model)[:4000])
                raise
    assert outcomes >= {"valid", "refused"}
