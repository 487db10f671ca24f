"""The options of a compile: one definition for queries, forms, flags and Python keywords."""

import re
from itertools import accumulate
from typing import Literal

from onnxkiln.basics.declared import Declared, declare
from onnxkiln.driver.stages import STAGES, Emit
from onnxkiln.target import PLATFORMS, TARGET_NAMES, Target, resolve_target

_LARGEST_SIZE = 2**63 - 1
_INTEGER = re.compile(r"[+-]?[0-9]+")
_UNKNOWN_SIZES = ("?", "-1", "", "None")
_BRACKETED = re.compile(r"\[(.*?),?\s*\]|\((.*?),?\s*\)|torch\.Size\(\[(.*)\]\)", re.DOTALL)
_QUOTED = re.compile(r"""(["'])(.*)\1""")
# Exporters name sizes with words and formulas, such as `past + 1` and `(h//2)`.
_NAME = re.compile(r"[\w(]([\w ()+*/%.@$#-]*[\w)])?")


class Choices(Declared):
    """Unchecked. What a user gives goes through `Options`."""

    emit: Emit = declare("so", "The stage to produce.")
    target: str | None = declare(
        None,
        f"The CPUs to compile for: {', '.join(TARGET_NAMES)}. "
        "The default, this machine's architecture, holds code for several and chooses on load.",
        examples=["x86-64"],
    )
    platform: str | None = declare(
        None,
        f"The system to compile for: {', '.join(PLATFORMS)}. "
        "The default is linux. The target wasm32 takes none.",
        examples=["linux"],
    )
    precision: Literal["f32", "strict", "bf16", "i16", "auto"] = declare(
        "f32",
        "`strict` computes each node as ONNX writes it, which is slower. "
        "`bf16` lets products round their factors to bf16, which is faster on some CPUs. "
        "`i16` lets them round to 16-bit integers, which is faster and far more exact. "
        "`auto` gives each node the fastest precision that keeps to `tolerance` on the `inputs`.",
    )
    shape: tuple[str, ...] = declare(
        (),
        "Sizes or names for the dimensions of one input, as NAME:SIZE,SIZE. "
        "? or -1 leaves a size open. Repeatable.",
        examples=[["input_ids:1,seq"]],
    )
    dim: tuple[str, ...] = declare(
        (),
        "Fixes a named dimension everywhere, as NAME=SIZE. Repeatable.",
        examples=[["batch=1"]],
    )
    weights: Literal["embedded", "separate"] = declare(
        "embedded",
        "`separate` puts the weights in a safetensors file beside the library. "
        "`emit=weights` then makes another such file from a retrained model.",
    )
    elide: bool = declare(False, "Leave large constants out of a dump.")
    tag: str | None = declare(
        None,
        "A suffix for the entry symbols, so that several models link into one program.",
        pattern=r"^[A-Za-z0-9_.-]+$",
        max_length=128,
    )
    debug: bool = declare(
        False,
        "Keep the exporter's paths and source lines in a library, for its errors.",
    )
    verify: bool = declare(
        False,
        "Also run the library beside ONNX Runtime, and fail unless they agree.",
    )
    tolerance: float | None = declare(
        None,
        "The relative error that `precision=auto` keeps to, and at which `verify` "
        "fails. The default is 0.001; for `verify`, more if an output depends on a narrower type.",
        gt=0,
        allow_inf_nan=False,
    )
    profile: bool = declare(
        False,
        "Build timers into the library, run it, and report each kernel's time.",
    )

    @property
    def input_shapes(self) -> dict[str, tuple[int | str, ...]]:
        """`shape` by input. -1 is a size left open."""
        return dict(map(parse_shape, self.shape))

    @property
    def dim_sizes(self) -> dict[str, int]:
        return dict(map(parse_dim, self.dim))

    @property
    def extension(self) -> str:
        """Of the file that `emit` names."""
        if self.emit == "so":
            return self.resolved_target.platform.extension
        return STAGES[self.emit].extension

    @property
    def resolved_target(self) -> Target:
        return resolve_target(self.target, self.platform)

    @property
    def has_weights_beside(self) -> bool:
        """Whether what `emit` names comes with a second file."""
        return self.weights == "separate" and self.emit in ("obj", "so")


def parse_shape(text: str) -> tuple[str, tuple[int | str, ...]]:
    name, _, sizes = text.rpartition(":")
    if not name:
        raise ValueError(f"{text!r} is not of the form NAME:SIZE,SIZE, as in input_ids:1,seq")
    if (inner := _BRACKETED.fullmatch(sizes.strip())) and _is_balanced(inner[inner.lastindex or 0]):
        sizes = inner[inner.lastindex or 0]
    words = [word.strip() for word in sizes.split(",")] if sizes.strip() else []
    return name, tuple(map(_parse_size_or_name, words))


def _parse_size_or_name(word: str) -> int | str:
    if word in _UNKNOWN_SIZES:
        return -1
    if re.fullmatch(r"[0-9]+(x(-1|[0-9]+|\?))+", word):
        raise ValueError(f"separate sizes with commas, as in {word.replace('x', ',')}")
    if re.fullmatch(r"[+-]?[0-9.]+", word):
        return _parse_size(word)
    name = quoted[2] if (quoted := _QUOTED.fullmatch(word)) else word
    if not (_NAME.fullmatch(name) and _is_balanced(name) and re.search(r"[^\W\d]", name)):
        raise ValueError(f"{word!r} is neither a size nor a name; write sizes as in x:4,32")
    return name


def _is_balanced(text: str) -> bool:
    depths = [0, *accumulate((char == "(") - (char == ")") for char in text)]
    return min(depths) == depths[-1] == 0


def parse_dim(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name:
        raise ValueError(f"{text!r} is not of the form NAME=SIZE, as in batch=1")
    return name, _parse_size(size.strip())


def _parse_size(word: str) -> int:
    if not _INTEGER.fullmatch(word) or not 0 <= int(word) <= _LARGEST_SIZE:
        raise ValueError(f"{word!r} is not a size: it must be a whole number from 0 to 2^63 - 1")
    return int(word)
