"""What the options `target` and `platform` name: the CPUs and the system of a library."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from onnxkiln.basics.records import record
from onnxkiln.target.cpus import CPUS, MODERN_X86, NEON, NEON_DOT, Cpu
from onnxkiln.target.platforms import (
    LINUX,
    PLATFORMS,
    WEBASSEMBLY,
    Platform,
    host_arch,
    host_platform,
)
from onnxkiln.target.tuning import Tuning


@record
class Target:
    name: str  # identifies its CPUs: `resolve_target(target.name).cpus == target.cpus`
    cpus: tuple[Cpu, ...]  # a library needs the first, and uses the last that the machine has
    platform: Platform = LINUX

    @property
    def arch(self) -> str:
        return self.cpus[0].arch

    @property
    def triple(self) -> str:
        return f"{self.arch}-{self.platform.triple_end}"

    @property
    def platform_option(self) -> str | None:
        return None if self.platform is WEBASSEMBLY else self.platform.name

    @property
    def label(self) -> str:
        """For messages."""
        is_implied = self.platform in (LINUX, WEBASSEMBLY)
        return self.name if is_implied else f"{self.name} on {self.platform.name}"

    @property
    def is_native(self) -> bool:
        """Whether this machine's loader should take its libraries."""
        return (self.arch, self.platform) == (host_arch(), host_platform())

    @property
    def vector_bytes(self) -> int:
        return self.cpus[-1].vector_bytes

    @property
    def tuning(self) -> Tuning:
        """For what is chosen once for all the CPUs: layouts, fusion and the number of tasks."""
        return self.cpus[-1].tuning


_TARGETS = {
    "x86-64": Target("x86-64", MODERN_X86),
    **{name: Target(name, (cpu,)) for name, cpu in CPUS.items()},
    "aarch64": Target("aarch64", (NEON, NEON_DOT)),
    "wasm32": Target("wasm32", (CPUS["wasm32"],), WEBASSEMBLY),
}
_DEFAULTS = {"x86_64": _TARGETS["x86-64"], "aarch64": _TARGETS["aarch64"]}
# The names with a `+` are what `host` may come to.
LEVELS = {name: target for name, target in _TARGETS.items() if "+" not in name}
TARGET_NAMES = (*LEVELS, "host")
# One for each runtime that the linker's cache can hold, the slowest to build first.
PREPARED_TARGETS = (
    _TARGETS["wasm32"],
    *(replace(_DEFAULTS[arch], platform=on) for on in PLATFORMS.values() for arch in on.archs),
)


def resolve_target(name: str | None, platform: str | None = None) -> Target:
    """The target called `name`; with None, that of this machine's architecture.

    Raises ValueError for a name or a pair that we cannot serve.
    """
    if name is not None and name != "host" and name not in _TARGETS:
        raise ValueError(f"unknown target {name!r}; choose one of {', '.join(TARGET_NAMES)}")
    if platform is not None and platform not in PLATFORMS:
        raise ValueError(f"unknown platform {platform!r}; choose one of {', '.join(PLATFORMS)}")
    system = PLATFORMS[platform] if platform else LINUX
    if name is None:
        arch = host_arch() if host_arch() in system.archs else system.archs[0]
        return replace(_DEFAULTS[arch], platform=system)
    target = _host() if name == "host" else _TARGETS[name]
    if platform is None:
        return target
    if target.platform is WEBASSEMBLY:
        raise ValueError(f"wasm32 takes no platform, so leave {platform} out")
    if target.arch not in system.archs:
        raise ValueError(f"there is no {platform} library for {target.name}, only for x86-64")
    return replace(target, platform=system)


def _host() -> Target:
    if host_arch() not in _DEFAULTS:
        raise ValueError(f"there is no target for this machine's architecture, {host_arch()}")
    default = _DEFAULTS[host_arch()]
    try:
        flags = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return default
    usable = [cpu for cpu in CPUS.values() if cpu.arch == default.arch and cpu.flags <= flags]
    return _TARGETS[usable[-1].name]
