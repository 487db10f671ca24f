"""Makes a dump's `kiln.signature` agree with its function.

The runtime checks inputs against the signature, and generated code trusts those checks. So an
edited dump must not be able to set the two apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, Module, TensorType, Value
from onnxkiln.linking.description import Port, part_types

_PART_RANKS = {"sequence": [1, 2], "optional": [0, 1, 2], "optional_sequence": [0, 1, 2]}
_SHAPE_COLUMNS = 9


def signature_of_dump(module: Module) -> dict[str, tuple[Port, ...]]:
    """At the `tensor` stage the function's types decide; later it is too low-level to say."""
    from_types = module.attrs["kiln.stage"] == "tensor"
    body = module.main.body
    signature = module.attrs.get("kiln.signature")
    if signature is None and from_types:
        signature = {"inputs": _unnamed("input", body.args)}
        signature["outputs"] = _unnamed("output", body.yielded)
    sides = {}
    for side, values in (("inputs", body.args), ("outputs", body.yielded)):
        ports = signature.get(side) if isinstance(signature, dict) else None
        if not isinstance(ports, tuple) or not all(map(_is_port, ports)):
            raise ModelError("invalid-ir", f"kiln.signature does not describe the {side}")
        sides[side] = _retyped(side, ports, values) if from_types else ports
    return sides


def _unnamed(stem: str, values: Sequence[Value]) -> tuple[Port, ...]:
    port = {"kind": "tensor", "dtype": DType.f32.code, "dims": ()}
    return tuple({"name": f"{stem}_{i}", **port} for i in range(len(values)))


def _is_port(port: Any) -> bool:
    if not isinstance(port, dict):
        return False
    kind, code = port.get("kind"), port.get("dtype")
    if not (isinstance(port.get("name"), str) and isinstance(kind, str) and type(code) is int):
        return False
    dims = port.get("dims", None if kind == "tensor" else ())
    return (
        kind in ("tensor", *_PART_RANKS)
        and DType.from_code(code) is not None
        and isinstance(dims, tuple)
        and all(isinstance(dim, str) or (type(dim) is int and 0 <= dim < 2**63) for dim in dims)
    )


def _retyped(side: str, ports: Sequence[Port], values: Sequence[Value]) -> tuple[Port, ...]:
    types = [value.type for value in values if isinstance(value.type, TensorType)]
    expected = sum(len(part_types(port)) for port in ports)
    if not expected == len(types) == len(values):
        message = (
            f"the {side} in kiln.signature need {expected} tensors, but there are {len(types)}"
        )
        raise ModelError("invalid-ir", message)
    retyped = []
    for port in ports:
        count = len(part_types(port))
        parts, types = types[:count], types[count:]
        if port["kind"] == "tensor":
            dims = tuple(size if isinstance(size, int) else str(size) for size in parts[0].shape)
            port = {**port, "dtype": parts[0].dtype.code, "dims": dims}
        elif not _holds_container(port, parts, any_size=side == "inputs"):
            message = f"the types of {port['name']!r} are not those of a {port['kind']}"
            raise ModelError("invalid-ir", message)
        retyped.append(port)
    if side == "inputs":
        _check_symbols(retyped, values)
    return tuple(retyped)


def _holds_container(port: Port, parts: Sequence[TensorType], *, any_size: bool) -> bool:
    if [part.dtype for part in parts] != part_types(port):
        return False
    if [len(part.shape) for part in parts] != _PART_RANKS[port["kind"]]:
        return False
    lengths = [part.shape[0] for part in parts[-2:]]
    is_open = not any(isinstance(length, int) for length in lengths)
    return parts[-1].shape[1] == _SHAPE_COLUMNS and (is_open or not any_size)


def _check_symbols(ports: Sequence[Port], values: Sequence[Value]) -> None:
    """The runtime compares the named sizes of tensors, but not the lengths of a sequence's parts."""
    shapes = [value.type.shape for value in values if isinstance(value.type, TensorType)]
    sizes = [size for shape in shapes for size in shape]
    owners = [port for port in ports for _ in part_types(port)]
    for port, shape in zip(owners, shapes, strict=True):
        if port["kind"] != "tensor" and shape and sizes.count(shape[0]) > 1:
            message = f"the length {shape[0]} of {port['name']!r} is also another input's size"
            raise ModelError("invalid-ir", message)
