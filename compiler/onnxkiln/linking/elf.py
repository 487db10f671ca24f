"""The little of ELF that we write ourselves: 64-bit, little-endian, relocatable."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_MACHINES = {"x86_64": 62, "aarch64": 183}
_PROGBITS, _SYMTAB, _STRTAB = 1, 2, 3
_ALLOC, _X86_64_LARGE = 0x2, 0x10000000
_GLOBAL, _WEAK, _OBJECT, _HIDDEN = 0x10, 0x20, 0x1, 2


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


def write_data_object(
    path: Path, arch: str, symbol: str, chunks: Iterable[bytes | memoryview], *, large: bool = False
) -> None:
    """Streams an object whose one hidden symbol names the bytes of `chunks`, aligned to 64.

    `large` data is kept away from the code, whose relative addresses reach only 2 GiB.
    """
    section = ".lrodata" if large else ".rodata"
    names = [b"", section.encode(), b".symtab", b".strtab", b".note.GNU-stack", symbol.encode()]
    at = [sum(len(name) + 1 for name in names[:i]) for i in range(len(names))]
    strings = b"\0".join(names) + b"\0"
    flags = _ALLOC | (_X86_64_LARGE if large and arch == "x86_64" else 0)
    with open(path, "wb") as file:
        file.seek(_HEADER.size)
        size = sum(file.write(chunk) for chunk in chunks)
        symbols_at = _HEADER.size + size + file.write(bytes(-size % 8))
        symbols = bytes(_SYMBOL.size) + _SYMBOL.pack(at[5], _GLOBAL | _OBJECT, _HIDDEN, 1, 0, size)
        strings_at = symbols_at + file.write(symbols)
        table_at = strings_at + file.write(strings + bytes(-len(strings) % 8))
        sections = [
            _Section(alignment=0),
            _Section(at[1], _PROGBITS, flags, 0, _HEADER.size, size, alignment=64),
            _Section(at[2], _SYMTAB, 0, 0, symbols_at, len(symbols), 3, 1, 8, _SYMBOL.size),
            _Section(at[3], _STRTAB, 0, 0, strings_at, len(strings)),
            _Section(at[4], _PROGBITS, 0, 0, table_at),  # says that the stack need not execute
        ]
        file.writelines(_SECTION.pack(*section) for section in sections)
        file.seek(0)
        identity = (b"\x7fELF\x02\x01\x01", 1, _MACHINES[arch], 1)
        sizes = (_HEADER.size, 0, 0, _SECTION.size, len(sections), 3)
        file.write(_HEADER.pack(*identity, 0, 0, table_at, 0, *sizes))


def set_apart(path: Path, suffix: str) -> None:
    """Lets an object link beside others of its kind, in place.

    Its hidden symbols get the suffix. Its public ones that lack it become weak.
    """
    with open(path, "r+b") as file:

        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(size)

        header = _HEADER.unpack(read(0, _HEADER.size))
        table_at, count = header[6], header[12]
        table = read(table_at, count * _SECTION.size)
        sections = [_Section(*fields) for fields in _SECTION.iter_unpack(table)]
        (symbols,) = (section for section in sections if section.type == _SYMTAB)
        names = sections[symbols.link]
        strings = bytearray(read(names.offset, names.size))

        changed = bytearray()
        for symbol in _SYMBOL.iter_unpack(read(symbols.offset, symbols.size)):
            name_at, info, visibility, section, *place = symbol
            name = strings[name_at : strings.index(0, name_at)]
            if section and info & 0xF0 == _GLOBAL:
                if visibility & 3 == _HIDDEN:
                    name_at = len(strings)
                    strings += name + b"." + suffix.encode() + b"\0"
                elif not name.endswith(suffix.encode()):
                    info = _WEAK | info & 0xF
            changed += _SYMBOL.pack(name_at, info, visibility, section, *place)
        file.seek(symbols.offset)
        file.write(changed)
        grown = names._replace(offset=file.seek(0, 2), size=file.write(strings))
        file.seek(table_at + symbols.link * _SECTION.size)
        file.write(_SECTION.pack(*grown))
