"""Makes a read or write past the end of any buffer crash, and not pass unseen."""

import contextlib
import ctypes
import mmap
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

from onnxkiln.codegen.weights import Weights
from onnxkiln.ir.recipes import Recipe
from onnxkiln.linking import link_elf
from onnxkiln.linking.toolchain import RUNTIME_SOURCES, link_inputs, run_zig
from onnxkiln.lower import memory
from onnxkiln.prims.constants import evaluate_recipes

_PAGE = 4096
_MARK = np.frombuffer(b"a guard page follows a weight".ljust(_PAGE, b"\0"), np.uint8)
_WRAPPED = ("kiln_main", "kiln_output", "kiln_parallel", "kiln_reserve")
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def at_guard_page(array):
    """A copy that ends where an unreadable page begins."""
    size = array.nbytes + -array.nbytes % _PAGE
    pages = np.frombuffer(mmap.mmap(-1, size + _PAGE), np.uint8)
    assert _mprotect(pages.ctypes.data + size, _PAGE, 0) == 0
    copy = pages[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@contextlib.contextmanager
def guarded_libraries():
    """In libraries built meanwhile, each weight, output, tensor and scratch ends at such a page."""
    link, plan = link_elf._link, memory.plan_memory

    def link_with_guards(parts, output, *arguments):
        (wrappers := parts.folder / "guard_pages.o").write_bytes(_wrappers())
        wrapping = [wrappers, *(f"--wrap={name}" for name in _WRAPPED)]
        # The wrappers call more of the C library than the runtime does.
        whole = {path.name: path for path in link_inputs(parts.description.target).libraries}
        arguments = [whole.get(getattr(each, "name", None), each) for each in arguments]
        link(parts, output, *wrapping, *arguments)

    def slot_for_each(*arguments):
        return [memory.Slot(False, [value]) for slot in plan(*arguments) for value in slot.tenants]

    with (
        mock.patch.object(link_elf, "_link", link_with_guards),
        mock.patch.object(Weights, "add", _add_before_guard),
        mock.patch("onnxkiln.lower.buffers.plan_memory", slot_for_each),
    ):
        yield


def _add_before_guard(weights, constant, add=Weights.add):
    (array,) = evaluate_recipes([constant]) if isinstance(constant, Recipe) else [constant]
    array = weights.literal(array).attrs["value"]
    gap = np.zeros(-array.nbytes % _PAGE, np.uint8)
    content = np.concatenate([gap, np.ascontiguousarray(array).reshape(-1).view(np.uint8), _MARK])
    placed = add(weights, content)
    return placed._replace(offset=placed.offset + gap.size)


@cache
def _wrappers():
    source = Path(__file__).with_suffix(".c")
    flags = ("-O1", "-g0", "-fPIC", "-fvisibility=hidden", "-fno-sanitize=all", "-D_GNU_SOURCE")
    with tempfile.TemporaryDirectory() as folder:
        run_zig(["cc", *flags, f"-I{RUNTIME_SOURCES}", "-c", source, "-o", "out.o"], Path(folder))
        return Path(folder, "out.o").read_bytes()
