"""A module as LLVM IR, and the machine code that LLVM makes of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

from onnxkiln.codegen import llvm
from onnxkiln.codegen.functions import choose_entry, translate_kernel, translate_main
from onnxkiln.codegen.object_cache import cached_object_code
from onnxkiln.codegen.syntax import node_names, nodes_comment
from onnxkiln.codegen.weights import Weights
from onnxkiln.codegen.writer import Definition, ModuleText
from onnxkiln.diagnostics import Location
from onnxkiln.ir import Function, Module
from onnxkiln.target import Cpu, Target

# Parts depend on the module alone, so that a library's bytes do not depend on the machine's cores.
_LINES_IN_A_PART = 1500
# These systems require that a stack can be walked at any moment.
_FRAMES = {"pe": "uwtable ", "macho": '"frame-pointer"="all" '}
_WASM_FEATURES = "+simd128,+bulk-memory,+nontrapping-fptoint,+sign-ext"


class Program:
    """With a `pool`, LLVM starts on each part as soon as its kernels have been added."""

    def __init__(
        self, target: Target, pool: Executor | None = None, weights: Weights | None = None
    ) -> None:
        self._target, self._pool = target, pool
        self._shared = ModuleText(target, weights or Weights())
        self._definitions: dict[str, Definition] = {}
        self._open_part: list[Definition] = []
        self._parts: list[Callable[[], bytes]] = []  # each gives its object code

    def add_kernel(self, versions: Sequence[Function], is_launched: bool) -> None:
        for function in versions:
            definition = translate_kernel(self._shared, function, is_launched)
            if _is_microkernel(function):
                self._definitions[function.name] = definition
                self._add_part([definition], cached_object_code)
            else:
                self._add(function.name, definition)

    def finish(self, module: Module) -> None:
        """Adds the rest of `module`."""
        shared = self._shared
        shared.add_versions(module.functions)
        mains = _translate_entries(shared, module.entries)
        for each in module.callees:
            if each.name not in self._definitions:
                self.add_kernel(
                    [each], each.attrs.get("kiln.replaces", each.name) in shared.launched
                )
        for name, main in mains.items():
            self._add(name, main)
        self._comments = dict.fromkeys(mains, nodes_comment(Location()))
        self._comments |= {each.name: nodes_comment(each.loc) for each in module.callees}
        self.strings, self.kernels = tuple(shared.weights.strings), tuple(shared.profile_points)
        self.weights_size = shared.weights.size
        self.line_count = sum(len(each.lines) for each in self._definitions.values())

    def _add(self, name: str, definition: Definition) -> None:
        if sum(len(each.lines) for each in self._open_part) >= _LINES_IN_A_PART:
            self._add_part(self._open_part, llvm.object_code)
            self._open_part = []
        self._definitions[name] = definition
        self._open_part.append(definition)

    def _add_part(self, part: list[Definition], compile: Callable[[str, Target], bytes]) -> None:
        work = partial(compile, self._text(part), self._target)
        self._parts.append(self._pool.submit(work).result if self._pool else work)

    def objects(self) -> list[bytes]:
        """The last part, which is all of a small model, needs no thread of its own."""
        last = llvm.object_code(self._text(self._open_part), self._target)
        return [*(part() for part in self._parts), last]

    def llvm(self) -> str:
        named = ((comment, self._definitions[name]) for name, comment in self._comments.items())
        return self._text([replace(each, lines=[f"; {note}", *each.lines]) for note, each in named])

    def weights(self) -> Iterator[memoryview]:
        return self._shared.weights.stream()

    def assembly(self) -> str:
        marker = "//" if self._target.arch == "aarch64" else "#"

        def annotate(label: re.Match[str]) -> str:
            comment = self._comments.get(label[1])
            return f"{marker} {comment}\n{label[0]}" if comment else label[0]

        text = llvm.assembly(self.llvm(), self._target)
        return re.sub(r"^_?kiln\.(\w+):", annotate, text, flags=re.MULTILINE)

    def _text(self, definitions: Sequence[Definition]) -> str:
        lines = [f'target triple = "{self._target.triple}"']
        needs: dict[str, str] = {}
        for definition in definitions:
            lines += definition.lines
            needs.update(definition.needs)
        defined = {definition.symbol for definition in definitions}
        lines += [line for symbol, line in needs.items() if symbol not in defined]
        for number, cpu in enumerate(self._target.cpus):
            frames = _FRAMES.get(self._target.platform.format, "")
            lines.append(f"attributes #{number} = {{ nounwind {frames}{_attributes(cpu)} }}")
        return "\n".join([*lines, ""])


def _is_microkernel(function: Function) -> bool:
    """Only those come from no node of the model."""
    return not node_names(function.body.ops[-1].loc)


def _translate_entries(shared: ModuleText, entries: Sequence[Function]) -> dict[str, Definition]:
    """By names that no kernel has."""
    if len(entries) == 1:
        return {"": translate_main(shared, entries[0])}
    symbols = [f"@kiln_main.{number}" for number in range(len(entries))]
    mains = map(partial(translate_main, shared), entries, symbols)
    return {**dict(zip(symbols, mains, strict=True)), "": choose_entry(symbols)}


def _attributes(cpu: Cpu) -> str:
    if cpu.arch == "wasm32":
        return f'"target-cpu"="mvp" "target-features"="{_WASM_FEATURES}"'
    # Else LLVM takes VNNI's product of 16 bits apart, into two instructions that are no faster.
    features = [*cpu.extensions, *["fast-dpwssd"] * ("vnni" in cpu.features)]
    values = {
        "target-cpu": cpu.level if cpu.arch == "x86_64" else "generic",
        "target-features": ",".join(f"+{each}" for each in features),
        # Without these, LLVM would split 512-bit vectors for CPUs that it thinks dislike them.
        "prefer-vector-width": 8 * cpu.vector_bytes,
        "min-legal-vector-width": 8 * cpu.vector_bytes,
    }
    return " ".join(f'"{name}"="{value}"' for name, value in values.items())


def generate(module: Module, target: Target) -> Program:
    program = Program(target)
    program.finish(module)
    return program
