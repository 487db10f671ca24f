"""`onnxkiln serve`: the API, the web UI and workers in one process."""

from __future__ import annotations

import argparse

from onnxkiln.cli.exits import CommandError, Exit
from onnxkiln.cli.flags import add_fields, read_fields
from onnxkiln_service.settings import Settings, StartupError

SETTINGS_TITLE = "settings (also read from the environment: --data-dir is ONNXKILN_DATA_DIR)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fields(parser, SETTINGS_TITLE, Settings.model_fields, skip=("worker_port",))


def run(args: argparse.Namespace) -> Exit:
    settings = read_fields(Settings, args)
    from onnxkiln_service.main import serve

    try:
        serve(settings)
    except StartupError as error:
        raise CommandError(str(error)) from None
    return Exit.OK
