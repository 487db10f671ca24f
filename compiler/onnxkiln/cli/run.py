"""`onnxkiln run`: runs or times a compiled library."""

from __future__ import annotations

import argparse
import statistics
import time
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxkiln import Model, Options, RunError, load
from onnxkiln.basics.files import replacing
from onnxkiln.cli.arguments import at_least, existing_file, require_writable
from onnxkiln.cli.exits import CommandError, Exit
from onnxkiln.cli.flags import read_fields
from onnxkiln.cli.progress import count_of
from onnxkiln.diagnostics import printable
from onnxkiln.reports.inputs import accepted_inputs, read_inputs, seeded_inputs
from onnxkiln.reports.profile import profile_model
from onnxkiln.reports.text import format_report

_VALUES_SHOWN = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", type=existing_file, metavar="LIBRARY")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--inputs",
        type=existing_file,
        metavar="NPZ",
        help="arrays under the inputs' names (default: seeded random ones)",
    )
    source.add_argument(
        "--dim",
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="a size for random inputs; repeatable",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="NPZ", help="save the outputs")
    parser.add_argument("--repeat", type=at_least(1), metavar="N", help="time N more runs")
    parser.add_argument(
        "--threads", type=at_least(1), metavar="N", help="default: ONNXKILN_THREADS, else all CPUs"
    )


def run(args: argparse.Namespace) -> Exit:
    if args.output:
        require_writable(args.output, (args.library, args.inputs))
    try:
        model = load(args.library, threads=args.threads)
        given = _given_inputs(model, args.inputs) if args.inputs else None
    except RunError as error:
        raise CommandError(str(error)) from None
    try:
        inputs = _random_inputs(model, args) if given is None else given
        outputs = dict(zip((port.name for port in model.outputs), model.run(inputs), strict=True))
        _print("random input" if given is None else "input", inputs)
        _print("output", outputs)
        if args.output:
            _save(outputs, args.output)
        if args.repeat:
            print(_timing(model, inputs, args.repeat))
        if profile := profile_model(model, inputs):
            print(format_report("profile", profile))
    except RunError as error:
        advice = "" if args.inputs else " (the inputs were random: give --dim or --inputs)"
        raise CommandError(f"{error}{advice}", Exit.MODEL) from None
    return Exit.OK


def _given_inputs(model: Model, path: Path) -> dict[str, Any]:
    inputs = read_inputs(path)
    for port in model.inputs:
        # An .npz keeps the bytes of a type that NumPy lacks, such as bfloat16, but not the type.
        array = inputs.get(port.name)
        if array is not None and array.dtype == np.dtype((np.void, port.dtype.itemsize)):
            inputs[port.name] = array.view(port.dtype)
    return inputs


def _random_inputs(model: Model, args: argparse.Namespace) -> dict[str, Any]:
    sizes = read_fields(Options, args).dim_sizes
    known = {size for port in model.inputs for size in port.dims or () if isinstance(size, str)}
    if unknown := sizes.keys() - known:
        names = ", ".join(sorted(known)) or "none"
        raise CommandError(f"--dim: no input has a size {min(unknown)!r}; those that vary: {names}")
    try:
        return seeded_inputs(model, sizes) if sizes else accepted_inputs(model)
    except (MemoryError, ValueError):
        raise CommandError("inputs of these sizes do not fit in memory") from None


def _arrays(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Sequences are spelt out as NAME.0, NAME.1 and so on. Absent optionals are left out."""
    for name, value in values.items():
        if isinstance(value, list):
            yield from ((f"{name}.{i}", element) for i, element in enumerate(value))
        elif value is not None:
            yield name, value


def _print(role: str, values: Mapping[str, Any]) -> None:
    for name, array in _arrays(values):
        first = array.flat[:_VALUES_SHOWN].tolist()
        shown = [f"{each:.6g}" if isinstance(each, float) else repr(each) for each in first]
        shown += ["..."] * (array.size > _VALUES_SHOWN)
        dtype = "string" if array.dtype.kind in "OUS" else array.dtype
        print(printable(f"{role} {name}: {dtype}{list(array.shape)} {' '.join(shown)}"))


def _save(outputs: Mapping[str, Any], path: Path) -> None:
    # Not numpy.savez, which would take an output called `file` for its own parameter.
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, array in _arrays(outputs):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype.kind == "O" else array)


def _timing(model: Model, inputs: Mapping[str, Any], runs: int) -> str:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        model.run(inputs)
        times.append((time.perf_counter() - start) * 1e3)
    figures = {"median": statistics.median(times), "fastest": min(times), "slowest": max(times)}
    listed = ", ".join(f"{name} {ms:.4g} ms" for name, ms in figures.items())
    return f"{count_of(runs, 'run')}: {listed}"
