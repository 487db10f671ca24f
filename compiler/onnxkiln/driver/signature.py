"""Makes a dump's `kiln.signature` agree with its function.

The runtime checks inputs against the signature, and generated code trusts those checks. Someone
who edits a type in a dump should not have to edit the signature too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, Module, Shape, TensorType, Value
from onnxkiln.ir.verify import has_kind
from onnxkiln.linking.description import KINDS, PORT_FACTS, Port, part_types
from onnxkiln.prims import kiln
from onnxkiln.symbolic import Dim, Symbol, free_symbols


def signature_of_dump(module: Module) -> dict[str, tuple[Port, ...]]:
    """The function's types decide, except at the `loops` stage, where it has none."""
    from_types = module.attrs["kiln.stage"] != "loops"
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


def input_conditions(module: Module) -> tuple[str, ...]:
    """What a `tensor` module requires of its inputs' sizes, so that fitting ones can be chosen."""
    body = module.main.body
    types = [value.type for value in body.args if isinstance(value.type, TensorType)]
    known = {each for type in types for size in type.shape for each in free_symbols(size)}
    conditions = dict.fromkeys(op.attrs["condition"] for op in body.ops if op.name == kiln.CHECK)
    return tuple(str(each) for each in conditions if free_symbols(each) <= known)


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
        kind in KINDS
        and all(has_kind(port[name], PORT_FACTS[name]) for name in PORT_FACTS if name in port)
        and DType.from_code(code) is not None
        and isinstance(dims, tuple)
        and all(isinstance(dim, str) or (type(dim) is int and 0 <= dim < 2**63) for dim in dims)
    )


def _retyped(side: str, ports: Sequence[Port], values: Sequence[Value]) -> tuple[Port, ...]:
    types = [value.type for value in values if isinstance(value.type, TensorType)]
    expected = sum(len(part_types(port)) for port in ports)
    if not expected == len(types) == len(values):
        message = f"kiln.signature needs {expected} tensors as {side}, but there are {len(types)}"
        raise ModelError("invalid-ir", message)
    uses = Counter(size for type in types for size in type.shape if isinstance(size, Dim))
    retyped = []
    for port in ports:
        count = len(part_types(port))
        parts, types = types[:count], types[count:]
        stored = map(_is_stored_as, part_types(port), (part.dtype for part in parts))
        if port["kind"] == "tensor":
            code = port["dtype"] if all(stored) else parts[0].dtype.code
            if any(uses[size] > 1 for size in parts[0].shape if isinstance(size, Dim)):
                port = {key: port[key] for key in port if key != "is_checked_when_read"}
            is_named = side == "outputs" or port.get("is_checked_when_read")
            recorded = port["dims"] if is_named else ()
            port = {**port, "dtype": code, "dims": _dims(parts[0].shape, recorded)}
        elif not all(stored):
            message = f"the types of {port['name']!r} are not those of a {port['kind']}"
            raise ModelError("invalid-ir", message)
        retyped.append(port)
    return tuple(retyped)


def _is_stored_as(dtype: DType, storage: DType) -> bool:
    """Narrow types end up as integers of their width."""
    is_bits = storage.is_integer and not storage.is_narrow and storage.itemsize == dtype.itemsize
    return storage is dtype or (dtype.is_narrow and is_bits)


def _dims(shape: Shape, recorded: Sequence[int | str]) -> tuple[int | str, ...]:
    """`recorded` has the words for sizes that vary, if it is of this rank."""
    dims: list[int | str] = []
    for axis, size in enumerate(shape):
        if isinstance(size, int):
            dims.append(size)
        elif len(recorded) == len(shape) and isinstance(recorded[axis], str):
            dims.append(recorded[axis])
        else:
            dims.append(size.atom.name if isinstance(size.atom, Symbol) else str(size))
    return tuple(dims)
