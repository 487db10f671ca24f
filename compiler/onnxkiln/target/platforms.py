"""What the `platform` option names: the systems that a library can be made for."""

from __future__ import annotations

import platform
import sysconfig

from onnxkiln.basics.records import record


@record
class Platform:
    name: str
    triple_end: str  # what follows the architecture
    archs: tuple[str, ...]
    format: str  # of its libraries
    extension: str
    largest_library: int | None  # in bytes, as its loader or its code's addresses allow
    testing: str  # how we know that its libraries work
    is_run_in_tests: bool = True


_BOTH = ("x86_64", "aarch64")
LINUX = Platform("linux", "unknown-linux-gnu", _BOTH, "elf", ".so", None, "Run on Linux.")
MUSL = Platform(
    "linux-musl", "unknown-linux-musl", _BOTH, "elf", ".so", None, "Run under musl's loader."
)
# Windows loads no image of more than 0x77000000 bytes.
WINDOWS = Platform(
    "windows", "w64-windows-gnu", ("x86_64",), "pe", ".dll", 0x77000000, "Run under Wine."
)
MACOS = Platform(
    "macos",
    "apple-macosx11.0.0",
    _BOTH,
    "macho",
    ".dylib",
    2**31 - 2**24,
    "It has not been run: only its exports, imports and signature are checked.",
    is_run_in_tests=False,
)
# It comes with the target `wasm32`, and the option cannot name it.
WEBASSEMBLY = Platform(
    "wasm32", "unknown-wasi", ("wasm32",), "wasm", ".wasm", 2**30, "Run in Node and Chromium."
)
PLATFORMS = {each.name: each for each in (LINUX, MUSL, WINDOWS, MACOS)}


def host_arch() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def host_platform() -> Platform | None:
    """None for a system that we make no libraries for."""
    if platform.system() == "Linux":
        return MUSL if "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "") else LINUX
    return {"Windows": WINDOWS, "Darwin": MACOS}.get(platform.system())
