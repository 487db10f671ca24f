"""The public surface of the installed onnxkiln, as lines that a later release may only add to.

With a release's own Python, `python surface.py > data/VERSION/surface.txt` records that release.
"""

import inspect
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import onnxkiln
import onnxkiln.backend
from onnxkiln.cli import COMMANDS, build_parser
from onnxkiln.diagnostics.codes import CODES
from onnxkiln.linking.toolchain import RUNTIME_SOURCES
from onnxkiln_service.api.app import create_app
from onnxkiln_service.settings import Settings

UNDOCUMENTED = ("count", "index", "fuse", "leaves", "names", "parts", "quote")
MODEL = b'<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] y) { y = Neg(x) }'


def python_names(artifact, library):
    for module in (onnxkiln, onnxkiln.backend):
        for name in module.__all__:
            yield from _described(f"{module.__name__}.{name}", getattr(module, name))
    model = onnxkiln.load(library)
    diagnostic = onnxkiln.check(MODEL.replace(b"Neg(x)", b"Neg(absent)"))[0]
    for value in (artifact, model, model.inputs[0], diagnostic, diagnostic.location):
        yield from (f"{type(value).__name__}().{name}" for name in _public(dir(value)))


def _described(path, value):
    yield path
    if value is onnxkiln.Options:
        yield from (f"{path}({name}=)" for name in value.model_fields)
    elif inspect.isclass(value):
        if value is onnxkiln.InferenceSession:  # programs make no other with arguments
            yield from _arguments(path, value)
        for name in _public(vars(value)):
            yield from _described(f"{path}.{name}", getattr(value, name))
    elif callable(value):
        yield from _arguments(path, value)


def _arguments(path, function):
    """A line for each way to pass each argument, and for each that may be left out."""
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name == "self":
            continue
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{path}({each.name} at {position})"
        if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{path}({each.name}=)"
        if each.kind is each.VAR_KEYWORD:
            yield f"{path}(**)"
        if each.default is not each.empty:
            yield f"{path}(without {each.name})"


def _public(names):
    return [name for name in names if not name.startswith("_") and name not in UNDOCUMENTED]


def flags():
    for command in COMMANDS:
        parser = build_parser(command)._subparsers._group_actions[0].choices[command]
        for action in parser._actions:
            for flag in action.option_strings:
                yield f"onnxkiln {command} {flag}"
                yield from (f"onnxkiln {command} {flag} {each}" for each in action.choices or ())


def settings():
    return [f"ONNXKILN_{name.upper()}" for name in Settings.model_fields]


def routes():
    app = create_app(SimpleNamespace(settings=Settings()))
    while not hasattr(app, "openapi"):
        app = app.app
    description = app.openapi()
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield from (f"{route} -> {status}" for status in operation["responses"])
            for parameter in operation.get("parameters", ()):
                name = f"{route} {parameter['name']}"
                yield name
                yield from (f"{name}={each}" for each in parameter["schema"].get("enum", ()))
            form = operation.get("requestBody", {}).get("content", {}).get("multipart/form-data")
            if form:
                names = [*form["schema"]["properties"], *form["schema"]["patternProperties"]]
                yield from (f"{route} part {name.strip('^$')}" for name in names)
    for name, schema in description["components"]["schemas"].items():
        yield from (f"JSON {name}.{field}" for field in schema.get("properties", ()))


def codes():
    return [f"diagnostic {code}" for code in CODES]


def c_symbols(library):
    command = ["nm", "--dynamic", "--defined-only", "--format=just-symbols", library]
    header = (RUNTIME_SOURCES / "onnxkiln.h").read_text()  # the other symbols are private
    names = subprocess.check_output(command, text=True).split()
    return [
        f"C {name}" for name in names if re.search(rf"\b{name.removesuffix('_tagged')}\b", header)
    ]


def surface():
    artifact = onnxkiln.compile(MODEL, tag="tagged")
    with tempfile.TemporaryDirectory() as folder:
        artifact.save(library := Path(folder, "model.so"))
        compiled = [*python_names(artifact, library), *c_symbols(library)]
    return sorted({*compiled, *flags(), *settings(), *routes(), *codes()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
