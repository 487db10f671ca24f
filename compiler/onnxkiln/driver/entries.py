"""Several models in one library. Each is read and inferred alone, and becomes an entry."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from onnxkiln import frontend
from onnxkiln.diagnostics import CompileError, Diagnostic, Location
from onnxkiln.diagnostics.report import IMPORTED_DUMP
from onnxkiln.driver.reading import read_request
from onnxkiln.driver.request import Entry, Request
from onnxkiln.driver.resume import refuse_disguised_dump, resume
from onnxkiln.driver.stages import STAGES
from onnxkiln.frontend.infer.inputs_outputs import port_names, symbols_in
from onnxkiln.ir import Array, Module, Op
from onnxkiln.ir.recipes import in_order, recipes_in
from onnxkiln.prims.constants import same_elements, sample_of

# Smaller weights, such as biases, are often equal by chance, and cost little to store again.
_LEAST_SHARED = 4096

Setting = TypeVar("Setting")


class Models:
    """The `imported` modules of a request that has `entries`."""

    def __init__(self, request: Request, wanted: Collection[str]) -> None:
        _check_request(request, wanted)
        self._request, self._modules = request, []
        self.used_files: set[Path] | None = set()
        for entry in request.entries:
            with _naming(entry):
                alone = replace(request, model=entry.model, name=entry.file, originals=())
                module, used = read_request(alone)
                refuse_disguised_dump(module, entry.model)
                if not STAGES.get(module.attrs["kiln.stage"], STAGES["loops"]).is_onnx:
                    raise _refusal("dump-mismatch", "a dump past `inferred` is compiled alone")
                self.target = resume(module, request.options, wanted)
            self._modules.append(module)
            both = self.used_files is not None and used is not None
            self.used_files = {*(self.used_files or ()), *(used or ())} if both else None

    def joined(self) -> Module:
        """All their functions side by side, to look at and not to compile."""
        functions = [function for module in self._modules for function in module.functions]
        return Module(functions, self._modules[0].attrs)

    def elaborate(self, learned: Collection[Op]) -> tuple[Module | None, list[Diagnostic]]:
        """The `tensor` stage, unless a model has errors."""
        options, diagnostics, done = self._request.options, [], []
        shapes = _apportion(options.input_shapes, map(_input_names, self._modules))
        dims = _apportion(options.dim_sizes, map(_size_names, self._modules, shapes))
        for entry, module, shape, dim in zip(
            self._request.entries, self._modules, shapes, dims, strict=True
        ):
            with _naming(entry):
                result = frontend.elaborate(
                    module, shape=shape, dim=dim, limits=self._request.limits, learned=learned
                )
            diagnostics += [_in_file(each, entry) for each in result.diagnostics]
            if result.tensor is not None:
                result.tensor.functions[0].name = entry.name
                _relocate(result.tensor, entry)
                done.append(result.tensor)
            _relocate(module, entry)
        if len(done) < len(self._modules):
            return None, diagnostics
        _share_learned_weights(done)
        attrs = {name: value for each in reversed(done) for name, value in each.attrs.items()}
        return Module([each.functions[0] for each in done], attrs), diagnostics


def _check_request(request: Request, wanted: Collection[str]) -> None:
    for name, count in Counter(each.name for each in request.entries).items():
        if count > 1:
            message = f"{count} models would be the entry '{name}': give their files other names"
            raise _refusal("invalid-option", message)
        if not (name and name.isprintable()):
            raise _refusal("invalid-option", f"{name!r} cannot be the name of an entry")
    options = request.options
    for_one = [f"emit={each}" for each in wanted if STAGES[each].is_onnx or each == "onnxruntime"]
    for_one += [name for name in ("verify", "profile") if getattr(options, name)]
    for_one += ["precision=auto"] if options.precision == "auto" else []
    if for_one:
        raise _refusal("invalid-option", f"`{for_one[0]}` takes one model, and not several entries")


def _input_names(module: Module) -> Collection[str]:
    (function,) = module.entries
    return port_names(function, "input", len(function.body.args))


def _size_names(module: Module, shapes: dict[str, tuple[int | str, ...]]) -> Collection[str]:
    own = symbols_in(each.type for each in module.entries[0].body.args)
    given = (size for sizes in shapes.values() for size in sizes if isinstance(size, str))
    return {*(each.name for each in own), *given}


def _apportion(
    given: dict[str, Setting], names: Iterable[Collection[str]]
) -> list[dict[str, Setting]]:
    """To each model what it has a name for. What none has goes to the first, to be refused."""
    parts = [{name: given[name] for name in given if name in known} for known in names]
    parts[0] |= {name: each for name, each in given.items() if not any(name in p for p in parts)}
    return parts


def _share_learned_weights(modules: Sequence[Module]) -> None:
    """A large weight that an earlier model has too is that one. Within a model all stay apart."""
    earlier: defaultdict[Hashable, list[Array]] = defaultdict(list)
    for module in modules:
        taken: set[int] = set()
        for weight in in_order(recipes_in(module)):
            if "learned" in weight.attrs and (own := weight.attrs["value"]).size >= _LEAST_SHARED:
                alike = earlier[sample_of(own)]
                equal = (
                    each for each in alike if id(each) not in taken and same_elements(each, own)
                )
                weight.attrs["value"] = shared = next(equal, own)
                taken.add(id(shared))
                alike += [own] if shared is own else []


@contextmanager
def _naming(entry: Entry) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        raise CompileError([_in_file(each, entry) for each in error.diagnostics]) from None


def _in_file(diagnostic: Diagnostic, entry: Entry) -> Diagnostic:
    notes = (
        replace(n, location=n.location and _place(n.location, entry)) for n in diagnostic.notes
    )
    return replace(diagnostic, location=_place(diagnostic.location, entry), notes=tuple(notes))


def _relocate(module: Module, entry: Entry) -> None:
    for function in module.functions:
        function.loc = _place(function.loc, entry)
        for op in function.body.walk():
            op.loc = _place(op.loc, entry)


def _place(loc: Location, entry: Entry) -> Location:
    """There is no one `imported` dump for a binary model's lines to be in."""
    if loc.parts or loc.file not in (None, IMPORTED_DUMP):
        return loc
    return replace(loc, file=entry.file, line=0, column=0)


def _refusal(code: str, message: str) -> CompileError:
    return CompileError([Diagnostic("error", code, message)])
