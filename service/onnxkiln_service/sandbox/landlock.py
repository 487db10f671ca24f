"""Limits which files this process and its children can reach: see landlock(7)."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Iterable
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_ASK_VERSION, _PATH_BENEATH = 1, 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = (1 << n for n in range(6))
_MAKE_DIR, _MAKE_FILE, _REFER, _TRUNCATE = 1 << 7, 1 << 8, 1 << 13, 1 << 14
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_WRITE = _READ | _OF_FILES | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_FILE | _REFER

_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}  # how many there are; 16 from then on
_TCP, _SOCKETS_AND_SIGNALS = 0b11, 0b11  # from versions 4 and 6

_libc = ctypes.CDLL(None, use_errno=True)


def landlock_version() -> int:
    """0 if the kernel has no Landlock."""
    try:
        return _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


class Ruleset:
    """Forbids all that it is not told to allow. It needs a kernel with Landlock."""

    def __init__(self, version: int) -> None:
        self._known = (1 << _RIGHTS_BY_VERSION.get(version, 16)) - 1
        beyond_files = _TCP * (version >= 4), _SOCKETS_AND_SIGNALS * (version >= 6)
        denied = struct.pack("QQQ", self._known, *beyond_files)
        self._descriptor = _call(_CREATE_RULESET, denied, len(denied), 0)

    def allow(self, paths: Iterable[Path], *, writing: bool = False) -> None:
        rights = (_WRITE if writing else _READ) & self._known
        for path in filter(os.path.exists, paths):
            descriptor = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", rights if path.is_dir() else rights & _OF_FILES, descriptor)
            _call(_ADD_RULE, self._descriptor, _PATH_BENEATH, rule, 0)
            os.close(descriptor)

    def enforce(self) -> None:
        _call(_RESTRICT_SELF, self._descriptor, 0)
        os.close(self._descriptor)


def _call(*arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = _libc.syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
