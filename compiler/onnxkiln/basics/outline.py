"""What a model's file declares, which the IR does not keep and ONNX Runtime's users can see."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

from onnxkiln.basics.records import record

Size = int | str | None
PortInfo = Mapping[str, Any]  # an input or output, as omCompilationInfo gives it

# What the probe of a session's options gives, where they replace nothing.
UNTOUCHED_SHAPE = (0, 7, 0)  # of each initializer
UNTOUCHED_DATA = b"onnxkiln"  # in each data file


@record
class Outline:
    """It can be stored as JSON. That of a library or a dump is empty."""

    sizes: dict[str, list[Size]] = field(default_factory=dict)  # of inputs and outputs
    denotations: dict[str, list[str]] = field(default_factory=dict)  # of the axes of each input
    weights: list[str] = field(default_factory=list)  # the names of the initializers
    overridable: list[str] = field(default_factory=list)  # those that a run may be given too
    data_files: list[str] = field(default_factory=list)  # the locations of external data
    has_version: bool = False  # ONNX Runtime tells a version of 0 from none

    def reported_sizes(
        self, inputs: Sequence[PortInfo], outputs: Sequence[PortInfo]
    ) -> dict[str, list[Size] | None]:
        """By name, as ONNX Runtime reports them: a number where one is known, else what the file
        declares, else the name of the input's size that it equals."""
        input_sizes: dict[str, Size] = {}
        is_loosened = any(  # by the `shape` option, so that declared numbers no longer hold
            isinstance(stated, int) and stated != size
            for port in inputs
            for stated, size in zip(
                self.sizes.get(port["name"], ()), port["dims"] or (), strict=False
            )
        )

        def reported(port: PortInfo, is_input: bool) -> list[Size] | None:
            inferred, declared = port["dims"], self.sizes.get(port["name"])
            if inferred is None:
                return None
            is_declared = declared is not None and len(declared) == len(inferred)
            sizes: list[Size] = []
            for axis, size in enumerate(inferred):
                stated = declared[axis] if declared and is_declared else None
                stated = None if is_loosened and isinstance(stated, int) else stated
                if isinstance(size, int):
                    sizes.append(size)
                elif is_input:  # whose name is ours only if the `shape` option gave it
                    sizes.append(input_sizes.setdefault(size, stated if size[0] == "?" else size))
                else:
                    sizes.append(input_sizes.get(size) if stated is None else stated)
            return sizes

        sizes = {port["name"]: reported(port, True) for port in inputs}
        return {port["name"]: reported(port, False) for port in outputs} | sizes
