"""Verifies `kiln.signature`, from which the runtime checks inputs and types outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxkiln.ir import DType, Module, TensorType, Value
from onnxkiln.ir.verify import check_attributes, require
from onnxkiln.symbolic import Dim, Size, Symbol

_PORT = {"name": str, "kind": str, "dtype": int, "dims": tuple[int | str, ...] | None}
_PORTS = dict.fromkeys(("inputs", "outputs"), tuple[dict, ...])
# The elements of a sequence lie in one tensor, and their ranks and sizes in rows of another.
_SEQUENCE = [(None, 1), (DType.i64, 2)]
_PARTS: dict[str, list[tuple[DType | None, int]]] = {
    "sequence": _SEQUENCE,
    "optional": [(DType.bool, 0), *_SEQUENCE],
    "optional_sequence": [(DType.bool, 0), *_SEQUENCE],
}


def check_ports(module: Module) -> None:
    """That the signature is well formed."""
    check_attributes(module.attrs, {"kiln.signature": dict}, others=True)
    signature = module.attrs["kiln.signature"]
    check_attributes(signature, _PORTS)
    for port in (*signature["inputs"], *signature["outputs"]):
        check_attributes(port, _PORT)
        valid = port["kind"] in _PARTS or (port["kind"] == "tensor" and "dims" in port)
        sizes = all(isinstance(n, str) or 0 <= n < 2**63 for n in port.get("dims", ()))
        valid &= sizes and DType.from_code(port["dtype"]) is not None
        require(valid, f"kiln.signature gives {port['name']!r} an invalid kind, dtype or dims")


def check_signature(module: Module) -> None:
    """That it describes the main function. Text without one gets one, of tensors."""
    body = module.main.body
    sides = {"inputs": body.args, "outputs": body.yielded}
    if "kiln.signature" not in module.attrs:
        module.attrs["kiln.signature"] = {
            side: tuple(_port(f"{side[:-1]}_{i}", type) for i, type in enumerate(_types(values)))
            for side, values in sides.items()
        }
    check_ports(module)
    for side, values in sides.items():
        types = _types(values)
        for port in module.attrs["kiln.signature"][side]:
            parts = _PARTS.get(port["kind"]) or [(None, len(port["dims"]))]
            own, types = types[: len(parts)], types[len(parts) :]
            fits = len(own) == len(parts) and all(
                len(type.shape) == rank
                and _stores(type.dtype, dtype or DType.from_code(port["dtype"]))
                for type, (dtype, rank) in zip(own, parts, strict=True)
            )
            if fits and side == "inputs" and port["kind"] == "tensor":
                fits = port["dims"] == tuple(map(_port_size, own[0].shape))
            found = ", ".join(map(str, own)) or "nothing"
            require(fits, f"kiln.signature describes {port['name']!r} otherwise than as {found}")
        require(not types, f"kiln.signature lists too few {side}")


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [value.type for value in values if isinstance(value.type, TensorType)]


def _port(name: str, type: TensorType) -> dict[str, Any]:
    dims = tuple(map(_port_size, type.shape))
    return {"name": name, "kind": "tensor", "dtype": type.dtype.code, "dims": dims}


def _port_size(size: Size) -> int | str:
    if not isinstance(size, Dim):
        return size
    return size.atom.name if isinstance(size.atom, Symbol) else str(size)


def _stores(dtype: DType, declared: DType | None) -> bool:
    """A narrow type may have become an integer of its width."""
    assert declared
    widened = declared.is_narrow and dtype.is_integer and dtype.itemsize == declared.itemsize
    return dtype is declared or widened
