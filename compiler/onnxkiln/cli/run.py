"""`onnxkiln run`: runs or times a compiled library."""

from __future__ import annotations

import argparse
import json
import statistics
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxkiln import Model, Options, RunError, load
from onnxkiln.basics.files import replacing
from onnxkiln.cli.arguments import (
    at_least,
    existing_file,
    existing_file_or_folder,
    require_writable,
)
from onnxkiln.cli.exits import CommandError, Exit
from onnxkiln.cli.flags import read_fields
from onnxkiln.cli.progress import count_of
from onnxkiln.diagnostics import printable
from onnxkiln.reports.given_inputs import UnreadableInputs, given_inputs
from onnxkiln.reports.profile import profile_model
from onnxkiln.reports.seeded_inputs import candidate_inputs, first_accepted
from onnxkiln.reports.text import format_report

_VALUES_SHOWN = 6
_FIGURES: dict[str, Callable[[list[float]], float]] = {
    "median": statistics.median,
    "fastest": min,
    "slowest": max,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", type=existing_file, metavar="LIBRARY")
    parser.add_argument(
        "--weights",
        dest="weights_file",  # `weights` would be read as the option of a compile
        type=existing_file,
        metavar="FILE",
        help="for a library with separate weights (default: the .safetensors file beside it)",
    )
    parser.add_argument("--entry", metavar="NAME", help="which to run, of several models")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--inputs",
        type=existing_file_or_folder,
        metavar="FILE",
        help="one sample of the inputs (default: seeded random ones)",
    )
    source.add_argument(
        "--dim",
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="a size for random inputs; repeatable",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="NPZ",
        help="save the outputs; a sequence as NAME.0, NAME.1",
    )
    parser.add_argument("--repeat", type=at_least(1), metavar="N", help="time N more runs")
    parser.add_argument(
        "--threads", type=at_least(1), metavar="N", help="overrides ONNXKILN_THREADS"
    )
    parser.add_argument(
        "--format",
        choices=("text", "json"),
        default="text",
        help="json gives library_bytes, inputs, outputs and profile, and with --repeat runs, "
        "median_ms, fastest_ms and slowest_ms",
    )


def run(args: argparse.Namespace) -> Exit:
    if args.output:
        require_writable(args.output, (args.library, args.inputs, args.weights_file))
    try:
        model = load(args.library, threads=args.threads, weights=args.weights_file)
    except RunError as error:
        raise CommandError(str(error)) from None
    if args.entry is not None or len(model.entries) > 1:
        if args.entry not in model.entries:
            raise CommandError(f"--entry must be one of: {printable(', '.join(model.entries))}")
        model = model.entries[args.entry]
    try:
        inputs = (
            given_inputs(args.inputs, model.inputs) if args.inputs else _random_inputs(model, args)
        )
        outputs = dict(zip((port.name for port in model.outputs), model.run(inputs), strict=True))
        if args.output:
            _save(outputs, args.output)
        timing = _timing(model, inputs, args.repeat) if args.repeat else None
        profile = profile_model(model, inputs)
    except UnreadableInputs as error:
        raise CommandError(str(error)) from None
    except RunError as error:
        advice = "" if args.inputs else " (the inputs were random: give --dim or --inputs)"
        raise CommandError(f"{error}{advice}", Exit.MODEL) from None
    if args.format == "json":
        types = {"inputs": _types(inputs), "outputs": _types(outputs)}
        figures = {"library_bytes": args.library.stat().st_size, **(timing or {})}
        print(json.dumps({**figures, **types, "profile": profile}, indent=2))
        return Exit.OK
    _print("input" if args.inputs else "random input", inputs)
    _print("output", outputs)
    if timing:
        listed = ", ".join(f"{name} {timing[f'{name}_ms']:.4g} ms" for name in _FIGURES)
        print(f"{count_of(args.repeat, 'run')}: {listed}")
    if profile:
        print(format_report("profile", profile))
    return Exit.OK


def _random_inputs(model: Model, args: argparse.Namespace) -> Mapping[str, Any]:
    sizes = read_fields(Options, args).dim_sizes
    known = {size for port in model.inputs for size in port.dims or () if isinstance(size, str)}
    if unknown := sizes.keys() - known:
        names = ", ".join(sorted(known)) or "none"
        raise CommandError(f"--dim: no input has a size {min(unknown)!r}; those that vary: {names}")
    try:
        return first_accepted(model, candidate_inputs(model, dim=sizes))
    except (MemoryError, ValueError):
        raise CommandError("inputs of these sizes do not fit in memory") from None


def _arrays(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Sequences are spelt out as NAME.0, NAME.1 and so on. Absent optionals are left out."""
    for name, value in values.items():
        if isinstance(value, list):
            yield from ((f"{name}.{i}", element) for i, element in enumerate(value))
        elif value is not None:
            yield name, value


def _types(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: {"dtype": _dtype(x), "shape": x.shape} for name, x in _arrays(values)}


def _dtype(array: Any) -> str:
    return "string" if array.dtype.kind in "OUS" else str(array.dtype)


def _print(role: str, values: Mapping[str, Any]) -> None:
    for name, array in _arrays(values):
        first = array.flat[:_VALUES_SHOWN].tolist()
        shown = [f"{each:.6g}" if isinstance(each, float) else repr(each) for each in first]
        shown += ["..."] * (array.size > _VALUES_SHOWN)
        print(printable(f"{role} {name}: {_dtype(array)}{list(array.shape)} {' '.join(shown)}"))


def _save(outputs: Mapping[str, Any], path: Path) -> None:
    # Not numpy.savez, which would take an output called `file` for its own parameter.
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, array in _arrays(outputs):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype.kind == "O" else array)


def _timing(model: Model, inputs: Mapping[str, Any], runs: int) -> dict[str, float]:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        model.run(inputs)
        times.append((time.perf_counter() - start) * 1e3)
    return {"runs": runs, **{f"{name}_ms": figure(times) for name, figure in _FIGURES.items()}}
