"""`onnxkiln compile`: one model to one artifact, here or on a server."""

from __future__ import annotations

import argparse
import json
import platform
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from onnxkiln.basics.weights_names import place_for_weights
from onnxkiln.basics.wheel_names import wheel_name
from onnxkiln.cli import building, onnx_mlir_flags
from onnxkiln.cli.arguments import existing_file, existing_file_or_folder, require_writable
from onnxkiln.cli.exits import CommandError, Exit
from onnxkiln.cli.flags import add_fields, read_options
from onnxkiln.cli.progress import format_bytes, tell
from onnxkiln.driver.choices import Choices
from onnxkiln.driver.request import Outcome, Request
from onnxkiln.reports.text import format_report
from onnxkiln.target import host_platform, resolve_target

_STANDARD_OUTPUT = Path("-")
_BINARY = ("obj", "so", "bundle", "wheel", "onnxruntime", "weights")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=existing_file, metavar="MODEL")
    parser.add_argument(
        "others",
        type=existing_file,
        nargs="*",
        default=[],
        metavar="MODEL",
        help="several give one library, with an entry for each file's stem",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="where to write: - for standard output, or a folder for a wheel "
        "(default: the model's name with the stage's extension)",
    )
    parser.add_argument(
        "--inputs",
        type=existing_file_or_folder,
        metavar="FILE",
        help="the inputs for --verify, --profile and --precision auto: "
        ".npz, .npy, .pb, or a folder of the last two; "
        "or many samples: a folder or zip of .npz files or of test_data_set_N folders "
        "(default: seeded random ones)",
    )
    parser.add_argument(
        "--plan",
        type=existing_file,
        metavar="FILE",
        help="a precision for each node, as JSON; with --precision auto and --inputs, "
        "those nodes keep theirs, and the others are chosen",
    )
    parser.add_argument(
        "--library",
        type=existing_file,
        metavar="FILE",
        help="for --emit weights: the library, bundle or wheel that they must fit",
    )
    parser.add_argument(
        "--reports", type=Path, metavar="FILE", help="also write the reports there, as JSON"
    )
    add_fields(parser, "compile", Choices.declarations())
    building.add_arguments(parser)
    onnx_mlir_flags.add_arguments(parser)


def run(args: argparse.Namespace) -> Exit:
    start = time.perf_counter()
    request = _request(args)
    output, elided_output = _outputs(args, request)
    tag = onnx_mlir_flags.chosen_tag(args, request.options, output)
    request = replace(request, options=request.options.changed(tag=tag))
    if request.options.has_weights_beside:
        request = replace(request, weights_output=_weights_output(output))
    # Standard output holds one thing: the artifact, else diagnostics for a tool, else reports.
    is_piped, is_for_tool = output == _STANDARD_OUTPUT, args.format != "text"
    if output.is_dir() and not is_piped:
        outcome, output = _build_wheel_in(output, args, request)
    else:
        with _destination(output) as path:
            outcome = building.build(args, request, path)
    if outcome.written and elided_output:
        elided = replace(request, options=request.options.changed(elide=True))
        building.build(args, elided, elided_output)
    stream = sys.stdout if is_for_tool and not is_piped else sys.stderr
    building.print_diagnostics([(request, outcome)], args.format, stream)
    for name, report in outcome.reports.items():
        stream = sys.stderr if is_for_tool or is_piped else sys.stdout
        print(format_report(name, report).rstrip("\n"), file=stream, flush=True)
    if args.reports:
        args.reports.write_text(json.dumps(outcome.reports, indent=2) + "\n")
    if outcome.written and not (is_piped or args.quiet) and output.is_file():
        size, seconds = format_bytes(output.stat().st_size), time.perf_counter() - start
        weights = request.weights_output
        also = f" and {weights} ({format_bytes(weights.stat().st_size)})" if weights else ""
        tell(f"wrote {output} ({size}){also} in {seconds:.1f} s")
        if request.options.emit == "wheel" and (needed := wheel_name(output)) != output.name:
            tell(f"pip needs it to be named {needed}; give -o a folder to get that name")
    return building.status_of(outcome)


