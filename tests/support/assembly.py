"""The machine code of a module, as text."""

import re

from onnxkiln import codegen, lower
from support.kernels import fuse

_LOOP = re.compile(r"^(\.LBB\w+):.*\n((?:\t.*\n)*?\t(?:j\w+|b\.\w+|cbnz)\s.*\1\n)", re.M)


def assembly_of(module, target):
    return codegen.generate(lower.lower(fuse(module, target), target), target).assembly()


def loops_in(assembly):
    """The bodies of those that are a single block."""
    return [body for _, body in _LOOP.findall(assembly)]
