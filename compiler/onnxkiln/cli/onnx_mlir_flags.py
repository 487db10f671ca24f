"""onnx-mlir's flags, translated into our options."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from onnxkiln import CompileError
from onnxkiln.cli.exits import CommandError
from onnxkiln.cli.inspection import declared_inputs
from onnxkiln.cli.progress import tell
from onnxkiln.driver.choices import Choices
from onnxkiln.driver.request import Request
from onnxkiln.target import LEVELS, TARGET_NAMES, resolve_target

Sizes = tuple[int | str | None, ...]

_EMIT_FLAGS = {
    "EmitONNXBasic": "imported",
    "EmitONNXIR": "inferred",
    "EmitMLIR": "loops",
    "EmitLLVMIR": "llvm",
    "EmitObj": "obj",
    "EmitLib": "so",
}
_VALUE_FLAGS = {
    "shapeInformation": (
        "0:1x3x-1,1-2:8",
        "sizes by input index or range; a size of -1 is dynamic, an index of -1 every input",
    ),
    "dimParams": ("0:0=a,1=b|1:0=a", "names for dimensions, by input index and axis"),
    "mtriple": ("TRIPLE", "chooses --target and --platform"),
    "march": ("ARCH", "chooses --target"),
    "mcpu": ("CPU", "chooses the highest --target that it runs; native is host"),
}
_ARCHITECTURES = {"x86-64": "x86_64", "amd64": "x86_64", "arm64": "aarch64"}
_PORTABLE = {"x86_64": "x86-64", "aarch64": "aarch64"}
# What follows a triple's architecture and vendor, for each platform.
_SYSTEMS = {
    "linux": r"linux(-gnu[\d.]*)?",
    "linux-musl": r"linux-musl",
    "windows": r"windows(-(gnu|msvc[\d.]*))?|mingw32|win32",
    "macos": r"(darwin([2-9]\d[\d.]*)?|macosx?(\.?(1[1-9]|[2-9]\d)[\d.]*)?)(-none)?",
}
_WEBASSEMBLY = r"(unknown-)?(unknown|wasi|wasip1)?"
# LLVM's CPU names, under the highest of our targets that they can run.
_CPUS = {
    "x86-64-v2": "nehalem corei7 corei7-avx westmere sandybridge ivybridge silvermont goldmont* "
    "tremont btver2 bdver[1-3]",
    "x86-64-v3": "haswell core-avx2 broadwell skylake alderlake raptorlake meteorlake arrowlake* "
    "lunarlake pantherlake gracemont sierraforest bdver4 znver[1-3]",
    "x86-64-v4": "skylake-avx512 cascadelake cooperlake cannonlake icelake-* tigerlake rocketlake "
    "sapphirerapids emeraldrapids graniterapids* znver[45]",
    "aarch64": "armv[89]* cortex-a3[45] cortex-a5[357] cortex-a7[2-8]* cortex-a[57][12][05] "
    "cortex-x* neoverse-* apple-* ampere* thunderx* a64fx grace",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("onnx-mlir's flags (with an --Emit flag, -o is a stem)")
    emits = group.add_mutually_exclusive_group()
    for name, emit in _EMIT_FLAGS.items():
        flags, help = (f"--{name}", f"-{name}"), f"--emit {emit}"
        emits.add_argument(*flags, dest="stem_emit", action="store_const", const=emit, help=help)
    for name, (metavar, help) in _VALUE_FLAGS.items():
        group.add_argument(f"--{name}", f"-{name}", metavar=metavar, help=help)
    help = "--tag. With these flags the default is the output's stem; NONE gives none"
    group.add_argument("-tag", default=argparse.SUPPRESS, help=help)
    group.add_argument("-O", choices="0123", help="accepted; we always optimise")
    levels = (f"--O{level}" for level in "0123")
    group.add_argument(*levels, dest="O", action="store_const", const="3", help=argparse.SUPPRESS)
    help = "accepted; we always use threads"
    group.add_argument("--parallel", "-parallel", action="store_true", help=help)


def chosen_tag(args: argparse.Namespace, options: Choices, output: Path) -> str | None:
    """onnx-mlir's loader looks for entry functions that have the library's stem as their tag."""
    if options.tag:
        return None if options.tag == "NONE" else options.tag
    is_theirs = any(getattr(args, name) for name in ("stem_emit", "O", "parallel", *_VALUE_FLAGS))
    if not is_theirs or options.emit not in ("so", "obj") or output == Path("-"):
        return None
    from onnxkiln.driver.options import Options

    try:
        return Options(tag=output.stem.lower()).tag
    except ValueError:
        tell(f"onnxkiln: warning: {output.stem!r} cannot be a tag; onnx-mlir's loader needs --tag")
        return None


def as_options(args: argparse.Namespace, request: Request) -> dict[str, object]:
    """The options that these flags set. `request` holds those given with our own flags."""
    chosen = {
        "emit": args.stem_emit,
        "platform": args.mtriple and _platform(args.mtriple),
        "target": _chosen_target(args.mtriple, args.march, args.mcpu),
    }
    options: dict[str, object] = {name: value for name, value in chosen.items() if value}
    for name, value in options.items():
        if getattr(args, name, value) != value:
            raise CommandError(f"--{name} contradicts onnx-mlir's flags, which ask for {value}")
    if args.shapeInformation or args.dimParams:
        with suppress(CompileError):  # the compile itself will say why the model cannot be read
            inputs = declared_inputs(request)
            shapes = _chosen_shapes(inputs, args.shapeInformation, args.dimParams)
            own = request.options.input_shapes
            for name in shapes.keys() & own.keys():
                if tuple(-1 if size is None else size for size in shapes[name]) != own[name]:
                    raise CommandError(f"--shape contradicts onnx-mlir's flags on input {name!r}")
            options["shape"] = shapes | own
    return options


def _platform(triple: str) -> str | None:
    arch, _, system = triple.partition("-")
    if arch == "wasm32" and re.fullmatch(_WEBASSEMBLY, system):
        return None
    for name, pattern in _SYSTEMS.items():
        if re.fullmatch(rf"(\w+-)?({pattern})", system):
            return name
    known = "Linux with glibc or musl, Windows, macOS 11 and later, and wasm32-wasi"
    raise CommandError(f"--mtriple: {triple!r} is not supported: libraries are for {known}")


def _chosen_target(triple: str | None, arch: str | None, cpu: str | None) -> str | None:
    """The target of the most specific flag. All must agree on the architecture."""
    flags = {"--mcpu": cpu, "--march": arch, "--mtriple": triple and triple.partition("-")[0]}
    targets = [_target(flag, name) for flag, name in flags.items() if name and name != "generic"]
    if len({resolve_target(target).arch for target in targets}) > 1:
        raise CommandError("--mtriple, --march and --mcpu name different architectures")
    return targets[0] if targets else None


def _target(flag: str, name: str) -> str:
    if name == "native":
        return "host"
    if name in LEVELS:
        return name
    if flag != "--mcpu" and (target := _PORTABLE.get(_ARCHITECTURES.get(name, name))):
        return target
    for target, patterns in _CPUS.items():
        if any(fnmatchcase(name, pattern) for pattern in patterns.split()):
            return target
    choices = ", ".join(TARGET_NAMES)
    raise CommandError(f"{flag}: {name!r} is not supported; --target takes {choices}")


def _chosen_shapes(
    inputs: Mapping[str, Sizes | None], information: str | None, dim_params: str | None
) -> dict[str, Sizes]:
    """`shape` by name, from flags that count `inputs`, whose values are their declared sizes."""
    shapes: dict[str, Sizes] = {}
    size = r"(?:-1|[0-9]+)"
    for names, text in _entries(
        "--shapeInformation", information, ",", f"{size}(x{size})*", inputs
    ):
        sizes = tuple(None if word == "-1" else int(word) for word in text.split("x"))
        shapes |= dict.fromkeys(names, sizes)
    pair = r"[0-9]+=[^,=]+"
    for names, text in _entries("--dimParams", dim_params, "|", f"{pair}(,{pair})*", inputs):
        for name in names:
            shapes[name] = _named(name, shapes.get(name, inputs[name]), text)
    return shapes


def _entries(
    flag: str, value: str | None, separator: str, pattern: str, inputs: Mapping[str, object]
) -> list[tuple[list[str], str]]:
    """Each INDEX:TEXT or FIRST-LAST:TEXT of a flag, by the names of its inputs. -1 means all."""
    entries = []
    for entry in value.split(separator) if value else ():
        match = re.fullmatch(f"(?:-1|([0-9]+)(?:-([0-9]+))?):({pattern})", entry.strip())
        if match is None:
            raise CommandError(f"{flag}: cannot read {entry!r}; see --help for its form")
        names = list(inputs)
        if match[1]:
            first, last = int(match[1]), int(match[2] or match[1])
            if first > last:
                raise CommandError(f"{flag}: the range {first}-{last} runs backwards")
            if last >= len(names):
                raise CommandError(f"{flag}: there is no input {last}; the model has {len(names)}")
            names = names[first : last + 1]
        entries.append((names, match[3]))
    return entries


def _named(name: str, sizes: Sizes | None, pairs: str) -> Sizes:
    if sizes is None:
        raise CommandError(f"--dimParams: input {name!r} has no rank; give --shapeInformation too")
    named = list(sizes)
    for axis, symbol in (pair.split("=") for pair in pairs.split(",")):
        if int(axis) >= len(named):
            raise CommandError(f"--dimParams: input {name!r} has no dimension {axis}")
        if not isinstance(named[int(axis)], int):  # only a dynamic dimension takes a name
            named[int(axis)] = symbol
    return tuple(named)
