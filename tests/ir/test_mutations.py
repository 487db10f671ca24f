"""Whatever is done to IR text gives a diagnostic or machine code, and never a fault of ours."""

import random
import re
from pathlib import Path

import pytest

import onnxkiln
from support.dumps import MODELS, STAGES, dump, emit
from support.mutants import rounds

_TOKEN = re.compile(r'"[^"\n]*"|%\w+|tensor<[^<>]*(?:<[^<>]*>)?>|\w+<[^<>]*>|-?\d+|[\w.]+|\s+|.')
_ODD_TOKENS = (
    *("0", "-1", "2", "64", "9223372036854775807", "1" + "0" * 30, "0.5", "true", "unit", '""'),
    *("[]", "[1, 0]", "{}", "none", "index", "i1", "f16", "?", '#kiln.size<"Q">', "dense<>"),
    *("tensor<*xf32>", "tensor<?xi64>", "tensor<0xf32>", "tensor<i1>", "vector<3xi1>"),
    *("memref<?xi1>", "!kiln.poison", "!kiln.unknown", "!onnx.Seq<none>", "\\", "\0", "é"),
)


def kind_of(token):
    return (
        "number" if token.lstrip("-").isdigit() else token[:2] if token[0] in '"tvm' else token[0]
    )


def mutate(text, rng):
    """Mostly edits that keep the syntax, as those get furthest."""
    lines, way = text.split("\n"), rng.random()
    first, second = rng.randrange(len(lines) - 1), rng.randrange(len(lines) - 1)
    if way < 0.03:
        return text[: rng.randrange(len(text))]
    if way < 0.15:
        lines[first : first + 1] = rng.choice(([], [lines[second]], [lines[second], lines[first]]))
        return "\n".join(lines)
    tokens = _TOKEN.findall(lines[first].partition(" loc(")[0])
    at = rng.choice([i for i, token in enumerate(tokens) if token[0] not in " ,:=()"] or [0])
    old = tokens[at]
    alike = [token for token in _TOKEN.findall(text) if kind_of(token) == kind_of(old)]
    tokens[at] = rng.choice(_ODD_TOKENS) if way < 0.45 else rng.choice(alike or [""])
    if way > 0.9 and len(old) > 1:
        return text.replace(old, tokens[at])
    lines[first] = "".join(tokens)
    return "\n".join(lines)


def outcomes(texts, seed, count, stage):
    rng, found = random.Random(seed), set()
    for _ in range(rounds(count)):
        text = mutate(rng.choice(texts), rng)
        try:
            emit(text, stage)
            found.add("valid")
        except onnxkiln.CompileError as error:
            assert any(each.severity == "error" for each in error.diagnostics), text
            assert all(each.code != "internal-error" for each in error.diagnostics), text
            found.update(each.code for each in error.diagnostics)
        except Exception as error:
            error.add_note(text)
            raise
    return found


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.slow
def test_mutated_dumps(stage):
    texts = [dump(name, stage) for name in MODELS]
    # Only `loops` text can hand LLVM something that no stage of ours has made.
    found = outcomes(texts, stage, 80, "asm" if stage == "loops" else "llvm")
    assert {"valid", "parse-error", "undefined-value"} <= found


def test_mutated_onnx_mlir_text():
    texts = [
        path.read_text()
        for path in sorted(Path(__file__).parents[1].glob("frontend/onnx_mlir/*_*[0-9].mlir"))
    ]
    assert {"valid", "parse-error"} <= outcomes(texts, 0, 150, "tensor")
