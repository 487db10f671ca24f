"""Zig's clang and lld, and the cache of what every link shares.

`zig cc` needs a cache of its own that it can write, and seconds to fill it. So it runs once for an
architecture, to build the runtime and the C library's stubs. Links run only lld, and only read.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import ziglang

from onnxkiln.target import resolve_target

RUNTIME_SOURCES = Path(__file__).parent.parent / "runtime" / "c"
RUNTIME_OBJECT = "runtime.o"

_ZIG = Path(ziglang.__file__).with_name("zig")
_GLIBC = "2.17"
_C_FLAGS = (
    *("-std=gnu11", "-D_GNU_SOURCE", "-DNDEBUG", "-O2", "-g0", "-Wall", "-Wextra", "-Werror"),
    *("-mcpu=baseline", "-fPIC", "-fvisibility=hidden", "-fno-sanitize=all"),
)
# Outlined atomics would bring in all of zig's compiler runtime, whose libm is slower than glibc's.
_ARCH_FLAGS = {"x86_64": (), "aarch64": ("-mno-outline-atomics",)}
# In the order of the link. The archive is a last resort for the helpers that LLVM may call.
LIBRARIES = ("libm.so.6", "libc.so.6", "libpthread.so.0", "libld.so", "libcompiler_rt.a")
_LINK_INPUTS = (RUNTIME_OBJECT, *LIBRARIES)
_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM)


class ToolError(Exception):
    """The compiler or linker failed."""


def warm_up(targets: Iterable[str | None] = (None,)) -> Path:
    """Prepares linking for the targets, and returns the folder that links must be able to read."""
    for target in targets:
        link_inputs(resolve_target(target).arch)
    return cache_folder()


def is_warm(target: str | None = None) -> bool:
    """Whether a link for the target would find all that it needs in the cache, and only read."""
    return _is_whole(_inputs_folder(resolve_target(target).arch))


def cache_folder() -> Path:
    if folder := os.environ.get("ONNXKILN_CACHE_DIR"):
        return Path(folder).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "onnxkiln").expanduser().absolute()


def link_inputs(arch: str) -> Path:
    """The folder with the runtime and the libraries. It is made again if any of them is gone."""
    folder = _inputs_folder(arch)
    if _is_whole(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(folder.parent / f"{arch}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_whole(folder):
                for abandoned in folder.parent.glob(f"building-{arch}-*"):
                    shutil.rmtree(abandoned, ignore_errors=True)
                with tempfile.TemporaryDirectory("", f"building-{arch}-", folder.parent) as work:
                    built = _build(arch, Path(work))
                    folder.mkdir(exist_ok=True)
                    for name in _LINK_INPUTS:  # each appears whole, even to a link under way
                        (built / name).replace(folder / name)
    except OSError as error:
        advice = "set ONNXKILN_CACHE_DIR to a folder that can be written"
        raise OSError(error.errno, f"cannot fill the linker's cache ({error}); {advice}") from None
    return folder


def run_zig(arguments: Sequence[str | Path], folder: Path) -> str:
    """Runs one of zig's tools in `folder`, and returns what it wrote to standard error."""
    environment = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), "zig-cache")
    pipe = subprocess.PIPE
    done = subprocess.run(
        [_ZIG, *arguments], cwd=folder, env=environment, stdin=pipe, stdout=pipe, stderr=pipe
    )
    messages = done.stderr.decode(errors="replace")
    if done.returncode == 0:
        return messages
    for code in _MACHINE_FAULTS:
        if os.strerror(code) in messages:
            raise OSError(code, os.strerror(code))
    raise ToolError(f"zig {arguments[0]} ended with status {done.returncode}: {messages[-2000:]}")


def _inputs_folder(arch: str) -> Path:
    return cache_folder() / f"{arch}-{_fingerprint()}"


def _is_whole(folder: Path) -> bool:
    try:
        return all((folder / name).stat().st_size for name in _LINK_INPUTS)
    except OSError:
        return False


@cache
def _fingerprint() -> str:
    digest = hashlib.sha256(f"{_ZIG.stat().st_size} {_GLIBC} {_C_FLAGS} {_ARCH_FLAGS}".encode())
    for source in sorted(RUNTIME_SOURCES.glob("*.[ch]")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _build(arch: str, work: Path) -> Path:
    result = work / "result"
    result.mkdir()
    cc = ["cc", "-target", f"{arch}-linux-gnu.{_GLIBC}", *_C_FLAGS, *_ARCH_FLAGS[arch]]
    sources = sorted(path.name for path in RUNTIME_SOURCES.glob("*.c"))
    # Copied, so that the object does not depend on where the package is installed.
    shutil.copytree(RUNTIME_SOURCES, work, dirs_exist_ok=True, copy_function=shutil.copyfile)
    work.chmod(0o700)
    run_zig([*cc, "-c", *sources, "-o", result / RUNTIME_OBJECT], work)

    # Zig makes the libraries for any link, and names them in the linker's command line.
    (work / "empty.c").touch()
    log = run_zig([*cc, "-v", "-shared", "-s", "empty.c", "-o", "empty.so"], work)
    command = [line for line in log.splitlines() if line.startswith("ld.lld")][-1]
    for name in LIBRARIES:
        (path,) = (word for word in command.split() if Path(word).name.startswith(name))
        shutil.copyfile(work / path, result / name)
    return result
