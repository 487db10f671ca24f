"""Denies this process and its children the system calls that no compile needs: see seccomp(2)."""

from __future__ import annotations

import ctypes
import errno
import platform
import struct

# For each architecture: its column below, and what the kernel's audit code calls it.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_DENIED: dict[str, tuple[int | None, int | None]] = {
    # The network
    "socket": (41, 198),
    "io_uring_setup": (425, 425),
    # Other processes
    "kill": (62, 129),
    "tkill": (200, 130),
    "rt_sigqueueinfo": (129, 138),
    "pidfd_send_signal": (424, 424),
    "pidfd_getfd": (438, 438),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    # Leaving the process group, by which a compile is stopped
    "setpgid": (109, 154),
    "setsid": (112, 157),
    # Changes to files that Landlock does not cover
    "chmod": (90, None),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "truncate": (76, 45),
    # The kernel's wider surface
    "mount": (165, 40),
    "unshare": (272, 97),
    "setns": (308, 268),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_CALL_NUMBER, _ARCHITECTURE = 0, 4  # offsets in struct seccomp_data
_X32_CALLS = 0x40000000
_ALLOW, _DENY = 0x7FFF0000, 0x00050000 | errno.EPERM
_PR_SET_SECCOMP, _MODE_FILTER = 22, 2


def restrict_calls() -> bool:
    """Returns False if the kernel has no seccomp."""
    if platform.machine() not in _ARCHITECTURES:
        return False
    column, architecture = _ARCHITECTURES[platform.machine()]
    deny = _instruction(_RETURN, _DENY)
    program = [
        _instruction(_LOAD, _ARCHITECTURE),
        _instruction(_IF_EQUAL, architecture, skip_if_true=1),
        deny,
        _instruction(_LOAD, _CALL_NUMBER),
        _instruction(_IF_AT_LEAST, _X32_CALLS, skip_if_false=1),
        deny,
    ]
    for numbers in _DENIED.values():
        if (number := numbers[column]) is not None:
            program += [_instruction(_IF_EQUAL, number, skip_if_false=1), deny]
    program.append(_instruction(_RETURN, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return bool(ctypes.CDLL(None).prctl(_PR_SET_SECCOMP, ctypes.c_ulong(_MODE_FILTER), header) == 0)


def _instruction(code: int, value: int, *, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)
