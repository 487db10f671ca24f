"""What the `target` option names: the CPUs that a library has code for."""

from __future__ import annotations

import platform
from dataclasses import dataclass
from pathlib import Path

from onnxkiln.target.cpus import AVX2, AVX2_VNNI, AVX512, AVX512_VNNI, CPUS, NEON, NEON_DOT, Cpu
from onnxkiln.target.tuning import Tuning


@dataclass(frozen=True)
class Target:
    name: str  # identifies it fully: `resolve_target(target.name) == target`
    cpus: tuple[Cpu, ...]  # a library needs the first, and uses the last that the machine has

    @property
    def arch(self) -> str:
        return self.cpus[0].arch

    @property
    def triple(self) -> str:
        return f"{self.arch}-unknown-linux-gnu"

    @property
    def vector_bytes(self) -> int:
        return self.cpus[-1].vector_bytes

    @property
    def tuning(self) -> Tuning:
        """For what is chosen once for all the CPUs: layouts, fusion and the number of tasks."""
        return self.cpus[-1].tuning


_TARGETS = {
    "x86-64": Target("x86-64", (AVX2, AVX2_VNNI, AVX512, AVX512_VNNI)),
    **{name: Target(name, (cpu,)) for name, cpu in CPUS.items()},
    "aarch64": Target("aarch64", (NEON, NEON_DOT)),
}
# The names with a `+` are what `host` may come to.
LEVELS = {name: target for name, target in _TARGETS.items() if "+" not in name}
TARGET_NAMES = (*LEVELS, "host")


def resolve_target(name: str | None) -> Target:
    """The target called `name`; with None, that of this machine's architecture."""
    if name is None:
        return _TARGETS["aarch64" if platform.machine() in ("aarch64", "arm64") else "x86-64"]
    if name == "host":
        return _host()
    if name not in _TARGETS:
        raise ValueError(f"unknown target {name!r}; choose one of {', '.join(TARGET_NAMES)}")
    return _TARGETS[name]


def _host() -> Target:
    default = resolve_target(None)
    try:
        flags = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return default
    usable = [cpu for cpu in CPUS.values() if cpu.arch == default.arch and cpu.flags <= flags]
    return _TARGETS[usable[-1].name]
