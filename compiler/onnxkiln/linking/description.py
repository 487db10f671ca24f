"""What a library knows about its model: the `kiln_model` of runtime/c/model.h, and its JSON."""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

from onnxkiln.basics.records import record
from onnxkiln.basics.version import VERSION
from onnxkiln.ir import DType, Port, Signature
from onnxkiln.target import Target

FORMAT = 1  # raise it when a loader of an earlier version could not run the library
HEADER = struct.Struct("<21q")  # `stored_description.py` finds it by its first and last words
_UNWRAPPED = 4
_KINDS = {"tensor": 0, "sequence": 1, "optional": 2, "optional_sequence": 3}
_SOURCE = {
    "sha256": None,
    "version": 0,
    "name": "",
    "producer": "",
    "producer_version": "",
    "domain": "",
    "description": "",
    "graph_description": "",
}


@record
class Description:
    signature: Signature
    target: Target
    tag: str | None = None
    strings: Sequence[str] = ()
    kernels: Sequence[str] = ()
    weight_bytes: int = 0
    source: Mapping[str, Any] = field(default_factory=dict)  # the module's `kiln.source`
    stored_info: Mapping[str, Any] | None = None  # what a library that is already linked says
    weights: Mapping[str, Any] | None = None  # what a file of them must fit, if they are separate
    entries: Mapping[str, Signature] = field(default_factory=dict)  # all, if they have names

    def info(self) -> dict[str, Any]:
        """The answer of omCompilationInfo."""
        if self.stored_info is not None:
            return dict(self.stored_info)
        entries = {name: _ports_info(each) for name, each in self.entries.items()}
        return {
            "compiler_version": f"onnxkiln {VERSION}",
            "format": FORMAT,
            "target": self.target.name,
            "platform": self.target.platform_option,
            "tag": self.tag,
            **_ports_info(self.signature),
            "kernels": list(self.kernels),
            "source": {name: self.source.get(name, none) for name, none in _SOURCE.items()},
            "metadata": dict(self.source.get("metadata", {})),
            "conditions": list(self.signature.conditions),
            "takes_joined_strings": True,
            **({"entries": entries} if entries else {}),
            **({"weights": self.weights} if self.weights else {}),
        }

    def encode(self) -> bytes:
        blob = _Blob()
        target, table = blob.text(self.target.name), _hash_table(self.strings)
        cpus = blob.words([blob.text(cpu.name) for cpu in self.target.cpus])
        strings = blob.words(
            [blob.text(text) * (-1 if "\0" in text else 1) for text in self.strings]
        )
        shared = [len(self.strings), strings, len(table), blob.words(table)]
        shared += [len(self.kernels), self.weight_bytes]
        entries = self.entries or {"": self.signature}
        names = blob.words([0] * (2 + 2 * len(entries)))
        info = blob.text(json.dumps(self.info()))
        listed: list[int] = []
        for name, signature in entries.items():
            header = [
                target,
                len(self.target.cpus),
                cpus,
                *blob.interface(signature),
                *shared,
                names,
            ]
            for ports in (signature.inputs, signature.outputs):
                header.append(blob.text(json.dumps([_onnx_mlir_port(port) for port in ports])))
            place = blob.words([*header, info]) if listed else 0
            HEADER.pack_into(blob.content, place, *header, info)
            listed += [blob.text(name), place]
        words = [blob.text(f"run_main_graph_{self.tag}" if self.tag else ""), len(entries), *listed]
        struct.pack_into(f"<{len(words)}q", blob.content, names, *words)
        return bytes(blob.content)


def _ports_info(signature: Signature) -> dict[str, Any]:
    sides = {"inputs": signature.inputs, "outputs": signature.outputs}
    return {side: [_port_info(port) for port in ports] for side, ports in sides.items()}


def _public_kind(port: Port) -> str:
    return "tensor" if port.has_open_rank else port.kind


class _Blob:
    """Each method appends something, and returns its offset."""

    def __init__(self) -> None:
        self.content = bytearray(HEADER.size)
        self.symbols: dict[str, int] = {}

    def text(self, text: str) -> int:
        offset = len(self.content)
        self.content += _bytes(text) + b"\0"
        return offset

    def words(self, words: Sequence[int]) -> int:
        self.content += bytes(-len(self.content) % 8)
        offset = len(self.content)
        self.content += struct.pack(f"<{len(words)}q", *words)
        return offset

    def interface(self, signature: Signature) -> list[int]:
        """The words of a header from `input_count` to `symbol_count`."""
        inputs, outputs, self.symbols = signature.inputs, signature.outputs, {}
        types = [dtype.code for port in outputs for dtype in port.part_types]
        words = [len(inputs), len(outputs), self.ports(inputs), self.ports(outputs)]
        words += [sum(len(port.part_types) for port in inputs), len(types), self.words(types)]
        return [*words, len(self.symbols)]

    def ports(self, ports: Sequence[Port]) -> int:
        words = []
        for port in ports:
            dims = port.dims
            sizes = self.words([word for dim in dims or () for word in self._dim(port, dim)])
            rank = -1 if dims is None else len(dims)
            kind = _KINDS[port.kind] | (_UNWRAPPED if port.has_open_rank else 0)
            words += [self.text(port.name), kind, port.element_type.code, rank, sizes]
        return self.words(words)

    def _dim(self, port: Port, dim: int | str) -> tuple[int, int, int]:
        if isinstance(dim, int):
            return dim, -1, 0
        if port.kind != "tensor":  # the elements of a sequence may differ
            return -1, -1, 0
        if port.is_checked_when_read:  # by generated code
            return -1, -1, 0
        return -1, self.symbols.setdefault(dim, len(self.symbols)), self.text(dim)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _hash_table(strings: Sequence[str]) -> list[int]:
    """With the hash and the probing of runtime/c/strings.c."""
    table = [-1] * (1 << (2 * len(strings)).bit_length())
    for number, text in enumerate(map(_bytes, strings)):
        if b"\0" in text:  # no input can equal it
            continue
        cell = 0xCBF29CE484222325
        for byte in text:
            cell = (cell ^ byte) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF
        cell ^= cell >> 32
        while table[cell % len(table)] >= 0:
            cell += 1
        table[cell % len(table)] = number
    return table


def _port_info(port: Port) -> dict[str, Any]:
    dtype = port.element_type
    return {
        "name": port.name,
        "kind": _public_kind(port),
        "code": dtype.code,
        "dtype": "string" if dtype is DType.string else dtype.numpy.name,
        "dims": None if port.dims is None else list(port.dims),
        **port.facts(),
    }


def _onnx_mlir_port(port: Port) -> dict[str, Any]:
    dtype = port.element_type
    spelling = f"ui{dtype.name[1:]}" if dtype.name.startswith("u") else dtype.name
    entry: dict[str, Any] = {"type": "i1" if dtype is DType.bool else spelling}
    if port.dims is not None:
        entry["dims"] = [dim if isinstance(dim, int) else -1 for dim in port.dims]
    entry["name"] = port.name
    return entry if _public_kind(port) == "tensor" else {**entry, "kind": port.kind}
