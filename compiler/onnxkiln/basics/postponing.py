"""Leaves modules unrun until something in them is used, whoever imports them."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


def postpone(modules: Mapping[str, str | None]) -> None:
    """A package may be paired with a submodule whose names it exports: using those runs only that.

    Only one thread may use these modules, as nothing makes another wait while one of them runs.
    """
    sys.meta_path.insert(0, _Finder(modules))


class _Finder:
    def __init__(self, modules: Mapping[str, str | None]) -> None:
        self._modules = modules

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._modules else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Loader(name, spec.loader.path, self._modules[name])
        return spec


class _Loader(SourceFileLoader):
    """Not `importlib.util.LazyLoader`, whose modules run as soon as they are imported again."""

    def __init__(self, name: str, path: str, exported: str | None) -> None:
        super().__init__(name, path)
        self._exported = exported

    def exec_module(self, module: ModuleType) -> None:
        run, namespace = super().exec_module, vars(module)

        def missing(name: str) -> Any:
            if name == "__path__":  # which `from module import name` asks for
                raise AttributeError(name)
            if self._exported and hasattr(exported := import_module(self._exported), name):
                return getattr(exported, name)
            inner = f"{self.name}.{name}"
            if self._exported and PathFinder.find_spec(inner, module.__path__):
                return import_module(inner)
            del namespace["__getattr__"]
            run(module)
            return getattr(module, name)

        namespace["__getattr__"] = missing
