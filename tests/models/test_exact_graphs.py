"""Random graphs of correctly rounded operators, whose every bit is therefore NumPy's.

Their inputs are bytes, exact integers, signed zeros, infinities and NaNs, which go into rounding,
division and masks. `ONNXKILN_TEST_SEEDS=1000` tries more of them.
"""

import os
import random

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from support.peers import compiled

SPECIAL = np.array([0, -0.0, 1, -1, 0.5, 2.5, np.inf, -np.inf, np.nan], np.float32)
CONSTANTS = (0, -0.0, 1, -1, 3, 10, 114, 299, 587, 1000, 255, 0.1, 1 / 3)
BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
UNARY = {"Round": np.rint, "Floor": np.floor, "Ceil": np.ceil, "Neg": np.negative, "Abs": np.abs}
COMPARISONS = {"Less": np.less, "Equal": np.equal, "GreaterOrEqual": np.greater_equal}


class ExactGraph:
    """Each value has a name, and a function that computes it from the values before."""

    def __init__(self, seed):
        self.random, self.nodes, self.weights, self.rules = random.Random(seed), [], [], {}
        self.values = ["x", "y", *(self.widened(name) for name in "rgb")]
        moves = (self.scaled, self.scaled, self.binary, self.unary, self.masked, self.quotient)
        for _ in range(24):
            self.values.append(self.random.choice(moves)())

    def node(self, op_type, rule, *inputs, **attributes):
        name = f"v{len(self.rules)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        self.rules[name] = lambda known: rule(*(known[each] for each in inputs))
        return name

    def constant(self, choices=CONSTANTS):
        """A scalar, or a row of it, in which a zero may have either sign."""
        name, array = f"v{len(self.rules)}", np.float32(self.random.choice(choices))
        if self.random.random() < 0.3:
            array = np.full(8, array)
            array[3] *= -1 if array[3] == 0 and self.random.random() < 0.5 else 1
        self.weights.append(numpy_helper.from_array(np.asarray(array), name))
        self.rules[name] = lambda _: array
        return name

    def pick(self):
        return self.random.choice(self.values[-4:] + self.values)

    def apply(self, table, *inputs):
        return self.node(*self.random.choice(list(table.items())), *inputs)

    def widened(self, codes):
        return self.node("Cast", lambda x: x.astype(np.float32), codes, to=TensorProto.FLOAT)

    def scaled(self):
        return self.apply(BINARY, *self.random.sample([self.pick(), self.constant()], 2))

    def binary(self):
        return self.apply(BINARY, self.pick(), self.pick())

    def unary(self):
        return self.apply(UNARY, self.pick())

    def masked(self):
        mask = self.apply(COMPARISONS, self.pick(), self.constant())
        return self.node("Where", np.where, mask, self.pick(), self.pick())

    def quotient(self):
        """A weighted sum of integers, divided and rounded: it looks like a quantiser's work."""
        terms = [
            self.node("Mul", np.multiply, each, self.constant(CONSTANTS[4:]))
            for each in self.random.sample(self.values[2:5], 2)
        ]
        total = self.node("Add", np.add, *terms)
        return self.apply(UNARY, self.node("Div", np.divide, total, self.constant(CONSTANTS[4:])))

    def model(self):
        types = dict.fromkeys("xy", TensorProto.FLOAT) | dict.fromkeys("rgb", TensorProto.UINT8)
        inputs = [helper.make_tensor_value_info(n, type, ["n", 8]) for n, type in types.items()]
        outputs = map(helper.make_empty_tensor_value_info, self.values[5:])
        graph = helper.make_graph(self.nodes, "exact", inputs, list(outputs), self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    def expected(self, feeds):
        known = dict(feeds)
        with np.errstate(all="ignore"):
            for name, rule in self.rules.items():
                known[name] = rule(known)
        return [known[name] for name in self.values[5:]]


@pytest.mark.parametrize("seed", range(int(os.environ.get("ONNXKILN_TEST_SEEDS", 12))))
def test_every_bit_is_as_the_graph_says(seed):
    graph, rng = ExactGraph(seed), np.random.default_rng(seed)
    library = compiled(graph.model().SerializeToString())
    for n in (0, 1, 3000):
        feeds = {name: rng.integers(0, 256, (n, 8), np.uint8) for name in "rgb"}
        feeds["x"], feeds["y"] = rng.choice(SPECIAL, (n, 8)), np.float32(feeds["r"]) - 128
        for got, want in zip(library.run(feeds), graph.expected(feeds), strict=True):
            np.testing.assert_array_equal(got, want)
            np.testing.assert_array_equal(*(np.signbit(x[~np.isnan(x)]) for x in (got, want)))
