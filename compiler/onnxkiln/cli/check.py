"""`onnxkiln check`: the diagnostics of models, without generating code."""

from __future__ import annotations

import argparse
import sys

from onnxkiln.cli import building
from onnxkiln.cli.arguments import existing_file
from onnxkiln.cli.exits import Exit
from onnxkiln.cli.flags import add_fields, read_options
from onnxkiln.cli.progress import count_of, tell
from onnxkiln.driver.choices import Choices


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", type=existing_file, nargs="+", metavar="MODEL")
    fields = Choices.declarations()
    add_fields(parser, "model", fields, skip=fields.keys() - {"shape", "dim"})
    building.add_arguments(parser)


def run(args: argparse.Namespace) -> Exit:
    options = read_options(args)
    requests = [building.make_request(args, model, options) for model in args.models]
    results = [(request, building.build(args, request, None)) for request in requests]
    building.print_diagnostics(results, args.format, sys.stdout)
    if not args.quiet:
        severities = [d.severity for _, outcome in results for d in outcome.diagnostics]
        errors, warnings = (count_of(severities.count(s), s) for s in ("error", "warning"))
        tell(f"checked {count_of(len(results), 'model')}: {errors}, {warnings}")
    return max(building.status_of(outcome) for _, outcome in results)
