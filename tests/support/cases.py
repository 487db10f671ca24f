"""Small models with inputs and expected results. Each is a TOML file in tests/conformance/cases.

    about = "What it shows."
    oracle = "Where the expected values come from."
    options = {shape = ["x:N,2"]}  # of `onnxkiln.compile`, if it needs any
    model = '''the model, in ONNX's text syntax'''

    [[runs]]
    inputs = ['float32[2,2] 1 -0.0 nan inf', 'string[1] "as in JSON"']
    outputs = ['bfloat16[] 0.5']  # or: error = "a part of the message"

An element in hexadecimal gives its bits, as a NaN with a sign or a payload needs.
`import_case.py`, beside the folder, writes such a file from ONNX's test data sets.
"""

import json
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from onnxkiln import RunError
from support.operators import assert_matches

FOLDER = Path(__file__).parents[1] / "conformance" / "cases"
NAMES = sorted(path.stem for path in FOLDER.glob("*.toml"))


@dataclass(frozen=True)
class Run:
    inputs: list
    outputs: list | None
    error: str | None


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    options: dict
    runs: list[Run]

    def check(self, run_model):
        """`run_model` takes a list of inputs, and gives the outputs or raises RunError."""
        assert self.runs
        for run in self.runs:
            if run.error:
                with pytest.raises(RunError, match=re.escape(run.error)):
                    run_model(run.inputs)
            else:
                assert_matches(run_model(run.inputs), run.outputs)


def read_case(name):
    fields = tomllib.loads((FOLDER / f"{name}.toml").read_text("utf-8"))
    runs = [
        Run(
            [parse_tensor(each) for each in run["inputs"]],
            None if "error" in run else [parse_tensor(each) for each in run["outputs"]],
            run.get("error"),
        )
        for run in fields["runs"]
    ]
    return Case(onnx.parser.parse_model(fields["model"]), fields.get("options", {}), runs)


def parse_tensor(text):
    name, sizes, elements = re.fullmatch(r"(\w+)\[([\d,]*)\](.*)", text, re.DOTALL).groups()
    shape = [int(size) for size in sizes.split(",") if size]
    if name == "string":
        texts = [json.loads(each) for each in re.findall(r'"(?:[^"\\]|\\.)*"', elements)]
        return np.array(texts, object).reshape(shape)
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    content = b"".join(_element_bytes(word, dtype) for word in elements.split())
    return np.frombuffer(content, dtype).reshape(shape).copy()


def tensor_words(array):
    """The words that `parse_tensor` reads back, bit for bit."""
    name = "string" if array.dtype == object else array.dtype.name
    head = f"{name}[{','.join(map(str, array.shape))}]"
    if name == "string":
        return [head, *(json.dumps(each, ensure_ascii=False) for each in array.flat)]
    return [head, *(_element_word(each) for each in array.flat)]


def _element_bytes(word, dtype):
    if word.startswith("0x"):
        return int(word, 16).to_bytes(dtype.itemsize, "little")
    number = float(word) if "float" in dtype.name else int(word)
    return np.array(number, dtype).tobytes()


def _element_word(element):
    word = str(element if "float" in element.dtype.name else int(element)).removesuffix(".0")
    if _element_bytes(word, element.dtype) == element.tobytes():
        return word
    return hex(int.from_bytes(element.tobytes(), "little"))
