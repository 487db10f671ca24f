"""Zig's clang and linkers, and the cache of what every link shares.

`zig cc` needs a cache of its own that it can write, and up to a minute to fill it. So it runs once
for a platform and architecture, to build the runtime and the C library's stubs. Links only read.
"""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path
from typing import TypeAlias

import ziglang

from onnxkiln.basics.files import cache_folder
from onnxkiln.basics.records import record
from onnxkiln.linking import elf
from onnxkiln.linking.recipes import c_compiler, recipe_for, zig_target
from onnxkiln.target import PREPARED_TARGETS, Target

RUNTIME_SOURCES = Path(__file__).parent.parent / "runtime" / "c"

_ZIG = Path(ziglang.__file__).with_name("zig")
_JOINED = "joined.o"  # or a small link would spend a fifth of its time on two dozen files
_GLIBC, _CALLED_BY_LLVM = "libc.so.6", (b"memcpy", b"memmove", b"memset")
_TARGETS_AT_ONCE, _COMPILERS_AT_ONCE = 2, 4
_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM)

Tool: TypeAlias = "subprocess.Popen[bytes]"


class ToolError(Exception):
    """The compiler or linker failed."""


@record
class LinkInputs:
    """One folder of the cache. The libraries take longest, so they outlast a change of runtime."""

    folder: Path
    runtime: list[Path]
    custom_op: list[Path]  # what a library for ONNX Runtime has too
    embedded: list[Path]  # each library has these, which find its weights,
    separate: list[Path]  # or these
    libraries: list[Path]
    narrowed: list[Path]  # some of those again, with only what is called in them

    @property
    def linked_libraries(self) -> list[Path]:
        by_name = {path.name: path for path in (*self.libraries, *self.narrowed)}
        return list(by_name.values())

    @property
    def objects(self) -> list[Path]:
        return [*self.runtime, *self.custom_op, *self.embedded, *self.separate]


def warm_up(targets: Iterable[Target] = PREPARED_TARGETS) -> None:
    """Prepares linking for the targets; by default, for all that there are."""
    with ThreadPoolExecutor(_TARGETS_AT_ONCE) as pool:
        list(pool.map(link_inputs, targets))


def is_warm(target: Target) -> bool:
    """Whether a link for the target would find all that it needs in the cache, and only read."""
    inputs = _places(target)
    return _are_whole([*inputs.objects, *inputs.libraries, *inputs.narrowed])


def link_inputs(target: Target) -> LinkInputs:
    """The runtime and the libraries, which are made again if any of them is gone."""
    inputs = _places(target)
    try:
        if not is_warm(target):
            _fill(target, inputs)
    except OSError as error:
        advice = "set ONNXKILN_CACHE_DIR to a folder that can be written"
        raise OSError(error.errno, f"cannot fill the linker's cache ({error}); {advice}") from None
    return inputs


def run_zig(arguments: Sequence[str | Path], folder: Path, cache: str = "zig-cache") -> str:
    """Runs one of zig's tools in `folder`, and returns what it wrote to standard error."""
    return finish_zig(start_zig(arguments, folder, cache)).stderr.decode(errors="replace")


def start_zig(arguments: Sequence[str | Path], folder: Path, cache: str = "zig-cache") -> Tool:
    environment = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), cache)
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [_ZIG, *arguments], cwd=folder, env=environment, stdin=pipe, stdout=pipe, stderr=pipe
    )


def finish_zig(tool: Tool) -> subprocess.CompletedProcess[bytes]:
    with tool:
        try:
            output, errors = tool.communicate()
        except BaseException:
            tool.kill()
            raise
    if tool.returncode == 0:
        return subprocess.CompletedProcess(tool.args, 0, output, errors)
    messages = errors.decode(errors="replace")
    for code in _MACHINE_FAULTS:
        if os.strerror(code) in messages:
            raise OSError(code, os.strerror(code))
    assert isinstance(tool.args, list)
    raise ToolError(f"zig {tool.args[1]} ended with status {tool.returncode}: {messages[-2000:]}")


def _places(target: Target) -> LinkInputs:
    return _places_in(cache_folder(), target)


@lru_cache(maxsize=64)
def _places_in(top: Path, target: Target) -> LinkInputs:
    recipe = recipe_for(target)
    tools = f"{_ZIG.stat().st_size} {c_compiler(target)} {recipe}"
    folder = top / f"{zig_target(target)}-{_digest([tools.encode()])}"
    runtime = folder / f"runtime-{_runtime_digest()}"
    objects = {
        group: [runtime / f"{Path(source).stem}.o" for source in sources]
        for group, sources in _sources(target).items()
    }
    if target.platform.format == "elf":
        objects["runtime"] = [runtime / _JOINED]
    libraries = [folder / name for name in recipe.libraries]
    narrowed = [runtime / name for name in recipe.libraries if name == _GLIBC]
    return LinkInputs(folder, libraries=libraries, narrowed=narrowed, **objects)


