"""Random ONNX graphs with dynamic sizes, in which fusion and layout meet in combination."""

import math
import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

SIZES = (1, 2, 3, 5, 8, 16, 17, 24, 40)


class RandomGraph:
    """A value is a name and a shape, in which a `str` stands for a dynamic size."""

    def __init__(self, seed, steps=14):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights, self.count = [], [], 0
        pick = self.random.choice
        shape = [pick(("a", "a", 1, 2)), pick(SIZES)]
        shape += [pick((symbol, pick(SIZES))) for symbol in "bc"[: pick((0, 1, 2, 2))]]
        self.inputs = [("x", shape), ("y", shape)]
        self.values = list(self.inputs)
        moves = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("add_")]
        while len(self.values) < steps:
            value = self.values[-1] if self.random.random() < 0.7 else pick(self.values)
            if math.prod(9 if isinstance(n, str) else n for n in value[1]) > 100_000:
                value = self.inputs[0]
            if result := pick([*moves, self.add_binary, self.add_binary])(*value):
                self.values.append(result)

    def model(self):
        used = {name for node in self.nodes for name in node.input}
        results = [n for n, _ in self.values[2:] if n not in used or self.random.random() < 0.1]
        inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in self.inputs]
        outputs = list(map(helper.make_empty_tensor_value_info, results))
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    def feeds(self, **sizes):
        return {
            name: self.rng.standard_normal([sizes.get(n, n) for n in shape], np.float32)
            for name, shape in self.inputs
        }

    def fresh(self):
        self.count += 1
        return f"v{self.count}"

    def node(self, op_type, *inputs, **attributes):
        """An input that is not a name becomes a weight."""
        names = [each if isinstance(each, str) else self.fresh() for each in inputs]
        for name, each in zip(names, inputs, strict=True):
            if not isinstance(each, str):
                self.weights.append(numpy_helper.from_array(np.asarray(each), name))
        self.nodes.append(helper.make_node(op_type, names, [result := self.fresh()], **attributes))
        return result

    def weight(self, *shape, fan_in=1):
        return np.asarray(self.rng.standard_normal(shape) / fan_in**0.5, np.float32)

    def axis(self, shape):
        return self.random.randrange(len(shape))

    def resized(self, shape, axis, rule):
        size = self.fresh() if isinstance(shape[axis], str) else rule(shape[axis])
        return [*shape[:axis], size, *shape[axis + 1 :]]

    def partner(self, shape):
        """A value that broadcasts to `shape`."""

        def fits(other):
            pairs = zip(other[::-1], shape[::-1], strict=False)
            return len(other) <= len(shape) and all(a in (1, b) for a, b in pairs)

        return self.random.choice([name for name, other in self.values if fits(other)])

    def add_unary(self, x, shape):
        names = "Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Gelu", "LeakyRelu", "HardSwish", "Sin"
        return self.node(self.random.choice(names), x), shape

    def add_binary(self, x, shape):
        other = self.partner(shape)
        if self.random.random() < 0.3:
            keep = self.random.random
            other = self.weight(*(n if isinstance(n, int) and keep() < 0.6 else 1 for n in shape))
        operands = self.random.sample([x, other], 2)
        op_type = self.random.choice(("Add", "Add", "Mul", "Max", "Min"))
        return self.node(op_type, *operands), shape

    def add_transpose(self, x, shape):
        perm = self.random.sample(range(len(shape)), len(shape))
        return self.node("Transpose", x, perm=perm), [shape[axis] for axis in perm]

    def add_reshape(self, x, shape):
        axis, sizes = self.axis(shape), self.node("Shape", x)
        size, end = shape[axis], axis + 1
        if isinstance(size, int) and len(shape) < 5 and self.random.random() < 0.6:
            factor = self.random.choice([n for n in range(1, size + 1) if size % n == 0])
            middle = new = [factor, size // factor]
        elif end < len(shape) > 2:
            pair, middle, end = shape[axis : axis + 2], [-1], axis + 2
            new = [math.prod(pair) if all(isinstance(n, int) for n in pair) else self.fresh()]
        else:
            return None
        before, after = (
            self.node("Slice", sizes, [0], [axis]),
            self.node("Slice", sizes, [end], [9]),
        )
        target = self.node("Concat", before, middle, after, axis=0)
        return self.node("Reshape", x, target), [*shape[:axis], *new, *shape[end:]]

    def add_slice(self, x, shape):
        axis = self.axis(shape)
        start, stop, step = self.random.choice([(0, 99999, 2), (-1, -99999, -1), (-3, 99999, 1)])
        result = self.node("Slice", x, [start], [stop], [axis], [step])
        flipped = step == -1
        return result, shape if flipped else self.resized(
            shape, axis, lambda n: len(range(n)[start:stop:step])
        )

    def add_pad(self, x, shape):
        axis, pads = self.axis(shape), [self.random.randrange(3) for _ in range(2)]
        mode = self.random.choice(("constant", "constant", "edge"))
        result = self.node("Pad", x, pads, np.float32(0.5), [axis], mode=mode)
        return result, self.resized(shape, axis, lambda n: n + sum(pads))

    def add_pad_or_trim(self, x, shape):
        """To a fixed size, from whatever size it has."""
        axis, size = self.axis(shape), self.random.choice((1, 1, 2, 9))
        cut = self.node("Slice", x, [0], [size], [axis])
        missing = self.node("Sub", [size], self.node("Shape", cut, start=axis, end=axis + 1))
        pads = self.node("Concat", [0], missing, axis=0)
        result = self.node("Pad", cut, pads, np.float32(0.5), [axis])
        return result, self.resized(shape, axis, lambda _: size)

    def add_concat(self, x, shape):
        other = self.random.choice([name for name, each in self.values if each == shape])
        axis = self.axis(shape)
        return self.node("Concat", x, other, axis=axis), self.resized(shape, axis, lambda n: 2 * n)

    def add_gather(self, x, shape):
        axis = self.axis(shape)
        return self.node("Gather", x, [-1, 0, -1], axis=axis), [
            *shape[:axis],
            3,
            *shape[axis + 1 :],
        ]

    def add_reduce(self, x, shape):
        axes = sorted({self.axis(shape), self.axis(shape)})
        result = self.node(self.random.choice(("ReduceMean", "ReduceMax", "ReduceL2")), x, axes)
        reduced = [1 if axis in axes else size for axis, size in enumerate(shape)]
        if self.random.random() < 0.5:
            return result, reduced
        self.values.append((result, reduced))
        return self.node("Add", x, result), shape

    def add_along_axis(self, x, shape):
        axis = self.random.choice((-1, self.axis(shape)))
        match self.random.randrange(3):
            case 0 if isinstance(shape[-1], int):
                return self.node(
                    "LayerNormalization", x, self.weight(shape[-1]), epsilon=0.1
                ), shape
            case 1:
                return self.node("CumSum", x, axis), shape
        return self.node("Softmax", x, axis=axis), shape

    def add_linear(self, x, shape):
        if isinstance(shape[-1], str):
            return None
        columns = self.random.choice((*SIZES, shape[-1], shape[-1], 70))
        weight = self.weight(shape[-1], columns, fan_in=shape[-1])
        return self.node("MatMul", x, weight), [*shape[:-1], columns]

    def add_attention(self, x, shape):
        if isinstance(shape[-2], int) and shape[-2] > 100:
            return None
        other = self.random.choice([name for name, each in self.values if each == shape])
        perm = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        keys = self.node("Transpose", self.node("Tanh", other), perm=perm)
        scores = self.node("Mul", self.node("MatMul", self.node("Tanh", x), keys), np.float32(0.1))
        return self.node("MatMul", self.node("Softmax", scores), other), shape

    def add_window(self, x, shape):
        rank, channels, pick = len(shape) - 2, shape[1], self.random.choice
        if rank not in (1, 2) or isinstance(channels, str):
            return None
        taps, stride, result = pick((1, 3, 3)), pick((1, 1, 2)), shape
        window = {"kernel_shape": [taps] * rank, "pads": [taps // 2] * 2 * rank}
        window["strides"] = [stride] * rank
        for axis in range(2, len(shape) if stride > 1 else 0):
            result = self.resized(result, axis, lambda n: (n + 1) // 2)
        if self.random.random() < 0.25:
            return self.node(pick(("MaxPool", "AveragePool")), x, **window), result
        groups = pick((1, 1, channels, 2 - channels % 2))
        filters = pick((channels, groups * pick(SIZES if groups < 3 else (2,))))
        weight = self.weight(
            filters, channels // groups, *[taps] * rank, fan_in=channels // groups * taps**rank
        )
        conv = self.node("Conv", x, weight, self.weight(filters), group=groups, **window)
        return conv, [result[0], filters, *result[2:]]

    add_another_window = add_window
