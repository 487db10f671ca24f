"""Makes the signatures in a dump agree with their functions.

The runtime checks inputs against a signature, and generated code trusts those checks. Someone who
edits a type in a dump should not have to edit the signature too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, Function, Port, Shape, Signature, TensorType, Value
from onnxkiln.prims import kiln
from onnxkiln.symbolic import Dim, Symbol, free_symbols


def signature_in_dump(entry: Function, stage: str) -> Signature:
    """The function's types decide, except at the `loops` stage, where it has none."""
    body, signature = entry.body, entry.signature
    if signature is None and stage == "loops":
        raise ModelError("invalid-ir", "kiln.signature does not describe the inputs")
    if signature is None:
        signature = Signature(_unnamed("input", body.args), _unnamed("output", body.yielded))
    for side, ports in (("inputs", signature.inputs), ("outputs", signature.outputs)):
        if not all(map(_is_complete, ports)):
            raise ModelError("invalid-ir", f"kiln.signature does not describe the {side}")
    if stage == "loops":
        return signature
    return replace(
        signature,
        inputs=_retyped("inputs", signature.inputs, body.args),
        outputs=_retyped("outputs", signature.outputs, body.yielded),
    )


def with_input_conditions(entry: Function) -> Signature:
    """Adds what a `tensor` entry requires of its inputs' sizes."""
    assert entry.signature is not None
    body = entry.body
    types = [value.type for value in body.args if isinstance(value.type, TensorType)]
    known = {each for type in types for size in type.shape for each in free_symbols(size)}
    checked = dict.fromkeys(op.attrs["condition"] for op in body.ops if op.name == kiln.CHECK)
    conditions = tuple(str(each) for each in checked if free_symbols(each) <= known)
    return replace(entry.signature, conditions=conditions)


def _unnamed(stem: str, values: Sequence[Value]) -> tuple[Port, ...]:
    return tuple(Port(f"{stem}_{i}", DType.f32, ()) for i in range(len(values)))


def _is_complete(port: Port) -> bool:
    return port.dtype is not None and (port.kind != "tensor" or port.dims is not None)


def _retyped(side: str, ports: Sequence[Port], values: Sequence[Value]) -> tuple[Port, ...]:
    types = [value.type for value in values if isinstance(value.type, TensorType)]
    expected = sum(len(port.part_types) for port in ports)
    if not expected == len(types) == len(values):
        message = f"kiln.signature needs {expected} tensors as {side}, but there are {len(types)}"
        raise ModelError("invalid-ir", message)
    uses = Counter(size for type in types for size in type.shape if isinstance(size, Dim))
    remaining, retyped = iter(types), []
    for port in ports:
        parts = list(islice(remaining, len(port.part_types)))
        is_stored = all(map(_is_stored_as, port.part_types, (part.dtype for part in parts)))
        if port.kind == "tensor":
            (type,) = parts
            if any(uses[size] > 1 for size in type.shape if isinstance(size, Dim)):
                port = replace(port, is_checked_when_read=False)
            is_named = side == "outputs" or port.is_checked_when_read
            dims = _dims(type.shape, (port.dims or ()) if is_named else ())
            port = replace(port, dtype=port.dtype if is_stored else type.dtype, dims=dims)
        elif not is_stored:
            message = f"the types of {port.name!r} are not those of a {port.kind}"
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
