"""Runs LLVM's back end."""

from __future__ import annotations

import ctypes
import os
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from onnxkiln.target import Target

_MOST_THREADS = 8  # each needs memory, and the rest of a compile runs on one
_IDLE_MACHINES: defaultdict[str, list[Any]] = defaultdict(list)  # by triple


def assembly(text: str, target: Target) -> str:
    return _compile(text, target, is_object=False).decode()


def object_code(text: str, target: Target) -> bytes:
    return _compile(text, target, is_object=True)


def version() -> str:
    import llvmlite

    return f"{llvmlite.__version__} {_binding().llvm_version_info}"


def thread_pool() -> ThreadPoolExecutor:
    """For `object_code`. LLVM starts to load at once."""
    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS))
    if not _binding.cache_info().currsize:
        pool.submit(_binding)
    return pool


def _compile(text: str, target: Target, *, is_object: bool) -> bytes:
    binding = _binding()
    context = binding.create_context()
    with _machine(target) as machine, binding.parse_assembly(text, context) as module:
        module.data_layout = str(machine.target_data)
        module.verify()
        return _emit(machine, module, is_object)


@contextmanager
def _machine(target: Target) -> Iterator[Any]:
    """One that no other thread uses. They are kept, as each must learn the CPUs that it meets."""
    idle = _IDLE_MACHINES[target.triple]
    try:
        machine = idle.pop()
    except IndexError:
        family = _binding().Target.from_triple(target.triple)
        reloc = "static" if target.arch == "wasm32" else "pic"
        machine = family.create_target_machine(reloc=reloc, codemodel="small")
    yield machine
    idle.append(machine)


def _emit(machine: Any, module: Any, is_object: bool) -> bytes:
    """llvmlite's `emit_object` holds one lock for all of LLVM, which a module that has a context
    and a machine of its own does not need."""
    ffi = _binding().ffi
    with ffi.OutputString() as error:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, is_object, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


@cache
def _binding() -> Any:
    from llvmlite import binding  # loading LLVM takes a while, and a check does not need it

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding
