"""A library whose weights are a file of their own, and new weights for such a library.

Both run the same passes, which know no learned value. If those give the same scheduled module, the
same code would be made from it. So new weights need neither lowering nor LLVM to be known to fit.
"""

from __future__ import annotations

import tempfile
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from shutil import copyfileobj
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from onnxkiln.basics.version import VERSION
from onnxkiln.codegen.weights import Weights
from onnxkiln.diagnostics import CompileError, Diagnostic, Location, Note
from onnxkiln.driver.choices import Choices
from onnxkiln.driver.digests import digest, node_digests, step_digests
from onnxkiln.driver.options import Options
from onnxkiln.driver.precision import plans
from onnxkiln.driver.request import Request
from onnxkiln.ir import Module, Op
from onnxkiln.linking.stored_description import read_description
from onnxkiln.linking.weights_file import stand_in, write_weights
from onnxkiln.prims.queries import tensor_type

_SHAPE_THE_CODE = ("target", "platform", "precision", "shape", "dim")
_CHOICES = ("kiln.precision", *plans.ATTRIBUTES)  # of the module, which `auto` makes from samples
_SHORT = 8  # so much of a digest is kept to explain a refusal, but never to decide one
_MOST_NOTES = 5
_LIBRARY_NAMES = ("model.so", "model.dll", "model.dylib", "model.wasm")
_COMPILE_AGAIN = "compile a new library for this model, with `weights=separate`"


class Record(BaseModel):
    """`weights` in a library's omCompilationInfo."""

    fits: str
    bytes: int
    options: dict[str, Any]
    choices: dict[Literal["kiln.precision", "kiln.plan", "kiln.activations"], str | dict[str, str]]
    nodes: str
    steps: str


class SeparateWeights:
    """Follows one compile. `wanted` is the record of the library that the weights must fit."""

    def __init__(self, model: Module, learned: Collection[Op], wanted: Record | None) -> None:
        self.wanted, self.weights = wanted, Weights()
        self._learned = learned if wanted else ()
        nodes = node_digests(model, learned)
        self._nodes = _joined(dict.fromkeys(nodes.values()))
        known = set(_split(wanted.nodes)) if wanted else set()
        new = (op for op, text in nodes.items() if wanted and text[:_SHORT] not in known)
        self._first_new = next(new, None)

    def repeat_choices(self, module: Module) -> None:
        if self.wanted:
            others = {name: each for name, each in module.attrs.items() if name not in _CHOICES}
            module.attrs = others | {str(name): each for name, each in self.wanted.choices.items()}

    def place(self, module: Module, options: Choices, target: str) -> None:
        """Gives each constant of the scheduled module its offset. Raises if they do not fit."""
        steps = list(step_digests(module, lambda constant: self.weights.add(constant).offset))
        ports = [(each.name, _ports(each.signature)) for each in module.entries]
        texts = [text for _, text in steps]
        self.size, self.fits = self.weights.size, digest(VERSION, target, ports, texts)
        chosen = {name: getattr(options, name) for name in _SHAPE_THE_CODE} | {"target": target}
        self.record = {
            "fits": self.fits,
            "bytes": self.size,
            "options": chosen,
            "choices": {name: module.attrs[name] for name in _CHOICES if name in module.attrs},
            "nodes": self._nodes,
            "steps": _joined(texts),
        }
        if self.wanted and (self.wanted.fits, self.wanted.bytes) != (self.fits, self.size):
            pairs = zip(steps, [*_split(self.wanted.steps), ""], strict=False)
            step = next((op for (op, text), old in pairs if text[:_SHORT] != old), None)
            if self._first_new:
                raise CompileError([_explain(self._first_new, self._learned)])
            raise CompileError([_explain_step(step, self._learned)])

    def stand_in(self) -> bytes:
        assert self.weights.size == self.size, "the code reads a constant that has no place"
        return stand_in(self.fits, self.size)

    def write(self, output: Path) -> None:
        tensors = [
            ("+".join(each.names[:3]) or "constant", each.offset, tensor_type(each.recipe.result))
            for each in self.weights.placed
        ]
        write_weights(output, self.fits, tensors, self.size, self.weights.stream())


def for_library(request: Request) -> tuple[Request, Record | None]:
    """For `emit=weights`: the request with the options of its library, and that one's record."""
    options = request.options
    if request.library is None and options.weights == "separate":
        return request, None
    if request.library is None:
        help = "give `library`: one that was compiled with `weights=separate`"
        raise _refusal("invalid-option", "`emit=weights` needs the library to fit them to", help)
    if request.plan is not None or options.precision == "auto":
        message = "`emit=weights` follows the precisions that its library was compiled with"
        raise _refusal("invalid-option", message, "leave `plan` and `precision` out")
    try:
        record = _record_of(request.library, request.limits.max_unpacked_bytes)
        chosen = {name: record.options[name] for name in _SHAPE_THE_CODE if name in record.options}
        own = Options(**chosen, emit="weights", weights="separate")
    except ValidationError:
        raise _refusal("invalid-option", "the library is damaged", _COMPILE_AGAIN) from None
    for name in _SHAPE_THE_CODE:
        given, has = getattr(options, name), getattr(own, name)
        if given != Options.model_fields[name].default and not _agree(name, options, own):
            message = f"`{name}` is {given!r}, but the library was compiled with {has!r}"
            raise _refusal("invalid-option", message, f"leave `{name}` out: the library has it")
    return replace(request, options=own), record


