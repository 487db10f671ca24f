"""Small models that between them use every kind of op, and their dumps."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

import onnxkiln
from support.programs import require_program

STAGES = ("imported", "inferred", "tensor", "fused", "loops")
MODELS = {path.stem: path for path in sorted(Path(__file__).parents[1].glob("ir/models/*"))}


def emit(model, stage, **options):
    """The text of a stage, for a model given as a path or as text."""
    source = model.encode() if isinstance(model, str) else model
    with tempfile.TemporaryDirectory() as folder:
        onnxkiln.compile(source, emit=stage, **options).save(path := Path(folder, "dump"))
        return path.read_text(encoding="utf-8")


@cache
def dump(name, stage):
    return emit(MODELS[name], stage)


def mlir_opt(text, *flags):
    """What LLVM's own tool prints for `text`, which it must accept."""
    command = [require_program("mlir-opt-19"), "--allow-unregistered-dialect", *flags]
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout
