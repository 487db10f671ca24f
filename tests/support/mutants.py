"""Seeded changes to a model that keep it a well-formed file, so that they reach the operators."""

import contextlib
import os

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

_INTEGERS = [0, 0, 1, 1, -1, -1, 2, 3, 7, -9, 1000, 2**31, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -1.0, 0.5, 3.0, 1e30, float("inf"), float("nan")]
_TEXTS = [b"", b"x", b"NONE", b"linear", b"SAME_UPPER", b"reverse", b"max", b"(", "é".encode()]
_ELEMENT_TYPES = [*range(1, 14), TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN, TensorProto.INT4]


def rounds(usual):
    """`ONNXKILN_MUTATION_SCALE=100` makes a mutation test a hundred times as long."""
    return int(usual * float(os.environ.get("ONNXKILN_MUTATION_SCALE", "1")))


def mutant(model, inputs, rng):
    """A changed copy of `model`. `inputs` are values for it, of which some become constants."""
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    for output in changed.graph.output:
        output.ClearField("type")
    if rng.random() < 0.5:
        _freeze_inputs(changed.graph, inputs, rng)
    for change in rng.choices(_CHANGES, k=rng.choice([1, 1, 2, 3])):
        with contextlib.suppress(IndexError):  # the model has nothing of the kind to choose from
            change(changed, rng)
    return changed


def _freeze_inputs(graph, inputs, rng):
    for port, value in list(zip(graph.input, inputs, strict=False)):
        if isinstance(value, np.ndarray | np.generic) and rng.random() < 0.7:
            graph.initializer.append(numpy_helper.from_array(np.asarray(value), port.name))
            graph.input.remove(port)


def _other_list(values, choices, rng):
    values = list(values)
    way = rng.random()
    if values and way < 0.5:
        values[rng.randrange(len(values))] = rng.choice(choices)
        return values
    return rng.choice([[], values[1:], [*values, rng.choice(values or choices)], values * 2])


def _other_shape(shape, rng):
    return rng.choice([[], [1, *shape], *[_other_list(shape, [0, 1, 1, 2, 5], rng)] * 4])


def _known_attributes(model, node):
    opset = next(each.version for each in model.opset_import if each.domain == node.domain)
    with contextlib.suppress(onnx.defs.SchemaError):
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        return [(name, int(each.type)) for name, each in sorted(schema.attributes.items())]
    return []


def _set_attribute(model, rng):
    node = rng.choice(model.graph.node)
    present = {each.name: each for each in node.attribute}
    name, kind = rng.choice(
        [(each.name, each.type) for each in node.attribute] + _known_attributes(model, node)
    )
    attribute = present.get(name) or node.attribute.add(name=name, type=kind)
    for single, several, field, choices in (
        (AttributeProto.INT, AttributeProto.INTS, "i", _INTEGERS),
        (AttributeProto.FLOAT, AttributeProto.FLOATS, "f", _FLOATS),
        (AttributeProto.STRING, AttributeProto.STRINGS, "s", _TEXTS),
    ):
        if kind == single:
            setattr(attribute, field, rng.choice(choices))
        elif kind == several:
            values = getattr(attribute, {"i": "ints", "f": "floats", "s": "strings"}[field])
            values[:] = _other_list(values, choices, rng)
    if kind == AttributeProto.TENSOR and name in present:
        _change_tensor(attribute.t, rng)


def _drop_attribute(model, rng):
    node = rng.choice(model.graph.node)
    node.attribute.remove(rng.choice(node.attribute))


def _change_tensor(tensor, rng):
    array = numpy_helper.to_array(tensor).copy()
    if array.size and array.dtype.kind in "iuf" and rng.random() < 0.6:
        odd = rng.choice(_FLOATS if array.dtype.kind == "f" else _INTEGERS)
        with np.errstate(all="ignore"):
            array.flat[rng.randrange(array.size)] = np.array(odd).astype(array.dtype)
    elif array.size:
        array = np.resize(array, [min(size, 9) for size in _other_shape(array.shape, rng)])
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _change_operand(model, rng):
    chosen = rng.choice([*model.graph.input, *model.graph.initializer])
    if isinstance(chosen, TensorProto):
        _change_tensor(chosen, rng)
    elif chosen.type.HasField("tensor_type"):
        type = chosen.type.tensor_type
        shape = _other_shape([each.dim_param or each.dim_value for each in type.shape.dim], rng)
        chosen.type.CopyFrom(helper.make_tensor_type_proto(type.elem_type, shape))


def _open_sizes(model, rng):
    for port in model.graph.input:
        for size in port.type.tensor_type.shape.dim:
            if rng.random() < 0.5:
                size.dim_param = rng.choice("ABCDEF")


def _change_types(model, rng):
    types = [each.type.tensor_type for each in model.graph.input if each.type.tensor_type.elem_type]
    chosen, code = rng.choice(types), rng.choice(_ELEMENT_TYPES)
    alike = [each for each in types if each.elem_type == chosen.elem_type]
    for each in rng.choice([[chosen], alike, alike]):
        each.elem_type = code


def _change_inputs(model, rng):
    node = rng.choice(model.graph.node)
    node.input[:] = _other_list(node.input, ["", "", *node.input], rng)


def _change_outputs(model, rng):
    node, graph = model.graph.node[-1], model.graph
    if rng.random() < 0.7:
        node.output.append(graph.output.add(name=f"extra{len(node.output)}").name)
    elif len(graph.output) > 1 and node.output[-1] == graph.output[-1].name:
        del node.output[-1], graph.output[-1]


def _change_opset(model, rng):
    opset = rng.choice(model.opset_import)
    opset.version = rng.randint(1, opset.version)


_CHANGES = [
    *[_set_attribute, _change_operand] * 4,
    *[_drop_attribute, _open_sizes, _change_types, _change_inputs, _change_outputs, _change_opset],
]
