"""`onnxkiln worker`: workers alone, on a database and a bucket that they share with a server."""

from __future__ import annotations

import argparse

from onnxkiln.cli.exits import CommandError, Exit
from onnxkiln.cli.flags import add_fields, read_fields
from onnxkiln_service.cli.serve import SETTINGS_TITLE
from onnxkiln_service.settings import Settings, StartupError

_API_ONLY = (
    "port",
    "tokens",
    "tokens_file",
    "retired_tokens",
    "max_upload_bytes",
    "max_upload_parts",
    "max_upload_pause_seconds",
    "max_download_pause_seconds",
    "max_connections",
    "keep_alive_seconds",
    "max_queued_jobs",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fields(parser, SETTINGS_TITLE, Settings.model_fields, skip=_API_ONLY)


def run(args: argparse.Namespace) -> Exit:
    settings = read_fields(Settings, args)
    from onnxkiln_service.main import work

    try:
        work(settings)
    except StartupError as error:
        raise CommandError(str(error)) from None
    return Exit.OK
