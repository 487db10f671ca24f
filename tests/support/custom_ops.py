"""Libraries for ONNX Runtime, and runs of them in another copy of it."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime

import onnxkiln
from support.cases import read_case

CLIENT = Path(__file__).parents[1] / "sessions" / "clients" / "run_cases.py"
_SAMPLE = (
    "conv_same_strided_dynamic",
    "empty_string_inputs_and_outputs",
    "float16_weights_in_int32_data",
    "loop_while_with_scan_output",
    "outputs_alias_inputs_and_repeat",
    "runtime_gather_index_out_of_range",
    "squeeze_without_axes_meets_one",
)
_WORDS_AND_PRODUCT = b"""<ir_version: 9, opset_import: ["" : 19]>
g (string[N] words, float[M, M] x) => (string[?] twice, float[M, M] square) {
    twice = Concat<axis = 0>(words, words)
    square = MatMul(x, x)
}"""


def unpack(folder, model, **options):
    """Gives the library, which has model.onnx beside it."""
    folder.mkdir(exist_ok=True)
    artifact = onnxkiln.compile(model, emit="onnxruntime", **{"target": "host", **options})
    with zipfile.ZipFile(artifact.save(folder / "model.zip")) as archive:
        archive.extractall(folder)
        (library,) = set(archive.namelist()) - {"model.onnx"}
    return folder / library


def open_session(library, options=None):
    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.register_custom_ops_library(str(library))
    return onnxruntime.InferenceSession(library.with_name("model.onnx"), options)


def input_names(model):
    weights = {each.name for each in model.graph.initializer}
    return [each.name for each in model.graph.input if each.name not in weights]


def check_elsewhere(folder, start, **options):
    """`start(script, file)` runs Python. Gives the version of its ONNX Runtime."""
    cases, requests = [read_case(name) for name in _SAMPLE], []
    for name, case in zip(_SAMPLE, cases, strict=True):
        library = unpack(folder / name, case.model, **case.options, **options)
        feeds = [dict(zip(input_names(case.model), run.inputs, strict=True)) for run in case.runs]
        requests.append((str(library.relative_to(folder)), feeds))
    x, words = np.arange(256**2, dtype=np.float32).reshape(256, 256) % 7, ["", "grün"]
    library = unpack(folder / "last", _WORDS_AND_PRODUCT, **options)
    requests.append((f"last/{library.name}", [{"words": np.array(words, object), "x": x}]))
    (file := folder / "cases.pickle").write_bytes(pickle.dumps(requests, 4))
    start(CLIENT, file)
    version, *results, (twice, square) = pickle.loads(file.read_bytes())
    assert twice.tolist() == words * 2 and np.array_equal(square, x @ x)

    def next_result(inputs):
        if isinstance(result := results.pop(0), str):
            raise onnxkiln.RunError(result)
        return result

    for case in cases:
        case.check(next_result)
    return version
