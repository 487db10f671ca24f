"""What a link is made from, whatever the format of its result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from onnxkiln.basics.records import record
from onnxkiln.linking.description import Description
from onnxkiln.linking.toolchain import run_zig

Weights = Iterable[memoryview]


@record
class Parts:
    folder: Path  # for the link's own files
    description: Description
    objects: list[Path]  # the model's code, and the runtime
    libraries: list[Path]
    is_custom_op: bool = False  # then ONNX Runtime can load it too

    def embed(self, weights: Weights, section: str, prefix: str, more: Sequence[str] = ()) -> Path:
        """An object that defines `kiln_model` and `kiln_weights`, by way of the assembler.

        `prefix` is what the format puts before C's names. `more` has further lines.
        """
        (self.folder / "kiln_model").write_bytes(self.description.encode())
        with open(self.folder / "kiln_weights", "wb") as file:
            file.writelines(weights)
            file.write(b"\0")  # a linker may drop an empty section
        target, lines = self.description.target, [f".section {section}"]
        for name in ("kiln_model", "kiln_weights"):
            symbol, size = prefix + name, (self.folder / name).stat().st_size
            lines += [".p2align 6", f".globl {symbol}", f"{symbol}:", f'.incbin "{name}"']
            if target.platform.format == "wasm":
                lines += [f".size {symbol}, {size}", f".hidden {symbol}"]
        (self.folder / "model.s").write_text("\n".join([*lines, *more, ""]))
        arguments = ["-triple", target.triple, "-filetype", "obj", "model.s", "-o", "model.o"]
        run_zig(["-cc1as", *arguments], self.folder)
        (self.folder / "kiln_weights").unlink()
        return self.folder / "model.o"
