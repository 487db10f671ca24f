"""Compares a single operator with ONNX Runtime, in each form in which a model may hold it."""

from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

from onnxkiln import backend
from support import elaboration, peers

# static: all sizes are fixed. dynamic: none of the data's are. run-time: nor are the parameters.
FORMS = ("static", "dynamic", "run-time")


@dataclass(frozen=True)
class Data:
    """An input that is never a constant. The axes in `fixed` keep their size in every form."""

    array: np.ndarray
    fixed: tuple[int, ...] = ()


def data(*shape, dtype=np.float32, low=-3, high=3, fixed=()):
    values = np.random.default_rng([len(shape), *shape]).uniform(low, high, shape)
    return Data(np.asarray(values > 0 if dtype is bool else values).astype(dtype), fixed)


def weights(*shape, **options):
    return data(*shape, **options).array


def floats(*values):
    return np.array(values, np.float32)


@dataclass(frozen=True)
class Case:
    """Inputs that are not `Data` are parameters: arrays, or ints and lists of them for int64."""

    op_type: str
    inputs: tuple
    attributes: dict
    opset: int
    outputs: int

    def __str__(self):
        settings = "".join(f"-{name}={value}" for name, value in self.attributes.items())
        return f"{self.op_type}{self.opset}{settings}".replace(" ", "")

    def build(self, form):
        """The model and its inputs."""
        names = ["" if each is None else f"x{i}" for i, each in enumerate(self.inputs)]
        ports, constants, feeds = [], [], {}
        for name, given in zip(names, self.inputs, strict=True):
            if given is None:
                continue
            array = given.array if isinstance(given, Data) else given
            array = array if isinstance(array, np.ndarray) else np.array(array, np.int64)
            shape = list(array.shape)
            if isinstance(given, Data) and form != "static":
                fixed = [axis % array.ndim for axis in given.fixed]
                shape = [n if i in fixed else f"{name}_{i}" for i, n in enumerate(shape)]
            if isinstance(given, Data) or form == "run-time":
                code = helper.np_dtype_to_tensor_dtype(array.dtype)
                ports.append(helper.make_tensor_value_info(name, code, shape))
                feeds[name] = array
            else:
                constants.append(numpy_helper.from_array(array, name))
        results = [f"y{i}" for i in range(self.outputs)]
        node = helper.make_node(self.op_type, names, results, "subject", **self.attributes)
        outputs = [helper.make_empty_tensor_value_info(name) for name in results]
        graph = helper.make_graph([node], "case", ports, outputs, constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds

    def onnx_runtime(self):
        model, feeds = self.build("run-time")
        return peers.onnx_runtime(model.SerializeToString()).run(None, feeds)


def case(op_type, *inputs, opset=22, outputs=1, **attributes):
    return Case(op_type, inputs, attributes, opset, outputs)


def assert_matches(got, want):
    for have, expected in zip(got, want, strict=True):
        assert (have.dtype, have.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            tolerance = 4e-3 if expected.dtype == np.float16 else 1e-4
            np.testing.assert_allclose(have, expected, rtol=tolerance, atol=tolerance / 10)
        else:
            np.testing.assert_array_equal(have, expected)


def run_in_numpy(model, feeds):
    return elaboration.run(model, *feeds.values())


def run_compiled(model, feeds):
    return backend.prepare(model).run(list(feeds.values()))
