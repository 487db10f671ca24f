"""The little of ELF that we read and write ourselves: 64-bit and little-endian."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Container, Iterable
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

PAGE, HUGE_PAGE = 4 << 10, 2 << 20
# A linker pads its output by up to this much, to align the weights' segment.
SEGMENT_ALIGNMENT = {"x86_64": PAGE, "aarch64": 64 << 10}
# Linkers keep a section of this name away from code, whose relative addresses reach only 2 GiB.
WEIGHTS_SECTION = ".lrodata"

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_MACHINES = {"x86_64": 62, "aarch64": 183}
_RELOCATABLE = 1
_PROGBITS, _SYMTAB, _STRTAB, _RELA, _NOBITS = 1, 2, 3, 4, 8
_DYNSYM, _VERSYM = 11, 0x6FFFFFFF
_WRITE, _ALLOC, _EXECUTE, _X86_64_LARGE = 0x1, 0x2, 0x4, 0x10000000
_GLOBAL, _WEAK, _OBJECT, _HIDDEN = 0x10, 0x20, 0x1, 2
_ALIGNMENT = 64


class _Header(NamedTuple):
    identity: bytes = b"\x7fELF\x02\x01\x01"
    type: int = _RELOCATABLE
    machine: int = 0
    version: int = 1
    entry: int = 0
    segments_at: int = 0
    sections_at: int = 0
    flags: int = 0
    size: int = _HEADER.size
    segment_size: int = 0
    segment_count: int = 0
    section_size: int = _SECTION.size
    section_count: int = 0
    names_section: int = 0


class _Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int


class _Section(NamedTuple):
    name: int = 0
    type: int = 0
    flags: int = 0
    address: int = 0
    offset: int = 0
    size: int = 0
    link: int = 0
    info: int = 0
    alignment: int = 1
    entry_size: int = 0


class _File:
    """An ELF file being changed. What grows goes at its end, and `finish` writes the tables."""

    def __init__(self, file: BinaryIO, header: _Header, sections: list[_Section]) -> None:
        self.file, self.header, self.sections = file, header, sections

    @staticmethod
    def of(file: BinaryIO) -> _File:
        elf = _File(file, _Header(*_HEADER.unpack(file.read(_HEADER.size))), [])
        table = elf.read(elf.header.sections_at, elf.header.section_count * _SECTION.size)
        elf.sections = [_Section(*fields) for fields in _SECTION.iter_unpack(table)]
        return elf

    def read(self, offset: int, size: int) -> bytes:
        self.file.seek(offset)
        return self.file.read(size)

    def symbols(self, type: int) -> list[tuple[bytes, int]]:
        """The name and the section of each, in the table of that type."""
        (table,) = (section for section in self.sections if section.type == type)
        names = self.read(self.sections[table.link].offset, self.sections[table.link].size)
        entries = _SYMBOL.iter_unpack(self.read(table.offset, table.size))
        return [(names[at : names.index(0, at)], section) for at, _, _, section, *_ in entries]

    def write(self, offset: int, content: bytes | bytearray) -> None:
        self.file.seek(offset)
        self.file.write(content)

    def end(self) -> int:
        size = self.file.seek(0, 2)
        return max(size + -size % _ALIGNMENT, _HEADER.size)

    def append(self, section: _Section, content: bytes | bytearray) -> _Section:
        self.write(offset := self.end(), content)
        return section._replace(offset=offset, size=len(content))

    def finish(self) -> None:
        self.write(at := self.end(), b"".join(_SECTION.pack(*each) for each in self.sections))
        header = self.header._replace(sections_at=at, section_count=len(self.sections))
        self.write(0, _HEADER.pack(*header))


def write_model_object(path: Path, arch: str, description: bytes, weight_bytes: int) -> None:
    """Defines `kiln_model`, and `kiln_weights` as room that `fill_weights` fills after the link."""
    names = [".rodata", WEIGHTS_SECTION, ".note.GNU-stack", ".symtab", ".strtab"]
    strings = "\0".join(["", *names, "kiln_model", "kiln_weights", ""]).encode()

    def name(text: str) -> int:
        return strings.index(text.encode())

    symbols = bytes(_SYMBOL.size)
    symbols += _SYMBOL.pack(name("kiln_model"), _GLOBAL | _OBJECT, _HIDDEN, 1, 0, len(description))
    symbols += _SYMBOL.pack(name("kiln_weights"), _GLOBAL | _OBJECT, _HIDDEN, 2, 0, weight_bytes)
    large = _X86_64_LARGE if arch == "x86_64" else 0
    room = _Section(name(WEIGHTS_SECTION), _NOBITS, _ALLOC | large, alignment=_ALIGNMENT)
    table = _Section(name(".symtab"), _SYMTAB, link=5, info=1, alignment=8, entry_size=_SYMBOL.size)
    with open(path, "wb") as file:
        elf = _File(file, _Header(machine=_MACHINES[arch], names_section=5), [])
        elf.sections = [
            _Section(alignment=0),
            elf.append(_Section(name(".rodata"), _PROGBITS, _ALLOC, alignment=8), description),
            room._replace(size=max(weight_bytes, _ALIGNMENT)),  # a linker drops an empty one
            _Section(name(".note.GNU-stack"), _PROGBITS),  # says that the stack need not execute
            elf.append(table, symbols),
            elf.append(_Section(name(".strtab"), _STRTAB), strings),
        ]
        elf.finish()


def most_linked_bytes(path: Path) -> int:
    """More than an object adds to a library: all of it but the relocations of its code."""
    with open(path, "rb") as file:
        sections = _File.of(file).sections
    resolved = (s.size for s in sections if s.type == _RELA and sections[s.info].flags & _EXECUTE)
    return path.stat().st_size - sum(resolved)


def read_linked(stream: IO[bytes]) -> bytes | None:
    """A file that ends with its table of sections, as lld's do. None if the stream ends first."""
    if len(start := stream.read(_HEADER.size)) < _HEADER.size:
        return None
    header = _Header(*_HEADER.unpack(start))
    size = header.sections_at + header.section_count * _SECTION.size
    content = start + stream.read(size - len(start))
    return content if len(content) == size else None