def _agree(name: str, given: Choices, own: Choices) -> bool:
    if name in ("target", "platform"):
        chosen = own.changed(**{name: getattr(given, name)})
        try:
            return chosen.resolved_target == own.resolved_target
        except ValueError:
            return False
    meaning = {"shape": "input_shapes", "dim": "dim_sizes"}.get(name, name)
    return bool(getattr(given, meaning) == getattr(own, meaning))


def _record_of(library: Path, most_bytes: int) -> Record:
    with tempfile.TemporaryDirectory(prefix="onnxkiln-") as folder:
        description = read_description(_unwrapped(library, Path(folder, "library"), most_bytes))
    if description is None:
        help = "give a library, a bundle or a wheel"
        raise _refusal("invalid-option", "`library` was not made by onnxkiln", help)
    info = description.info()
    if not info.get("weights"):
        raise _refusal("weights-misfit", "the library has its weights inside it", _COMPILE_AGAIN)
    if (version := info["compiler_version"]) != f"onnxkiln {VERSION}":
        message = f"the library was compiled by {version}, and this is {VERSION}"
        raise _refusal("weights-misfit", message, f"use that version, or {_COMPILE_AGAIN}")
    return Record.model_validate(info["weights"])


def _unwrapped(library: Path, scratch: Path, most_bytes: int) -> Path:
    """The file itself, or the library in it if it is a bundle or a wheel."""
    try:
        with zipfile.ZipFile(library) as archive:
            for each in archive.infolist():
                is_stored = each.compress_type == zipfile.ZIP_STORED
                is_library = each.filename.rpartition("/")[2] in _LIBRARY_NAMES
                if is_library and (is_stored or each.file_size <= most_bytes):
                    with archive.open(each) as member, scratch.open("wb") as copy:
                        copyfileobj(member, copy)
                    return scratch
    except (zipfile.BadZipFile, zlib.error, EOFError):
        pass
    return library


def _ports(signature: Any) -> object:
    """Without the example values, which come from the weights and change no code."""
    ports = (*signature.inputs, *signature.outputs)
    return [(p.name, p.kind, p.element_type.name, p.dims, p.labels) for p in ports]


def _explain(op: Op, learned: Collection[Op]) -> Diagnostic:
    name, notes = op.loc.node, []
    if op in learned:
        problem = f"the weight '{name}' is {op.results[0].type}, and the library has no such weight"
    elif op.name == "onnx.Constant":
        problem = f"the constant '{name}' has another value, and the code is specialised on it"
    elif not op.results:
        problem = "the model has other outputs"
    else:
        problem = f"the library has no node like '{name}', with these operands and attributes"
        weights = [each.op for each in op.operands if each.op and each.op in learned]
        notes = [Note(f"it reads the weight '{each.loc.node}'", each.loc) for each in weights]
    return _misfit(problem, op.loc, notes)


def _explain_step(op: Op | None, learned: Collection[Op]) -> Diagnostic:
    if op is None or not (node := op.loc.leaves()[0]).node or op.name == "func.return":
        return _misfit(
            "its entries, inputs or outputs have other names, types or sizes", Location()
        )
    problem = f"'{node.node}' needs other code: its sizes differ, or a value that it depends on"
    suspects = {
        e.loc.node or "": e.loc for e in learned if not np.isfinite(e.attrs.get("value", 0)).all()
    }
    notes = [
        Note(f"the weight '{name}' is not finite", suspects[name]) for name in sorted(suspects)
    ]
    return _misfit(problem, node, notes[:_MOST_NOTES])


def _misfit(problem: str, loc: Location, notes: Collection[Note] = ()) -> Diagnostic:
    message = f"these weights do not fit the library: {problem}"
    return Diagnostic("error", "weights-misfit", message, loc, tuple(notes), _COMPILE_AGAIN)


def _refusal(code: str, message: str, help: str) -> CompileError:
    return CompileError([Diagnostic("error", code, message, help=help)])


def _joined(digests: Collection[str]) -> str:
    return "".join(each[:_SHORT] for each in digests)


def _split(joined: str) -> list[str]:
    return [joined[at : at + _SHORT] for at in range(0, len(joined), _SHORT)]