def _sources(target: Target) -> dict[str, list[str]]:
    """By the field of `LinkInputs` that their objects go in."""
    common = sorted(path.name for path in RUNTIME_SOURCES.glob("*.c"))
    system = [f"system/{name}" for name in recipe_for(target).sources]
    return {
        "runtime": [*common, *system],
        "custom_op": [] if target.arch == "wasm32" else ["onnxruntime/custom_op.c"],
        "embedded": ["weights/embedded.c"],
        "separate": ["weights/weights.c", f"weights/{recipe_for(target).files}"],
    }


@cache
def _runtime_digest() -> str:
    return _digest(source.read_bytes() for source in sorted(RUNTIME_SOURCES.rglob("*.[ch]")))


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _are_whole(files: Iterable[Path]) -> bool:
    try:
        return all(path.stat().st_size for path in files)
    except OSError:
        return False


def _fill(target: Target, inputs: LinkInputs) -> None:
    from filelock import FileLock  # not at the top, as that takes longer than a link

    top, name = inputs.folder.parent, zig_target(target)
    top.mkdir(parents=True, exist_ok=True)
    steps = (
        (inputs.libraries, _build_libraries),
        (inputs.objects, _build_runtime),
        (inputs.narrowed, _narrow_glibc),
    )
    with FileLock(top / f"{name}.lock"):
        for abandoned in top.glob(f"building-{name}-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        for files, build in steps:
            if _are_whole(files):
                continue
            with tempfile.TemporaryDirectory("", f"building-{name}-", top) as work:
                for built, path in zip(build(target, Path(work)), files, strict=True):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    built.replace(path)  # each appears whole, even to a link under way


def _build_runtime(target: Target, work: Path) -> list[Path]:
    # Copied, so that the objects do not depend on where the package is installed.
    for path in RUNTIME_SOURCES.rglob("*.[ch]"):
        (copy := work / path.relative_to(RUNTIME_SOURCES)).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, copy)

    def build(source: str) -> Path:
        # Compilers that share a cache delete each other's temporary files.
        run_zig([*c_compiler(target), "-c", source, "-o", f"{source}.o"], work, f"{source}.cache")
        return work / f"{source}.o"

    with ThreadPoolExecutor(_COMPILERS_AT_ONCE) as pool:
        groups = {group: pool.map(build, sources) for group, sources in _sources(target).items()}
    if target.platform.format == "elf":
        run_zig(["ld.lld", "--relocatable", *groups["runtime"], "-o", _JOINED], work)
        groups["runtime"] = iter([work / _JOINED])
    return [path for paths in groups.values() for path in paths]


def _build_libraries(target: Target, work: Path) -> list[Path]:
    """Zig makes the libraries for any link, and names them in the linker's command line."""
    recipe = recipe_for(target)
    if target.platform.format == "pe":
        return [_build_import_library(name, work) for name in recipe.libraries]
    (work / "empty.c").touch()
    arguments = [*c_compiler(target), *recipe.link_flags, "-v", "-s", "empty.c", "-o", "empty"]
    lines = run_zig(arguments, work).splitlines()
    command = [line for line in lines if line.startswith(("ld.lld", "wasm-ld"))][-1]
    paths = [work / word for word in command.split()]
    return [next(p for p in paths if p.name.startswith(name)) for name in recipe.libraries]


def _narrow_glibc(target: Target, work: Path) -> list[Path]:
    """Reading its two thousand symbols would be half of a small link."""
    inputs = _places(target)
    called = set(_CALLED_BY_LLVM).union(*map(elf.undefined_symbols, inputs.objects))
    elf.keep_exports(shutil.copyfile(inputs.folder / _GLIBC, work / _GLIBC), called)
    return [work / _GLIBC]


def _build_import_library(name: str, work: Path) -> Path:
    """From zig's list of what one of Windows's DLLs exports. A link would build all of MinGW."""
    lists = _ZIG.parent / "lib" / "libc" / "mingw"
    (source,) = (lists / "lib-common").glob(f"{Path(name).stem}.def*")
    flags = ("-target", "x86_64-windows-gnu", "-E", "-P", "-xc", f"-I{lists / 'def-include'}")
    run_zig(["clang", *flags, source, "-o", "exports.def"], work)
    run_zig(["dlltool", "-m", "i386:x86-64", "-d", "exports.def", "-l", name], work)
    return work / name
