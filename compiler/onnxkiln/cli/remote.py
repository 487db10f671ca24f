"""A build on a server, with the outcome that a local one would have."""

from __future__ import annotations

import argparse
import ipaddress
import shutil
import signal
import sys
import tempfile
import threading
import zipfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from onnxkiln.basics.files import replacing
from onnxkiln.basics.weights_names import weights_beside
from onnxkiln.cli.client import Client, Job, ServerError
from onnxkiln.cli.exits import CommandError, Exit
from onnxkiln.cli.inspection import data_files, model_files
from onnxkiln.cli.progress import Progress
from onnxkiln.cli.uploading import Part, Span
from onnxkiln.diagnostics import from_json
from onnxkiln.driver.options import Options
from onnxkiln.driver.request import Outcome, Request
from onnxkiln.reports.sample_files import input_files

_STATUSES = {400: Exit.USAGE, 401: Exit.USAGE, 403: Exit.USAGE, 413: Exit.MODEL, 422: Exit.MODEL}


def build_on_server(
    args: argparse.Namespace, request: Request, output: Path | None, progress: Progress
) -> Outcome:
    emit = request.options.emit if output else "tensor"
    options = Options(**vars(request.options)).model_dump(mode="json", exclude_defaults=True) | {
        "emit": emit
    }
    if not output:
        options["elide"] = True  # or a check would store the weights again, as text
    outputs = {emit: output} if output else {}
    if output and request.options.has_weights_beside:
        outputs["weights"] = request.weights_output or weights_beside(output)
    client = Client(_url(args.server), _token(args.token), progress, args.retry_for)
    try:
        with (
            closing(client),
            tempfile.TemporaryDirectory(prefix="onnxkiln-") as scratch_folder,
            ThreadPoolExecutor(1) as pool,
        ):
            earlier = pool.submit(_digests_of, outputs)  # while the model is hashed
            parts = list(_parts(request, Path(scratch_folder)))
            job = client.submit(parts, options)
            progress.say(f"job {job['id']}")
            with _cancelled_if_stopped(client, job):
                job = client.follow(job)
            if job["status"] == "cancelled":
                raise ServerError(f"job {job['id']} was cancelled")
            outcome = _outcome(job, parts)
            is_withheld = outcome.failed and (request.options.verify or len(outputs) > 1)
            if output and emit in job["artifacts"] and not is_withheld:
                _download(client, job, outputs, earlier.result())
                outcome.written = True
            return outcome
    except ServerError as error:
        hint = " (set ONNXKILN_TOKEN, or give --token)" if error.status == 401 else ""
        raise CommandError(f"{error}{hint}", _STATUSES.get(error.status or 0, Exit.FAULT)) from None


def _digests_of(outputs: Mapping[str, Path]) -> dict[str, str]:
    digests = {}
    for emit, path in outputs.items():
        with suppress(OSError):  # one that cannot be read can still be replaced
            if path.is_file():
                digests[emit] = Span.of(path).sha256
    return digests


def _download(
    client: Client, job: Job, outputs: Mapping[str, Path], earlier: Mapping[str, str]
) -> None:
    """The files that have changed. None takes its place until all have come."""
    listed = {emit: job["artifacts"][emit].get("sha256") for emit in outputs}
    unchanged = [emit for emit, digest in earlier.items() if digest == listed[emit]]
    with ExitStack() as replacements:
        for emit, path in outputs.items():
            if emit not in unchanged:
                client.download(job, emit, replacements.enter_context(replacing(path)))
    for emit in unchanged:
        outputs[emit].touch()  # for `make`


def _url(text: str) -> str:
    try:
        url = httpx.URL(text if "://" in text else f"https://{text}")
        if "://" not in text and _is_loopback(url.host):
            url = httpx.URL(f"http://{text}")
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) <= 65535:
            return str(url)
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise CommandError(f"--server: {text!r} is not an http:// or https:// URL")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _token(text: str | None) -> str:
    token = (text or "").strip()  # a secret read from a file often ends in a newline
    if not (token.isascii() and token.isprintable()):
        raise CommandError("the token holds characters that no token has")
    return token


def _parts(request: Request, folder: Path) -> Iterator[Part]:
    for path in model_files(request):
        yield Part("model", path.name, Span.of(path))
    data = data_files(request) if request.data is None else request.data
    for location, path in data.items():
        yield Part("data", location, Span.of(path))
    for path in request.functions:
        yield Part("functions", path.name, Span.of(path))
    if isinstance(request.plan, Path):
        yield Part("plan", request.plan.name, Span.of(request.plan))
    if request.library:
        yield Part("library", request.library.name, Span.of(request.library))
    if isinstance(request.inputs, Path) and request.inputs.is_dir():
        with zipfile.ZipFile(path := folder / "inputs.npz", "w") as archive:
            for each in input_files(request.inputs):
                # Without its time, which each checkout changes and the server's cache would see.
                entry = zipfile.ZipInfo(each.relative_to(request.inputs).as_posix())
                entry.file_size = each.stat().st_size
                with each.open("rb") as source, archive.open(entry, "w") as destination:
                    shutil.copyfileobj(source, destination)
        yield Part("inputs", path.name, Span.of(path))
    elif isinstance(request.inputs, Path):
        yield Part("inputs", request.inputs.name, Span.of(request.inputs))


@contextmanager
def _cancelled_if_stopped(client: Client, job: Job) -> Iterator[None]:
    """Frees the server's worker on Ctrl-C, and when a CI system stops the step."""
    if threading.current_thread() is not threading.main_thread():  # which alone has signals
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        client.cancel(job)
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)


def _outcome(job: Job, parts: list[Part]) -> Outcome:
    paths = {part.filename: str(part.content.path) for part in reversed(parts)}
    diagnostics = [from_json(_with_paths(each, paths)) for each in job["diagnostics"]]
    outcome = Outcome(diagnostics, reports=job["reports"])
    if job["status"] == "failed" and not outcome.failed:
        raise ServerError(f"job {job['id']} failed, and the server did not say why")
    return outcome


def _with_paths(value: Any, paths: Mapping[str, str]) -> Any:
    """The server knows a file by its name alone, but editors and annotations need its path."""
    if isinstance(value, list):
        return [_with_paths(each, paths) for each in value]
    if isinstance(value, dict):
        return {
            key: paths.get(each, each) if key == "file" else _with_paths(each, paths)
            for key, each in value.items()
        }
    return value
