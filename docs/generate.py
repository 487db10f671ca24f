"""Rewrites the parts of the reference that come from the code. `make docs` runs it.

Such a part stands between `<!-- generated: NAME -->` and `<!-- end -->`, and is what the function
of that name gives.
"""

import argparse
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, get_args, get_origin

from prometheus_client.metrics import MetricWrapperBase
from pydantic import BaseModel

from onnxkiln import Options
from onnxkiln.cli import COMMANDS, build_parser
from onnxkiln.cli.flags import default_text
from onnxkiln.diagnostics.codes import CODES, CURES
from onnxkiln.driver.limit_settings import LimitSettings
from onnxkiln.frontend.schemas import catalog
from onnxkiln.frontend.schemas.schema import newest_opset
from onnxkiln_service import metrics as service_metrics
from onnxkiln_service.api.app import create_app
from onnxkiln_service.api.problems import MEANINGS
from onnxkiln_service.sandbox.messages import Part
from onnxkiln_service.settings import Settings

DOCS = Path(__file__).parent
_GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
PARTS: dict[str, Callable[[], str]] = {}
_FILES = get_args(Part)


def part(function: Callable[[], str]) -> Callable[[], str]:
    PARTS[function.__name__] = function
    return function


def regenerated(page: str) -> str:
    return _GENERATED.sub(lambda found: f"{found[1]}\n{PARTS[found[2]]()}\n\n{found[3]}", page)


@part
def options() -> str:
    return _table(("Option", "Meaning"), _fields(Options))


@part
def files() -> str:
    flags = [each for each in _flags("compile") if each.dest in _FILES]
    return _table(("File", "Meaning"), ((f"`{each.dest}`", _help(each)) for each in flags))


@part
def settings() -> str:
    rows = (row for row in _fields(Settings) if row not in _fields(LimitSettings))
    return _table(("Setting", "Meaning"), rows)


@part
def limits() -> str:
    return _table(("Limit", "What it bounds"), _fields(LimitSettings))


@part
def commands() -> str:
    rows = ((f"`onnxkiln {name}`", _sentence(summary)) for name, summary in COMMANDS.items())
    return _table(("Command", "Purpose"), rows)


@part
def compile_flags() -> str:
    return _flag_table(each for each in _flags("compile") if each not in _onnx_mlir_flags())


@part
def onnx_mlir_flags() -> str:
    return _flag_table(_onnx_mlir_flags())


@part
def run_flags() -> str:
    return _flag_table(_flags("run"), shared=())


@part
def opt_flags() -> str:
    return _flag_table(_flags("opt"))


@part
def routes() -> str:
    app: Any = create_app(SimpleNamespace(settings=Settings.model_construct()))
    while not hasattr(app, "openapi"):
        app = app.app
    described: set[str] = set(Options.model_fields)
    rows = []
    for path, operations in app.openapi()["paths"].items():
        for method, operation in operations.items():
            words = [f"{operation['summary']}.", operation.get("description", "")]
            for each in operation.get("parameters", ()):
                if each["in"] == "query" and each["name"] not in described:
                    described.add(each["name"])
                    choices = _choices(each["schema"].get("enum", ()))
                    words.append(f"`?{each['name']}=`: {each.get('description', choices)}")
            rows.append((f"`{method.upper()} {path}`", " ".join(words)))
    return _table(("Route", "Purpose"), rows)


@part
def statuses() -> str:
    return _table(("Status", "Cause"), ((str(status), text) for status, text in MEANINGS.items()))


@part
def metrics() -> str:
    rows = []
    for metric in vars(service_metrics).values():
        if isinstance(metric, MetricWrapperBase):
            (family,) = metric.describe()
            name = family.name + "_total" * (family.type == "counter")
            labels = f"{{{','.join(metric._labelnames)}}}" if metric._labelnames else ""
            rows.append((f"`{name}{labels}`", family.documentation))
    return _table(("Metric", "Meaning"), rows)


@part
def codes() -> str:
    rows = ((f"`{code}`", f"{cause} {CURES[code]}") for code, cause in CODES.items())
    return _table(("Code", "Cause and cure"), rows)


@part
def operators() -> str:
    entries = catalog.operators()
    count = sum(bool(entry["supported_versions"]) for entry in entries)
    blocks = [f"The compiler supports {count} operators, in opsets 1 to {newest_opset('')}."]
    for domain, group in groupby(entries, key=lambda entry: entry["domain"]):
        supported, missing = [], []
        for entry in group:
            gaps = [each for each in entry["versions"] if each not in entry["supported_versions"]]
            if not entry["supported_versions"]:
                missing.append(entry["name"])
            else:
                versions = f" (not version {', '.join(map(str, gaps))})" if gaps else ""
                supported.append(entry["name"] + versions)
        blocks += [f"## {domain}", ", ".join(supported)]
        blocks += [f"**Not supported:** {', '.join(missing)}"] if missing else []
    return "\n\n".join(textwrap.fill(block, 120) for block in blocks if block)


def _fields(model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    for name, field in model.model_fields.items():
        words, default = [field.description or ""], field.default
        if get_origin(field.annotation) is Literal:
            choices = get_args(field.annotation)
            if not all(each == default or f"`{each}`" in words[0] for each in choices):
                words.append(_choices(choices))
        if (text := default_text(name, default)) is not None:
            words.append(f"Default: `{text}`.")
        yield f"`{name}`", " ".join(words)


def _parser(command: str) -> argparse.ArgumentParser:
    return build_parser(command)._subparsers._group_actions[0].choices[command]


_COMPILE = _parser("compile")


def _flags(command: str) -> list[argparse.Action]:
    parser = _COMPILE if command == "compile" else _parser(command)
    return [each for each in parser._actions if each.option_strings and each.dest != "help"]


def _onnx_mlir_flags() -> list[argparse.Action]:
    (group,) = (each for each in _COMPILE._action_groups if "onnx-mlir" in (each.title or ""))
    return group._group_actions


def _flag_table(
    flags: Iterable[argparse.Action],
    shared: Sequence[str] = (*Options.model_fields, *LimitSettings.model_fields, *_FILES),
) -> str:
    """Leaves out the `shared` ones, which have tables of their own."""
    rows = []
    for flag in flags:
        if flag.dest not in shared and flag.help != argparse.SUPPRESS:
            names = [name for name in flag.option_strings if f"-{name}" not in flag.option_strings]
            value = f"{{{','.join(flag.choices)}}}" if flag.choices else flag.metavar
            rows.append((f"`{', '.join(names)}{f' {value}' if value else ''}`", _help(flag)))
    return _table(("Flag", "Meaning"), rows)


def _help(flag: argparse.Action) -> str:
    return _sentence(flag.help or "")


def _sentence(text: str) -> str:
    is_word = re.match(r"[a-z]+\b(?!-)", text) and not text.startswith("json")
    return (text[0].upper() + text[1:] if is_word else text).rstrip(".") + "."


def _choices(values: Iterable[str]) -> str:
    return f"One of {', '.join(f'`{value}`' for value in values)}."


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        texts = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
        return f"| {' | '.join(texts)} |"

    return "\n".join([line(heading), "|" + "---|" * len(heading), *map(line, rows)])


if __name__ == "__main__":
    for path in DOCS.rglob("*.md"):
        path.write_text(regenerated(path.read_text(encoding="utf-8")), encoding="utf-8")
