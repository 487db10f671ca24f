"""Runs models through the frontend and the primitives' NumPy evaluation, with no generated code."""

import textwrap
import warnings
from functools import cache

import numpy as np
import onnx

from onnxkiln import frontend
from onnxkiln.diagnostics import CompileError
from onnxkiln.ir import DType
from onnxkiln.prims.evaluate import evaluate


def elaborate(model, *, functions=(), **options):
    """`model` is a ModelProto, a path, bytes or text."""
    source = model.encode() if isinstance(model, str) else model
    libraries = [each.encode() if isinstance(each, str) else each for each in functions]
    module = frontend.read_model(source, functions=libraries, limits=options.get("limits"))
    return frontend.elaborate(module, **options)


def errors(model, **options):
    try:
        diagnostics = elaborate(model, **options).diagnostics
    except CompileError as error:
        diagnostics = error.diagnostics
    return [each for each in diagnostics if each.severity == "error"]


def prepare(model, **options):
    """A function from a list of inputs to a list of outputs. Raises CompileError.

    A sequence is a list and an absent optional is None. A failed check raises `CheckFailed`.
    """
    result = elaborate(model, **options)
    if result.tensor is None:
        raise CompileError(result.diagnostics)
    (entry,) = result.tensor.entries

    def run_prepared(inputs):
        pairs = zip(entry.signature.inputs, inputs, strict=True)
        arguments = [array for port, value in pairs for array in _pack(port, value)]
        arrays = iter(evaluate(entry, arguments))
        return [_unpack(port, arrays) for port in entry.signature.outputs]

    return run_prepared


def run(model, *inputs, **options):
    return prepare(model, **options)(inputs)


def _pack(port, value):
    dtype = port.dtype.numpy
    if port.kind == "tensor":
        return [np.asarray(value, dtype)]
    items = [] if value is None else [value] if port.kind == "optional" else value
    items = [np.asarray(item, dtype) for item in items]
    data = np.concatenate([np.empty(0, dtype), *(item.ravel() for item in items)])
    rows = [[item.ndim, *item.shape, *[1] * (8 - item.ndim)] for item in items]
    sequence = [data, np.array(rows, np.int64).reshape(-1, 9)]
    return sequence if port.kind == "sequence" else [np.array(value is not None), *sequence]


def _unpack(port, arrays):
    if port.kind == "tensor":
        return next(arrays)
    present = port.kind == "sequence" or next(arrays)
    data, shapes = next(arrays), next(arrays)
    pieces = np.split(data, np.cumsum(shapes[:, 1:].prod(1)))
    items = [x.reshape(row[1 : 1 + row[0]]) for x, row in zip(pieces, shapes, strict=False)]
    is_sequence = port.kind.endswith("sequence") and not port.has_open_rank
    return None if not present else items if is_sequence else items[0]


@cache
def node_cases():
    """The node tests of the onnx package, by name."""
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def check_node_case(case):
    run_model = prepare(case.model)
    for inputs, expected in case.data_sets:
        outputs = run_model([_as_array(each) for each in inputs])
        assert_same(outputs, [_as_array(each) for each in expected], case.rtol, case.atol)


def _as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def assert_same(actual, expected, rtol=1e-5, atol=1e-7):
    """Compares arrays, Nones and lists of these, in type and shape too."""
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, rtol, atol)
    elif expected is None:
        assert actual is None
    else:
        expected = np.asarray(expected)
        expected = expected.astype(object) if expected.dtype.kind == "U" else expected
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if DType.of(expected).is_float:
            # As in ONNX's own test runner: two units in the last place of a bfloat16.
            rtol = max(rtol, 2**-6) if DType.of(expected) is DType.bf16 else rtol
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def text_model(graph, opset=21):
    """ONNX text for a graph, whose first line is line 2."""
    imports = f'"" : {opset}, "com.example" : 1'
    return f"<ir_version: 10, opset_import: [{imports}]>\n{textwrap.dedent(graph).strip()}\n"


def only_error(model, **options):
    (error,) = errors(model, **options)
    return error


def wording(diagnostic):
    """Its message, notes and help as one text."""
    notes = (note.message for note in diagnostic.notes)
    return "\n".join([diagnostic.message, *notes, diagnostic.help or ""])
