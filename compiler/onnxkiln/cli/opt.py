"""`onnxkiln opt`: runs named passes on IR text and prints the result."""

from __future__ import annotations

import argparse
import io
import os
import sys
from pathlib import Path

from onnxkiln import Options
from onnxkiln.cli.arguments import existing_file
from onnxkiln.cli.exits import Exit
from onnxkiln.cli.flags import add_fields, read_fields
from onnxkiln.diagnostics import render
from onnxkiln.driver.opt import PASS_NAMES, Opt


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help="- is standard input")
    parser.add_argument(
        "-o", dest="output", metavar="FILE", default="-", help="write there, if there are no errors"
    )
    parser.add_argument(
        "--passes",
        metavar="A,B",
        type=_pass_names,
        action="extend",
        default=[],
        help=f"in order, from: {', '.join(PASS_NAMES)}. "
        "The name of a stage runs all that leads up to it.",
    )
    parser.add_argument(
        "--shape-inference",
        "-shape-inference",
        dest="passes",
        action="append_const",
        const="infer-shapes",
        help="onnx-mlir's name for the pass infer-shapes",
    )
    for flag, help in (
        ("print-after-all", "print the IR after each pass, to standard error"),
        ("split-input-file", "treat the parts between `// -----` lines separately"),
        ("verify-diagnostics", "hold the diagnostics against `// expected-error {{...}}` comments"),
    ):
        # MLIR's test files spell their flags with one dash as often as with two.
        parser.add_argument(f"--{flag}", f"-{flag}", action="store_true", help=help)
    help = "ONNX functions that define custom operators; repeatable"
    parser.add_argument(
        "--functions", type=existing_file, action="append", default=[], metavar="FILE", help=help
    )
    add_fields(
        parser,
        "options",
        Options.model_fields,
        skip=("emit", "platform", "tag", "verify", "tolerance", "profile"),
    )


def _pass_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    for name in names:
        if name not in PASS_NAMES:
            known = ", ".join(PASS_NAMES)
            raise argparse.ArgumentTypeError(f"there is no pass {name!r}; choose from {known}")
    return names


def run(args: argparse.Namespace) -> Exit:
    options = read_fields(Options, args)
    opt = Opt(args.passes, options, args.split_input_file, args.verify_diagnostics, args.functions)
    piped = args.file == "-"
    source = sys.stdin.buffer.read() if piped else Path(args.file).read_bytes()
    # A file is written only once the passes have run, as it may be the input itself.
    held = io.StringIO()
    write = sys.stdout.write if args.output == "-" else held.write
    trace = sys.stderr.write if args.print_after_all else None
    report = opt.run(source, "<stdin>" if piped else args.file, write, trace)
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    sys.stderr.write(render([report], "text", colour=colour))
    if any(each.severity == "error" for each in report.diagnostics):
        return Exit.MODEL
    if args.output != "-":
        Path(args.output).write_text(held.getvalue(), encoding="utf-8")
    return Exit.OK
