"""Keeps the exporter's paths and lines of source out of a library, unless `debug` asks for them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from onnxkiln.diagnostics import Location
from onnxkiln.diagnostics.wording import describe_source
from onnxkiln.ir import Function, Module, Op
from onnxkiln.ir.recipes import in_order, recipes_in

# The folders of an absolute path, on any system. In a URL they follow a colon or a word.
_FOLDERS = re.compile(r"(?<![\w:/\\.~)-])(?:[A-Za-z]:[\\/]|\\\\|/)(?:[^\s/\\'\"]++[/\\]++)+")
_DESCRIPTIONS = ("description", "graph_description")


def sources_by_node(module: Module) -> dict[str, str]:
    """The line of Python behind each node that has one."""
    leaves = (leaf for each in _located(module) for leaf in each.loc.leaves())
    return {leaf.node: describe_source(leaf.source) for leaf in leaves if leaf.node and leaf.source}


def remove_sources(module: Module) -> None:
    """In place. The nodes' names stay."""
    for each in _located(module):
        if any(leaf.source for leaf in each.loc.leaves()):
            each.loc = Location.fuse(replace(leaf, source=None) for leaf in each.loc.leaves())


def without_folders(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Of a `kiln.source`. tf2onnx, for one, describes a graph as `converted from PATH`."""
    described = {name: facts[name] for name in _DESCRIPTIONS if isinstance(facts.get(name), str)}
    return {**facts, **{name: _FOLDERS.sub("", text) for name, text in described.items()}}


def _located(module: Module) -> Iterator[Op | Function]:
    yield from in_order(recipes_in(module))
    for function in module.functions:
        yield function
        yield from function.body.walk()
