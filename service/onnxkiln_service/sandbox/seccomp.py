"""Lets this process and its children make only the system calls of a compile: see seccomp(2)."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import platform
import struct
import termios
from functools import cache

from onnxkiln_service.sandbox.system_calls import ALLOWED

# For each architecture: its column in ALLOWED, and what the kernel's audit code calls it.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_LOAD, _AND, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
_CALL_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in struct seccomp_data
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_NEW_NAMESPACES = 0x7E020000  # clone's CLONE_NEW* flags
_PR_SET_SECCOMP, _MODE_FILTER = 22, 2

_F_DUPFD_CLOEXEC, _F_ADD_SEALS = 1030, 1033  # which a Python built for old kernels does not name
# fcntl and ioctl can also have the kernel send signals, to any process.
_FCNTL_COMMANDS = (
    *(fcntl.F_DUPFD, _F_DUPFD_CLOEXEC, fcntl.F_GETFD, fcntl.F_SETFD),
    *(fcntl.F_GETFL, fcntl.F_SETFL, _F_ADD_SEALS),
)
# Before Linux 6.2, Landlock lets a file that may only be read be truncated as it is opened.
_OPEN_MODES = (
    *(os.O_RDONLY, os.O_WRONLY, os.O_RDWR),
    *(os.O_WRONLY | os.O_TRUNC, os.O_RDWR | os.O_TRUNC),
)
_IOCTL_REQUESTS = (termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO, termios.TCGETS)


def has_seccomp() -> bool:
    """A kernel that takes filters finds fault with the address of this one."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(_PR_SET_SECCOMP, ctypes.c_ulong(_MODE_FILTER), None)
    return ctypes.get_errno() == errno.EFAULT and platform.machine() in _ARCHITECTURES


def restrict_calls() -> bool:
    """Returns False if the kernel has no seccomp."""
    if platform.machine() not in _ARCHITECTURES:
        return False
    program = _filter(os.getpid())
    code = ctypes.create_string_buffer(b"".join(program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return bool(ctypes.CDLL(None).prctl(_PR_SET_SECCOMP, ctypes.c_ulong(_MODE_FILTER), header) == 0)


def prepare_filter() -> None:
    """For a process that has time now, and will restrict its calls later."""
    if platform.machine() in _ARCHITECTURES:
        _filter(os.getpid())


@cache
def _filter(pid: int) -> list[bytes]:
    column, architecture = _ARCHITECTURES[platform.machine()]
    allow, forbid = _instruction(_RETURN, _ALLOW), _instruction(_RETURN, _FAIL_WITH | errno.EPERM)
    # The C library falls back on an older call only if a new one seems not to exist.
    unknown = _instruction(_RETURN, _FAIL_WITH | errno.ENOSYS)

    def only(argument: int, *values: int, mask: int = 0xFFFFFFFF) -> list[bytes]:
        tests = [_instruction(_IF_EQUAL, each, skip_if_false=1) for each in values]
        verdicts = (step for test in tests for step in (test, allow))
        return [_load(argument), _instruction(_AND, mask), *verdicts, forbid]

    conditions = {
        "open": only(1, *_OPEN_MODES, mask=os.O_ACCMODE | os.O_TRUNC),
        "openat": only(2, *_OPEN_MODES, mask=os.O_ACCMODE | os.O_TRUNC),
        "clone": [
            _load(0),
            _instruction(_IF_ANY_BIT, _NEW_NAMESPACES, skip_if_false=1),
            forbid,
            allow,
        ],
        "tgkill": only(0, pid),  # which is how `abort` ends a process
        "prlimit64": only(0, 0),  # 0 is the caller
        "sched_setaffinity": only(0, 0),
        "fcntl": only(1, *_FCNTL_COMMANDS),
        "ioctl": only(1, *_IOCTL_REQUESTS),
    }
    program = [
        _instruction(_LOAD, _ARCHITECTURE),
        _instruction(_IF_EQUAL, architecture, skip_if_true=1),
        unknown,
        _instruction(_LOAD, _CALL_NUMBER),
    ]
    for name, numbers in ALLOWED.items():
        if (number := numbers[column]) is not None:
            verdict = conditions.get(name, [allow])
            program += [_instruction(_IF_EQUAL, number, skip_if_false=len(verdict)), *verdict]
    program.append(unknown)
    return program


def _load(argument: int) -> bytes:
    """Its low half, which is all that these calls read."""
    return _instruction(_LOAD, _ARGUMENTS + 8 * argument)


def _instruction(code: int, value: int, *, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)
