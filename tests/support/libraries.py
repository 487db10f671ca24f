"""Compiles small models, and C programs that use them."""

import re
import subprocess
import zipfile

import onnxkiln
from support.programs import require_program

# It takes as long as its input says.
COUNTING = """g (int64 n) => (int64 total) <int64 zero = {0}, int64 one = {1}> {
    total = Loop(n, "", zero) <body = step (int64 i, bool go, int64 old) => (bool on, int64 new) {
        on = Identity(go)
        new = Add(old, one)
    }>
}"""


def model_text(graph):
    """A model in ONNX's text syntax, from the text of its graph."""
    return f'<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>\n{graph}'.encode()


def compile_to(path, graph, **options):
    onnxkiln.compile(model_text(graph), **{"target": "host", **options}).save(path)
    return path


def unpack_bundle(folder, graph, **options):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(compile_to(folder / "b.zip", graph, emit="bundle", **options)) as bundle:
        bundle.extractall(folder)
    return folder


def build_program(folder, *arguments, compiler="gcc"):
    """Headers and libraries are looked for in `folder`, where the program goes too."""
    flags = ["-Wall", "-Wextra", "-Werror", "-pthread", "-I.", "-L.", f"-Wl,-rpath,{folder}"]
    run_program(require_program(compiler), *flags, *arguments, "-o", "program", cwd=folder)
    return folder / "program"


def run_program(*command, **keywords):
    """Its standard output. It must succeed, and write no errors."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **keywords)
    # Now and then, Wine itself says this of a thread that the end of the process cuts off.
    # ONNX Runtime says the other under Wine, where it finds no graphics.
    remarks = r"(?m)^(wine client error:|Failed to create DXGI factory).*\n?"
    errors = re.sub(remarks, "", done.stderr)
    assert (done.returncode, errors) == (0, ""), done.stdout + done.stderr
    return done.stdout
