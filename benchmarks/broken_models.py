"""Breaks the benchmark models in seeded ways, and counts how often the one error names the change.

    python benchmarks/broken_models.py [--seed N] [--each N] [--show] [MODEL...]

Each trial changes one thing: a weight's shape, a constant behind a Reshape, an attribute, the size
of an input, or an element type. A change that leaves a model which compiles is not counted.
"""

from __future__ import annotations

import argparse
import random
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, TensorProto, numpy_helper

import onnxkiln
from onnxkiln.diagnostics import Diagnostic, Report, render

MODELS = Path(__file__).parent / "models"
DEFAULT_MODELS = (
    "mobilenetv2",
    "resnet50",
    "minilm",
    "minilm_int8",
    "dinov2",
    "whisper_encoder",
    "lstm",
    "mlp",
)
SHAPING = (
    "strides",
    "pads",
    "dilations",
    "kernel_shape",
    "group",
    "axis",
    "perm",
    "transB",
    "hidden_size",
)

# Gives the name of the weight, input or node that it changed, and how; or None if it found none.
Change = Callable[[GraphProto, random.Random], tuple[str, str] | None]


def constants(graph: GraphProto) -> dict[str, tuple[str, TensorProto]]:
    """By the name of its value: what a diagnostic calls each constant, and its tensor."""
    found = {each.name: (each.name, each) for each in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            found[node.output[0]] = (node.name, node.attribute[0].t)
    return found


def store(tensor: TensorProto, array: np.ndarray) -> None:
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def weight_shape(graph: GraphProto, chance: random.Random) -> tuple[str, str] | None:
    weights = [w for w in graph.initializer if w.dims and w.data_type != TensorProto.INT64]
    weight = chance.choice(weights)
    array = numpy_helper.to_array(weight)
    shape, axis = list(array.shape), chance.randrange(array.ndim)
    if array.ndim == 2 and chance.random() < 0.3:
        shape.reverse()
    else:
        shape[axis] = chance.choice([shape[axis] + 1, shape[axis] * 2, max(shape[axis] - 1, 2)])
    store(weight, np.resize(array, shape))
    return weight.name, f"{list(array.shape)} to {shape}"


def reshape_constant(graph: GraphProto, chance: random.Random) -> tuple[str, str] | None:
    known, makers = constants(graph), {name: node for node in graph.node for name in node.output}

    def behind(name: str) -> Iterator[str]:
        if name in known:
            yield name
        elif name in makers and makers[name].op_type in ("Concat", "Unsqueeze", "Mul", "Div"):
            node = makers[name]
            for each in node.input[:1] if node.op_type == "Unsqueeze" else node.input:
                yield from behind(each)

    names = [name for n in graph.node if n.op_type == "Reshape" for name in behind(n.input[1])]
    if not names:
        return None
    title, tensor = known[chance.choice(names)]
    array = numpy_helper.to_array(tensor).copy()
    position, before = chance.randrange(array.size), array.tolist()
    old = array.flat[position]
    array.flat[position] = chance.choice([old + 1, old * 2]) if old > 0 else chance.choice([5, 7])
    store(tensor, array)
    return title, f"{before} to {array.tolist()}"


def attribute(graph: GraphProto, chance: random.Random) -> tuple[str, str] | None:
    choices = [
        (node, each) for node in graph.node for each in node.attribute if each.name in SHAPING
    ]
    node, chosen = chance.choice(choices)
    if chosen.name == "perm":
        a, b = chance.sample(range(len(chosen.ints)), 2)
        chosen.ints[a], chosen.ints[b] = chosen.ints[b], chosen.ints[a]
    elif chosen.ints:
        position = chance.randrange(len(chosen.ints))
        chosen.ints[position] += chance.choice([1, -1]) if chosen.ints[position] > 1 else 1
    else:
        chosen.i = 1 - chosen.i if chosen.name == "transB" else chosen.i + chance.choice([1, 2])
    return node.name, f"{chosen.name} to {list(chosen.ints) or chosen.i}"


def input_size(graph: GraphProto, chance: random.Random) -> tuple[str, str] | None:
    chosen = chance.choice(list(graph.input))
    dim = chance.choice(list(chosen.type.tensor_type.shape.dim))
    dim.dim_value = chance.choice([dim.dim_value + 1, dim.dim_value * 2]) if dim.dim_value else 600
    return chosen.name, f"a size to {dim.dim_value}"


def element_type(graph: GraphProto, chance: random.Random) -> tuple[str, str] | None:
    casts = [node for node in graph.node if node.op_type == "Cast"]
    other = chance.choice([TensorProto.FLOAT16, TensorProto.DOUBLE])
    kind = chance.choice(["weight", "input", *["cast"] * bool(casts)])
    if kind == "cast":
        node = chance.choice(casts)
        next(each for each in node.attribute if each.name == "to").i = other
        name = node.name
    elif kind == "input":
        chosen = chance.choice(list(graph.input))
        chosen.type.tensor_type.elem_type, name = other, chosen.name
    else:
        weight = chance.choice([w for w in graph.initializer if w.data_type == TensorProto.FLOAT])
        store(
            weight,
            numpy_helper.to_array(weight).astype(onnx.helper.tensor_dtype_to_np_dtype(other)),
        )
        name = weight.name
    return name, f"the {kind}'s type to {TensorProto.DataType.Name(other)}"


CHANGES: list[Change] = [weight_shape, reshape_constant, attribute, input_size, element_type]


def verdict(errors: list[Diagnostic], name: str) -> str:
    if not errors:
        return "compiles"
    if len(errors) > 1:
        return "several errors"
    (error,) = errors
    wording = " ".join([error.message, *(note.message for note in error.notes)])
    return "named" if name == error.location.node or f"'{name}'" in wording else "not named"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", default=DEFAULT_MODELS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=4, help="trials for each model and kind")
    parser.add_argument("--show", action="store_true", help="print the errors that miss")
    args = parser.parse_args()
    counts = {change.__name__: Counter[str]() for change in CHANGES}
    for name in args.models:
        content = (MODELS / name / "model.onnx").read_bytes()
        for change, trial in ((change, trial) for change in CHANGES for trial in range(args.each)):
            model = onnx.load_from_string(content)
            chance = random.Random(f"{args.seed} {name} {change.__name__} {trial}")
            if (changed := change(model.graph, chance)) is None:
                continue
            errors = [d for d in onnxkiln.check(model) if d.severity == "error"]
            counts[change.__name__][found := verdict(errors, changed[0])] += 1
            if found not in ("named", "compiles"):
                print(f"{found}: {name}, {changed[0]}: {changed[1]}", flush=True)
                if args.show:
                    print(render([Report(name, errors[:2])], "text"))
    for kind, count in [*counts.items(), ("all", sum(counts.values(), Counter[str]()))]:
        broken = count.total() - count["compiles"]
        rate = f"{count['named']} of {broken} named ({count['named'] / max(broken, 1):.1%})"
        print(f"{kind:17} {rate}; {count['compiles']} more still compile")


if __name__ == "__main__":
    main()
