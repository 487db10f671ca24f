"""Takes from this process, for good, all that a compile does not need."""

from __future__ import annotations

import ctypes
import os
import resource
import struct
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import onnxkiln
from onnxkiln_service.sandbox import landlock
from onnxkiln_service.sandbox.seccomp import has_seccomp, prepare_filter, restrict_calls

_SYSTEM = (
    *("/usr/lib", "/usr/lib64", "/usr/local/lib", "/lib", "/lib64", "/etc/ld.so.cache"),
    *("/dev/urandom", "/proc/cpuinfo", "/proc/meminfo", "/proc/self", "/sys/devices/system/cpu"),
    "/sys/fs/cgroup",  # for the CPU quota
)
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITIES_V3, _CAP_DAC_OVERRIDE = 0x20080522, 1 << 1
MECHANISMS = ["rlimits", "landlock", "seccomp"]


def missing_mechanisms() -> list[str]:
    """Asks the kernel, and changes nothing."""
    offered = {"Landlock": landlock.landlock_version() > 0, "seccomp": has_seccomp()}
    return [name for name, is_offered in offered.items() if not is_offered]


def prepare_to_confine() -> None:
    """For a process that has time now, and will not fork before it is confined."""
    _program_rules()
    prepare_filter()


def confine(
    readable: Sequence[Path], writable: Path, *, memory_bytes: int, file_bytes: int
) -> list[str]:
    """Returns the names of the mechanisms that are now in force."""
    # Not RLIMIT_AS, which would count the weights that are only mapped.
    _lower(resource.RLIMIT_DATA, memory_bytes)
    _lower(resource.RLIMIT_FSIZE, file_bytes)
    _lower(resource.RLIMIT_CORE, 0)
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    # Root could raise the limits again. It keeps only the means to read another user's Python.
    kept = _CAP_DAC_OVERRIDE if os.geteuid() == 0 else 0
    libc.capset(struct.pack("Ii", _CAPABILITIES_V3, 0), struct.pack("6I", kept, kept, 0, 0, 0, 0))
    if rules := _program_rules():
        rules.allow(readable)
        rules.allow([writable, Path(os.devnull)], writing=True)
        rules.enforce()
    active = {"rlimits": True, "landlock": rules is not None, "seccomp": restrict_calls()}
    return [name for name, is_active in active.items() if is_active]


def program_files() -> list[Path]:
    """What every compile may read: the system's libraries, Python's, and our own code."""
    ours = [Path(onnxkiln.__file__).parent, Path(__file__).parents[1]]
    # Unless Python ran with -P, as a compile does, the first is only where the command was given.
    imports = sys.path if sys.flags.safe_path else sys.path[1:]
    return [*map(Path, (*_SYSTEM, *imports)), Path(sys.base_prefix, "lib"), *ours]


@cache
def _program_rules() -> landlock.Ruleset | None:
    if not (version := landlock.landlock_version()):
        return None
    rules = landlock.Ruleset(version)
    rules.allow(program_files())
    return rules


def _lower(kind: int, limit: int) -> None:
    _, hard = resource.getrlimit(kind)
    limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
    resource.setrlimit(kind, (limit, limit))
