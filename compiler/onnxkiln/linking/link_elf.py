"""Links for Linux.

The weights never pass through lld, which would hold them twice in memory and write them twice.
It lays out room for them, and they are streamed to the end of what it makes.
"""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from onnxkiln.basics.files import open_executable
from onnxkiln.linking import elf
from onnxkiln.linking.exports import aliases
from onnxkiln.linking.head_start import HeadStart
from onnxkiln.linking.parts import Parts, Weights
from onnxkiln.linking.toolchain import Tool, finish_zig, start_zig

_LIBRARY_FLAGS = (
    *("-shared", "--strip-all", "--build-id=none", "--eh-frame-hdr", "--as-needed"),
    *("-z", "now", "-z", "defs", "-z", "noexecstack"),
    "-Bsymbolic",  # or two models in one program would share their state
)
_STANDARD_INPUT = "/proc/self/fd/0"
_waiting: list[Tool] = []
# An object in the linker's cache has a digest of its sources in its path.
shared_linked_bytes = lru_cache(maxsize=256)(elf.most_linked_bytes)


def start_linker(folder: Path) -> None:
    """For the next link, as lld takes longer to start than to link a small model.

    Not for a process that may fork meanwhile: its child would hold the linker's input open.
    """
    if os.path.exists(_STANDARD_INPUT):
        _waiting.append(start_zig(["ld.lld", f"@{_STANDARD_INPUT}"], folder))


def link_library(parts: Parts, output: Path, weights: Weights) -> None:
    objects = [_model_object(parts), *parts.objects]
    linked_bytes = _most_linked_bytes(parts, objects)
    _link_around_weights(parts, output, objects, linked_bytes + -linked_bytes % elf.PAGE)
    elf.fill_weights(output, weights)


def fits(parts: Parts, room: int) -> bool:
    return _most_linked_bytes(parts, [_model_object(parts), *parts.objects]) <= room


def link_with_head_start(parts: Parts, output: Path, head_start: HeadStart) -> None:
    _link_around_weights(parts, output, [_model_object(parts), *parts.objects], head_start.room)
    head_start.complete(output)


def _link_around_weights(parts: Parts, output: Path, objects: list[Path], start: int) -> None:
    # The weights come last, in a segment of their own. One huge page lies between their place
    # in the file and their address, and leaves room for the runtime's zeroed data.
    address = start + elf.HUGE_PAGE
    section = f"{elf.WEIGHTS_SECTION} {address:#x} : {{ *({elf.WEIGHTS_SECTION}) }}"
    script = parts.folder / "layout.ld"
    script.write_text(f"SECTIONS {{ {section} }} INSERT AFTER .bss;")
    _link(parts, output, *objects, "--script", script, *_LIBRARY_FLAGS, *parts.libraries)


def link_object(parts: Parts, output: Path, weights: Weights) -> None:
    """One object with the runtime in it, which needs only libc, libm and pthreads."""
    _link(parts, output, _model_object(parts), *parts.objects, "--relocatable")
    if tag := parts.description.tag:
        elf.add_symbol_suffix(output, f"_{tag}")
    elf.fill_weights(output, weights)


def _most_linked_bytes(parts: Parts, objects: list[Path]) -> int:
    own = [each for each in objects if each.parent == parts.folder]
    shared = (each for each in objects if each.parent != parts.folder)
    padding = elf.SEGMENT_ALIGNMENT[parts.description.target.arch]
    return sum(map(elf.most_linked_bytes, own)) + sum(map(shared_linked_bytes, shared)) + padding


def _model_object(parts: Parts) -> Path:
    path, model = parts.folder / "model.o", parts.description
    elf.write_model_object(path, model.target.arch, model.encode(), model.weight_bytes)
    return path


def _quoted(word: str | Path) -> bytes:
    return b'"' + os.fsencode(word).replace(b"\\", b"\\\\").replace(b'"', b'\\"') + b'"'


def _link(parts: Parts, output: Path, *arguments: str | Path) -> None:
    tagged = [f'--defsym="{new}"={old}' for new, old in aliases(parts.description).items()]
    words = [*arguments, *tagged, "--threads=1", "-o", "-"]
    linked = _link_in_waiting(_waiting.pop(), words) if _waiting else None
    if linked is None:
        linked = finish_zig(start_zig(["ld.lld", *words], parts.folder)).stdout
    with output.open("wb") if "--relocatable" in words else open_executable(output) as file:
        file.write(linked)


def _link_in_waiting(linker: Tool, words: list[str | Path]) -> bytes | None:
    """None if it fails, as a sandbox may not let it read its arguments so.

    lld writes nothing unless it has succeeded, and then takes a third as long again to end.
    """
    assert linker.stdin and linker.stdout
    with suppress(BrokenPipeError), linker.stdin:
        linker.stdin.write(b" ".join(map(_quoted, words)))
    linked = elf.read_linked(linker.stdout)
    threading.Thread(target=linker.__exit__, args=[None] * 3, daemon=True).start()
    return linked
