"""The CPUs that we generate code for. Every tile size derives from these numbers."""

from __future__ import annotations

import platform
from dataclasses import dataclass, replace
from pathlib import Path

KIB = 1024
CACHE_LINE = 64


@dataclass(frozen=True)
class Target:
    level: str
    arch: str
    vector_bytes: int
    registers: int
    has_fma: bool
    l2_bytes: int
    extensions: tuple[str, ...] = ()  # beyond the level, in LLVM's spelling

    @property
    def name(self) -> str:
        """Identifies the target fully: `resolve_target(target.name) == target`."""
        return "+".join((self.level, *self.extensions))

    @property
    def cpus(self) -> tuple[Target, ...]:
        return (self,)

    @property
    def triple(self) -> str:
        return f"{self.arch}-unknown-linux-gnu"

    @property
    def lanes(self) -> int:
        """How many 32-bit elements one vector holds."""
        return self.vector_bytes // 4


LEVELS = {
    target.level: target
    for target in (
        Target("x86-64-v2", "x86_64", 16, registers=16, has_fma=False, l2_bytes=256 * KIB),
        Target("x86-64-v3", "x86_64", 32, registers=16, has_fma=True, l2_bytes=512 * KIB),
        Target("x86-64-v4", "x86_64", 64, registers=32, has_fma=True, l2_bytes=1024 * KIB),
        Target("aarch64", "aarch64", 16, registers=32, has_fma=True, l2_bytes=512 * KIB),
    )
}
TARGET_NAMES = (*LEVELS, "host")

# Each level's integer dot product, as LLVM and as Linux name it.
_DOT_PRODUCTS = {
    "x86-64-v3": ("avxvnni", "avx_vnni"),
    "x86-64-v4": ("avx512vnni", "avx512_vnni"),
}
_V3_FLAGS = {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"}
_V4_FLAGS = _V3_FLAGS | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}


def resolve_target(name: str | None) -> Target:
    """The target called `name`; with None, the portable one for this machine's architecture."""
    if name is None:
        return LEVELS["aarch64" if _is_arm() else "x86-64-v3"]
    if name == "host":
        return _host()
    level, plus, extension = name.partition("+")
    if level not in LEVELS or (plus and extension not in _DOT_PRODUCTS.get(level, ())[:1]):
        raise ValueError(f"unknown target {name!r}; choose one of {', '.join(TARGET_NAMES)}")
    return replace(LEVELS[level], extensions=(extension,) if plus else ())


def _is_arm() -> bool:
    return platform.machine() in ("aarch64", "arm64")


def _host() -> Target:
    try:
        flags = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return resolve_target(None)
    if _is_arm():
        level = "aarch64"
    elif flags >= _V4_FLAGS:
        level = "x86-64-v4"
    else:
        level = "x86-64-v3" if flags >= _V3_FLAGS else "x86-64-v2"
    extension, flag = _DOT_PRODUCTS.get(level, ("", ""))
    return replace(LEVELS[level], extensions=(extension,) if flag in flags else ())
