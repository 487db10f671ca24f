"""Reads the description back from a library's file, without loading the library.

Every release, on every platform, embeds the record that `Description.encode` writes. Libraries
are stripped, so no symbol leads to it. But its header identifies it: the first word is the size
of the header, and the last is the offset of its JSON.
"""

from __future__ import annotations

import json
import mmap
import struct
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnxkiln.ir import DType, Port, Signature
from onnxkiln.linking.description import HEADER, Description
from onnxkiln.target import resolve_target

_FIRST_WORD = struct.pack("<q", HEADER.size)
_INFO_START = b'{"compiler_version": "onnxkiln '


def read_description(library: Path) -> Description | None:
    """None if the file holds no description that we can read."""
    if not library.stat().st_size:
        return None
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = -1
        # The record precedes the model's strings and weights, which may hold any bytes.
        while (start := data.find(_FIRST_WORD, start + 1)) >= 0:
            with suppress(struct.error, ValueError, KeyError):
                return _description(_info_of_record(data, start))
    return None


def signature_from_info(info: Mapping[str, Any]) -> Signature:
    """As the caller sees it. `info` is the answer of omCompilationInfo, in any release."""
    inputs, outputs = (tuple(map(_port, info[side])) for side in ("inputs", "outputs"))
    return Signature(inputs, outputs, tuple(info.get("conditions", ())))


def _info_of_record(data: mmap.mmap, start: int) -> dict[str, Any]:
    text = start + HEADER.unpack_from(data, start)[-1]
    if text <= start or data[text : text + len(_INFO_START)] != _INFO_START:
        raise ValueError("these bytes only begin as the record does")
    info: dict[str, Any] = json.loads(data[text : data.find(b"\0", text)])
    return info


def _description(info: dict[str, Any]) -> Description:
    """Release 0.1.0 recorded no platform, as it had only Linux, and no source."""
    target = resolve_target(info["target"], info.get("platform"))
    signature, source = signature_from_info(info), info.get("source", {})
    entries = {name: signature_from_info(each) for name, each in info.get("entries", {}).items()}
    return Description(
        signature,
        target,
        info["tag"],
        source=source,
        stored_info=info,
        entries=entries,
        weights=info.get("weights"),
    )


def _port(info: Mapping[str, Any]) -> Port:
    return Port(
        info["name"],
        DType.from_code(info["code"]),
        None if info["dims"] is None else tuple(info["dims"]),
        info["kind"],
        labels=tuple(info.get("labels", ())),
        is_map=info.get("is_map", False),
        example=tuple(info.get("example", ())),
    )
