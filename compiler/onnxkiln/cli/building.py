"""What `compile` and `check` share: their flags, and a build here or on a server."""

from __future__ import annotations

import argparse
import os
import platform
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from onnxkiln import Diagnostic, frontend
from onnxkiln.basics.files import replacing
from onnxkiln.basics.limits import Limits
from onnxkiln.cli.arguments import at_least, existing_file
from onnxkiln.cli.exits import FAULT_ADVICE, CommandError, Exit, print_traceback_if_wanted
from onnxkiln.cli.flags import add_fields, flag, read_limits
from onnxkiln.cli.inspection import data_files, source_texts
from onnxkiln.cli.progress import is_terminal, showing_progress, tell
from onnxkiln.diagnostics import Format, Report, render
from onnxkiln.driver.choices import Choices
from onnxkiln.driver.request import NEEDS_LINUX, Entry, InternalError, Outcome, Request
from onnxkiln.target import Target

# A job can fail through no fault of the model.
_FAULT_CODES = ("internal-error", "disk-full")


class _Withheld(Exception):
    """Leaves the output as it was."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--functions",
        type=existing_file,
        action="append",
        default=[],
        metavar="FILE",
        help="ONNX functions that define the model's custom operators; repeatable",
    )
    parser.add_argument(
        "--data",
        type=_data_file,
        action="append",
        default=[],
        metavar="[LOCATION=]FILE",
        help="external data that does not lie beside the model; repeatable",
    )
    parser.add_argument(
        "--format",
        choices=("text", "json", "sarif", "github"),
        default="text",
        help="the form of the diagnostics (default: text)",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress or summary")
    add_fields(parser, "limits, for work here", Limits.declarations())
    group = parser.add_argument_group("server")
    group.add_argument(
        "--server",
        metavar="URL",
        default=os.environ.get("ONNXKILN_SERVER"),
        help="do the work there; '' for here (default: ONNXKILN_SERVER, else here)",
    )
    group.add_argument(
        "--token",
        metavar="SECRET",
        default=os.environ.get("ONNXKILN_TOKEN"),
        help="the API token (default: ONNXKILN_TOKEN, which other users cannot see)",
    )
    group.add_argument(
        "--retry-for",
        type=at_least(0),
        metavar="SECONDS",
        help="how long to outlast a full queue or a lost connection "
        "(default: 120, or 4 until the server has answered once)",
    )


def make_request(
    args: argparse.Namespace, model: Path, options: Choices, others: Sequence[Path] = ()
) -> Request:
    if args.server and (given := Limits.declarations().keys() & vars(args)):
        raise CommandError(f"{flag(min(given))} is for work here; a server has its own limits")
    limits = read_limits(args)
    entries = [Entry.of_file(str(each), each) for each in (model, *others) if others]
    request = Request(
        model, options, None, args.functions, entries=entries, name=str(model), limits=limits
    )
    return replace(request, data=data_files(request) | dict(args.data)) if args.data else request


def build(args: argparse.Namespace, request: Request, output: Path | None) -> Outcome:
    """Writes `output`, or with None only checks.

    What fails `verify` does not take its place, and nor do weights without their library.
    A server's client sees to that itself, as it compares the files that are there.
    """
    weights = request.weights_output
    if args.server or not (output and (request.options.verify or weights)):
        return _build(args, request, output)
    with (
        suppress(_Withheld),
        replacing(output) as unverified,
        replacing(weights) if weights else nullcontext() as new_weights,
    ):
        outcome = _build(args, replace(request, weights_output=new_weights), unverified)
        outcome.written &= not outcome.failed
        if not outcome.written:
            raise _Withheld
    return outcome


def _build(args: argparse.Namespace, request: Request, output: Path | None) -> Outcome:
    shown, is_remote = not args.quiet, bool(args.server)
    with showing_progress(str(request.model), bar=shown, lines=shown and is_remote) as progress:
        if is_remote:
            from onnxkiln.cli.remote import build_on_server

            return build_on_server(args, request, output, progress)
        if output and platform.system() != "Linux":
            raise CommandError(f"{NEEDS_LINUX}: use --server URL, or set ONNXKILN_SERVER")
        if not request.entries:
            frontend.open_early(request.model, request.limits)  # beside these imports
        from onnxkiln.driver.build import build as build_here
        from onnxkiln.linking.link_elf import start_linker
        from onnxkiln.linking.toolchain import is_warm

        def preparing(target: Target) -> None:
            if is_warm(target):
                return
            progress.step(f"preparing {target.platform.name}")
            # The default takes only seconds. A terminal shows the step.
            if shown and target.platform.name != "linux" and not is_terminal(sys.stderr):
                tell(f"preparing {target.platform.name}, once; it takes up to a minute")

        def starting(stage: str) -> None:
            progress.step(stage)
            if stage == "llvm" and _links_for_linux(request.options):
                start_linker(Path())

        try:
            watched = replace(request, on_stage=starting, on_linking=preparing)
            return build_here(watched, output)
        except InternalError as error:
            print_traceback_if_wanted()
            fault = Diagnostic("error", "internal-error", str(error), help=FAULT_ADVICE)
            return Outcome([fault])


def _links_for_linux(options: Choices) -> bool:
    return options.emit == "so" and options.resolved_target.platform.format == "elf"


def print_diagnostics(
    results: Sequence[tuple[Request, Outcome]],
    format: Format,
    stream: TextIO,
) -> None:
    reports = []
    for request, outcome in results:
        quotes_lines = format == "text" and any(d.location.line for d in outcome.diagnostics)
        sources = source_texts(request) if quotes_lines else {}
        reports.append(Report(str(request.model), outcome.diagnostics, sources, Path()))
    colour = is_terminal(stream) and not os.environ.get("NO_COLOR")
    print(render(reports, format, colour=colour), end="", file=stream, flush=True)


def status_of(outcome: Outcome) -> Exit:
    if any(each.code in _FAULT_CODES for each in outcome.diagnostics):
        return Exit.FAULT
    return Exit.MODEL if outcome.failed else Exit.OK


def _data_file(text: str) -> tuple[str, Path]:
    if "=" not in text or os.path.exists(text):
        return Path(text).name, existing_file(text)
    location, _, file = text.partition("=")
    return location, existing_file(file)