def fill_weights(path: Path, chunks: Iterable[memoryview]) -> None:
    """Appends the weights to a linked library or object, and points their room at them."""
    with open(path, "r+b") as file:
        elf = _File.of(file)
        offset = elf.end()
        if elf.header.type != _RELOCATABLE:
            offset += (elf.sections[_room_in(elf)].address - offset) % HUGE_PAGE
        file.seek(offset)
        write_in_huge_pages(file, chunks)
        _point_room(elf, offset)


def put_before_weights(path: Path, library: bytes, offset: int) -> None:
    """The same for a file that has only the weights so far, from `offset` on."""
    assert len(library) <= offset
    with open(path, "r+b") as file:
        file.write(library)
        file.seek(0)
        _point_room(_File.of(file), offset)


def _room_in(elf: _File) -> int:
    (index,) = (
        index
        for index, section in enumerate(elf.sections)
        if section.type == _NOBITS and not section.flags & _WRITE
    )
    return index


def _point_room(elf: _File, offset: int) -> None:
    """At the weights, which end the file."""
    room = elf.sections[index := _room_in(elf)]
    if elf.file.seek(0, 2) > offset + room.size:
        raise ValueError("the weights are larger than their room")
    if elf.header.type != _RELOCATABLE:
        _point_segment(elf, room, offset)
    elf.file.truncate(offset + room.size)
    elf.sections[index] = room._replace(type=_PROGBITS, offset=offset)
    elf.finish()


def _point_segment(elf: _File, room: _Section, offset: int) -> None:
    table = elf.read(elf.header.segments_at, elf.header.segment_count * _SEGMENT.size)
    segments = [_Segment(*fields) for fields in _SEGMENT.iter_unpack(table)]
    (index,) = (i for i, segment in enumerate(segments) if segment.address == room.address)
    segment = segments[index]._replace(offset=offset, file_size=room.size)
    elf.write(elf.header.segments_at + index * _SEGMENT.size, _SEGMENT.pack(*segment))


def write_in_huge_pages(file: BinaryIO, chunks: Iterable[memoryview]) -> None:
    """Linux caches a file in pieces as large as the writes, and maps aligned ones as huge pages."""
    page = memoryview(mmap.mmap(-1, HUGE_PAGE))  # of which a small library touches little
    start = filled = file.tell() % HUGE_PAGE
    for chunk in chunks:
        while chunk:
            count = min(len(chunk), HUGE_PAGE - filled)
            page[filled : filled + count] = chunk[:count]
            chunk, filled = chunk[count:], filled + count
            if filled == HUGE_PAGE:
                file.write(page[start:])
                start = filled = 0
    file.write(page[start:filled])


def add_symbol_suffix(path: Path, suffix: str) -> None:
    """Lets an object link beside others of its kind.

    Its hidden symbols get the suffix. Its public ones that lack it become weak.
    """
    with open(path, "r+b") as file:
        elf = _File.of(file)
        (table,) = (section for section in elf.sections if section.type == _SYMTAB)
        names = elf.sections[table.link]
        strings, symbols = bytearray(elf.read(names.offset, names.size)), bytearray()
        for symbol in _SYMBOL.iter_unpack(elf.read(table.offset, table.size)):
            name_at, info, visibility, section, *place = symbol
            name = strings[name_at : strings.index(0, name_at)]
            if section and info & 0xF0 == _GLOBAL:
                if visibility & 3 == _HIDDEN:
                    name_at = len(strings)
                    strings += name + b"." + suffix.encode() + b"\0"
                elif not name.endswith(suffix.encode()):
                    info = _WEAK | info & 0xF
            symbols += _SYMBOL.pack(name_at, info, visibility, section, *place)
        elf.write(table.offset, symbols)
        elf.sections[table.link] = elf.append(names, strings)
        elf.finish()


def undefined_symbols(path: Path) -> set[bytes]:
    """Of an object."""
    with open(path, "rb") as file:
        symbols = _File.of(file).symbols(_SYMTAB)
    return {name for name, section in symbols if section == 0}


def keep_exports(path: Path, names: Container[bytes]) -> None:
    """Of a library that is only linked against, as its hash tables stay as they were."""
    with open(path, "r+b") as file:
        elf = _File.of(file)
        symbols = enumerate(elf.symbols(_DYNSYM))
        kept = [number for number, (name, _) in symbols if number == 0 or name in names]
        for position, section in enumerate(elf.sections):
            if section.type in (_DYNSYM, _VERSYM):
                size = section.entry_size
                entries = (elf.read(section.offset + number * size, size) for number in kept)
                elf.sections[position] = elf.append(section, b"".join(entries))
        elf.finish()
