"""A module as LLVM IR, and the machine code that LLVM makes of it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from onnxkiln.codegen.functions import translate_kernel, translate_main
from onnxkiln.codegen.syntax import nodes_comment
from onnxkiln.codegen.writer import ModuleText
from onnxkiln.ir import Module
from onnxkiln.target import Target


class Program:
    def __init__(self, module: Module, target: Target) -> None:
        self._target, text = target, ModuleText(target)
        lines = [f'target triple = "{target.triple}"', *translate_main(text, module.main)]
        for function in module.functions[1:]:
            lines += translate_kernel(text, function)
        # Without the widths, LLVM would split 512-bit vectors for CPUs that it thinks dislike them.
        bits = 8 * target.vector_bytes
        widths = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        lines += [*text.globals(), f"attributes #0 = {{ nounwind {widths} }}", ""]
        self._llvm, self._weights = "\n".join(lines), text.weights
        self._comments = {f.name: nodes_comment(f.loc) for f in module.functions[1:]}
        self.strings, self.kernels = tuple(text.weights.strings), tuple(text.profile_points)
        self.weights_size = text.weights.size

    def llvm(self) -> str:
        return self._llvm

    def weights(self) -> Iterator[memoryview]:
        return self._weights.stream()

    def object(self) -> bytes:
        return bytes(_machine(self._target).emit_object(self._parsed()))

    def assembly(self) -> str:
        marker = "#" if self._target.arch == "x86_64" else "//"

        def annotate(label: re.Match[str]) -> str:
            comment = self._comments.get(label[1])
            return f"{marker} {comment}\n{label[0]}" if comment else label[0]

        text = _machine(self._target).emit_assembly(self._parsed())
        return re.sub(r"^(\w+):", annotate, text, flags=re.MULTILINE)

    def _parsed(self) -> Any:
        parsed = _binding().parse_assembly(self._llvm)
        parsed.data_layout = str(_machine(self._target).target_data)
        parsed.verify()
        return parsed


def generate(module: Module, target: Target) -> Program:
    return Program(module, target)


@cache
def _binding() -> Any:
    from llvmlite import binding  # loading LLVM takes a while, and a check does not need it

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


@cache
def _machine(target: Target) -> Any:
    cpu = target.level if target.arch == "x86_64" else "generic"
    features = ",".join(f"+{name}" for name in target.extensions)
    llvm_target = _binding().Target.from_triple(target.triple)
    return llvm_target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")
