"""`onnxkiln.compile` on a server, for sessions. The library is for the machine that asks."""

from __future__ import annotations

import json
import os
import tempfile
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxkiln.api import Artifact, _request
from onnxkiln.cli.exits import CommandError
from onnxkiln.cli.progress import Progress
from onnxkiln.cli.remote import build_on_server
from onnxkiln.diagnostics import CompileError
from onnxkiln.target import host_platform, resolve_target


def compile_on_server(
    server: str, token: str | None, model: Any, options: Mapping[str, Any]
) -> Artifact:
    """Raises CompileError, or ConnectionError if the server does not serve."""
    here = host_platform()
    chosen = {"platform": here and here.name, **options}
    chosen["target"] = resolve_target(options["target"]).name
    token = token or os.environ.get("ONNXKILN_TOKEN")
    with tempfile.TemporaryDirectory(prefix="onnxkiln-") as name:
        folder, functions = Path(name), chosen.pop("functions", None) or []
        functions = functions if isinstance(functions, list | tuple) else [functions]
        request = _request(
            _as_file(model, folder / "model.onnx"),
            chosen.pop("data", None),
            [_as_file(each, folder / f"functions-{i}.onnx") for i, each in enumerate(functions)],
            _as_folder(chosen.pop("inputs", None), folder / "inputs"),
            _as_plan(chosen.pop("plan", None), folder / "plan.json"),
            chosen,
        )
        artifact = Artifact(request.options.extension)
        arguments = Namespace(server=server, token=token, retry_for=None)
        try:
            outcome = build_on_server(arguments, request, artifact._temporary_file, Progress())
        except CommandError as error:
            raise ConnectionError(str(error)) from None
    if outcome.failed:
        raise CompileError(outcome.diagnostics, outcome.reports)
    return artifact


def _as_file(source: Any, path: Path) -> Path:
    if isinstance(source, str | os.PathLike):
        return Path(source)
    path.write_bytes(source.SerializeToString() if hasattr(source, "SerializeToString") else source)
    return path


def _as_plan(plan: Any, path: Path) -> Any:
    return _as_file(json.dumps(plan).encode(), path) if isinstance(plan, Mapping) else plan


def _as_folder(inputs: Any, folder: Path) -> Path | None:
    if inputs is None or isinstance(inputs, str | os.PathLike):
        return None if inputs is None else Path(inputs)
    folder.mkdir()
    for i, sample in enumerate([inputs] if isinstance(inputs, Mapping) else inputs):
        arrays: dict[str, Any] = {name: np.asarray(value) for name, value in sample.items()}
        texts = {name: x.astype(str) for name, x in arrays.items() if x.dtype == object}
        np.savez(folder / f"{i:06}.npz", **arrays | texts)
    return folder
