"""Runs bundles for other platforms: under Wine, under musl's loader, in Node and in Chromium.

To a C program, a value is its type, rank and sizes as 64-bit words, and then its elements. A
string is its length and its bytes, and an element of a sequence or optional is a value.
"""

import base64
import io
import json
import math
import os
import shutil
import struct
import subprocess
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

import onnxkiln
from onnxkiln.ir import DType
from onnxkiln.linking.toolchain import RUNTIME_SOURCES
from support.libraries import run_program
from support.programs import require_program

CLIENTS = Path(__file__).parents[1] / "platforms" / "clients"
_STRING, _SEQUENCE, _OPTIONAL = 8, 126, 127
_INCLUDES = (f"-I{RUNTIME_SOURCES}", f"-I{CLIENTS.parents[1] / 'runtime' / 'clients'}")
_NODE_SCRIPT = """
import { readFileSync } from "node:fs";
import { run } from "./run_json.mjs";
console.log(JSON.stringify(await run(JSON.parse(readFileSync(0)))));
"""


def unpack(folder, model, **options):
    folder.mkdir(exist_ok=True)
    onnxkiln.compile(model, emit="bundle", **options).save(folder / "bundle.zip")
    with zipfile.ZipFile(folder / "bundle.zip") as bundle:
        bundle.extractall(folder)
    (folder / "bundle.zip").unlink()
    return folder


def ports_of(bundle, side):
    return json.loads((bundle / "manifest.json").read_text())[side]


class _Native:
    """A platform with the C interface. `cpu` is the code that the last run chose."""

    def __init__(self, folder):
        self._runner = folder / "run_file.exe"

    def build(self, bundle, *sources, link=True):
        flags = ("-O1", "-Wall", "-Wextra", "-Werror", *_INCLUDES)
        libraries = self.libraries if link else ()
        compiler = require_program(self.compiler)
        run_program(compiler, *flags, *sources, *libraries, "-o", "program.exe", cwd=bundle)
        return bundle / "program.exe"

    def start(self, program, *arguments, **variables):
        command, environment = (*self.prefix, program, *arguments), self.environment | variables
        return run_program(*command, cwd=program.parent, env=environment)

    def run(self, bundle, feeds, **variables):
        if not self._runner.exists():
            shutil.copy(self.build(bundle, CLIENTS / "run_file.c"), self._runner)
        ports = ports_of(bundle, "inputs")
        values = [_pack(port, port["kind"], feeds.get(port["name"])) for port in ports]
        (bundle / "request").write_bytes(b"".join([_head(_SEQUENCE, [len(values)]), *values]))
        program = Path(shutil.copy(self._runner, bundle))
        self.cpu = self.start(program, "request", "reply", **variables).strip()
        reply = _unpack(io.BytesIO((bundle / "reply").read_bytes()))
        if not isinstance(reply, list):
            raise onnxkiln.RunError(reply.item())
        return reply


class Musl(_Native):
    options = (("platform", "linux-musl"),)
    compiler, libraries = "musl-gcc", ("-L.", "-l:model.so", "-Wl,-rpath,$ORIGIN")
    prefix = ()

    def __init__(self, folder):
        super().__init__(folder)
        self.environment = {"ONNXKILN_THREADS": "2"}


class Wine(_Native):
    options = (("platform", "windows"),)
    compiler, libraries = "x86_64-w64-mingw32-gcc", ("model.lib",)

    def __init__(self, folder):
        super().__init__(folder)
        self.prefix, self._home = (require_program("wine"),), folder / "wine"
        self.environment = os.environ | {
            "WINEPREFIX": str(self._home),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml=",  # or it would offer to download them
            "ONNXKILN_THREADS": "2",
        }

    def __enter__(self):
        """Its services start now, as they would keep a program's pipes open."""
        self._home.mkdir()
        self._quietly(require_program("wineserver"), "--persistent=600")
        self._quietly(*self.prefix, "wineboot", "--init")
        return self

    def __exit__(self, *_):
        self._quietly(require_program("wineserver"), "--kill")  # that of this prefix alone
        shutil.rmtree(self._home, ignore_errors=True)

    def _quietly(self, *command):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(command, env=self.environment, check=True, timeout=300, **streams)