def _build_wheel_in(
    folder: Path, args: argparse.Namespace, request: Request
) -> tuple[Outcome, Path]:
    """Its name holds the library's hash, and so is known only afterwards."""
    with tempfile.TemporaryDirectory(prefix=".onnxkiln-", dir=folder) as scratch:
        outcome = building.build(args, request, wheel := Path(scratch, "model.whl"))
        return outcome, wheel.replace(folder / wheel_name(wheel)) if outcome.written else folder


def _request(args: argparse.Namespace) -> Request:
    request = building.make_request(args, args.model, read_options(args), args.others)
    options = read_options(args, **onnx_mlir_flags.as_options(args, request))
    if options.target == "host" and args.server:
        options = read_options(args, **(vars(options) | _this_machine(options)))
    has_tolerance = options.verify or options.precision == "auto"
    if args.inputs and not (has_tolerance or options.profile):
        raise CommandError("--inputs is for --verify, --profile and --precision auto")
    if options.tolerance and not has_tolerance:
        raise CommandError("--tolerance is for --verify and --precision auto")
    if args.library and options.emit != "weights":
        raise CommandError("--library is for --emit weights")
    if options.emit == "weights" and not (args.library or options.weights == "separate"):
        raise CommandError("--emit weights needs --library: one compiled with --weights separate")
    return replace(
        request, options=options, inputs=args.inputs, plan=args.plan, library=args.library
    )


def _weights_output(output: Path) -> Path:
    if output == _STANDARD_OUTPUT or (output.exists() and not output.is_file()):
        raise CommandError(
            f"--weights separate makes two files, so -o {output} needs --emit bundle"
        )
    try:
        return place_for_weights(output)
    except FileExistsError as error:
        raise CommandError(f"{error.filename}: {error.strerror} with -o") from None


def _this_machine(options: Choices) -> dict[str, str | None]:
    """What `host` means here, as a server would take it for itself."""
    system = host_platform()
    if system is None and not options.platform:
        raise CommandError(f"--target host: there are no libraries for {platform.system()}")
    own = system.name if system else None
    return {"target": resolve_target("host").name, "platform": options.platform or own}


def _outputs(args: argparse.Namespace, request: Request) -> tuple[Path, Path | None]:
    """The artifact's path, and that of the constant-free copy which onnx-mlir's users expect."""
    emit, elided_output = request.options.emit, None
    extension = request.options.extension
    if args.output == _STANDARD_OUTPUT:
        if emit in _BINARY and sys.stdout.isatty():
            raise CommandError(f"-o -: '{emit}' is binary, and standard output is a terminal")
        return args.output, None
    if args.stem_emit:
        stem = args.output or args.model.with_suffix("")
        output = Path(f"{stem}{extension if emit in _BINARY else '.onnx.mlir'}")
        elided_output = None if emit in _BINARY else Path(f"{stem}.tmp")
    else:
        output = args.output or Path(args.model.stem + extension)
    files = [output, elided_output, args.reports]
    if emit == "wheel" and (folder := args.output or Path()).is_dir():
        output, files = folder, [args.reports]
    inputs = (request.model, request.inputs, *request.functions, *(request.data or {}).values())
    for path in filter(None, files):
        require_writable(path, (*inputs, *args.others, request.plan, request.library))
    if emit == "weights" and not args.output:
        output = _weights_output(Path(args.model.stem + ".so"))
    return output, elided_output


@contextmanager
def _destination(output: Path) -> Iterator[Path]:
    """A file to write. A pipe or a device gets its content afterwards, as it cannot seek."""
    if output != _STANDARD_OUTPUT and (output.is_file() or not output.exists()):
        yield output
        return
    with tempfile.TemporaryDirectory(prefix="onnxkiln-") as folder:
        path = Path(folder, "output")
        yield path
        if not path.exists():
            return
        with path.open("rb") as file:
            if output == _STANDARD_OUTPUT:
                shutil.copyfileobj(file, sys.stdout.buffer)
            else:
                with output.open("wb") as device:
                    shutil.copyfileobj(file, device)