class _JavaScript:
    options = (("target", "wasm32"),)

    def run(self, bundle, feeds):
        shutil.copy(CLIENTS / "run_json.mjs", bundle)
        reply = self._call(bundle, {name: _to_json(value) for name, value in feeds.items()})
        if isinstance(reply, str):
            raise onnxkiln.RunError(reply)
        ports = ports_of(bundle, "outputs")
        return [_from_json(each, port["code"]) for each, port in zip(reply, ports, strict=True)]


class Node(_JavaScript):
    def script(self, bundle, text, given=None):
        command = (require_program("node"), "--input-type=module", "--eval", text)
        return run_program(*command, cwd=bundle, input=json.dumps(given))

    def _call(self, bundle, inputs):
        return json.loads(self.script(bundle, _NODE_SCRIPT, inputs))


class Chromium(_JavaScript):
    def __init__(self, browser):
        self._browser = browser

    def _call(self, bundle, inputs):
        with _serving(bundle) as url, self._browser.new_page() as page:
            page.goto(url)
            script = "async (inputs) => (await import('./run_json.mjs')).run(inputs)"
            return page.evaluate(script, inputs)


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def _serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def _head(code, shape):
    return struct.pack(f"<{2 + len(shape)}q", code, len(shape), *shape)


def _pack(port, kind, value):
    if kind.startswith("optional"):
        inner = "tensor" if kind == "optional" else "sequence"
        parts = [] if value is None else [_pack(port, inner, value)]
        return b"".join([_head(_OPTIONAL, [len(parts)]), *parts])
    if kind == "sequence":
        parts = [_pack(port, "tensor", each) for each in value]
        return b"".join([_head(_SEQUENCE, [len(parts)]), *parts])
    if port["code"] != _STRING:
        return _head(port["code"], value.shape) + value.tobytes()
    texts = (text.encode() for text in value.flat)
    return _head(_STRING, value.shape) + b"".join(struct.pack("<q", len(t)) + t for t in texts)


def _unpack(file):
    def word():
        return struct.unpack("<q", file.read(8))[0]

    code = word()
    shape = [word() for _ in range(word())]
    count = math.prod(shape)
    if code in (_SEQUENCE, _OPTIONAL):
        elements = [_unpack(file) for _ in range(count)]
        return elements if code == _SEQUENCE else next(iter(elements), None)
    if code == _STRING:
        return np.array([file.read(word()).decode() for _ in range(count)], object).reshape(shape)
    dtype = DType.from_code(code).numpy
    return np.frombuffer(file.read(count * dtype.itemsize), dtype).reshape(shape)


def _to_json(value):
    if value is None or isinstance(value, list):
        return value and [_to_json(each) for each in value]
    if value.dtype.kind in "OU":
        return {"data": value.ravel().tolist(), "dims": value.shape}
    name, bits = value.dtype.name, 8 * value.itemsize
    if name in ("float32", "float64", "int8", "int16", "int32", "int64"):
        array = name.title()
    else:
        array = f"Float{bits // 2}" if value.dtype.kind == "c" else f"Uint{bits}"
    array = f"Big{array}" if array.endswith("nt64") else array
    data = base64.b64encode(value.tobytes()).decode()
    return {"array": f"{array}Array", "data": data, "dims": value.shape}


def _from_json(value, code):
    if value is None or isinstance(value, list):
        return value and [_from_json(each, code) for each in value]
    if code == _STRING:
        return np.array(value["data"], object).reshape(value["dims"])
    dtype = DType.from_code(code).numpy
    return np.frombuffer(base64.b64decode(value["data"]), dtype).reshape(value["dims"])
