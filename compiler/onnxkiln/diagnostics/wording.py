"""How a node and the code behind it are named, the same in diagnostics, libraries and profiles."""

from __future__ import annotations

from onnxkiln.diagnostics.model import Location, Source


def describe_source(source: Source) -> str:
    """Such as `net.py:412, in module encoder.layer.0: x = x + self.pos`."""
    module = f", in module {source.module}" if source.module else ""
    text = f": {source.text}" if source.text else ""
    return f"{source.file}:{source.line}{module}{text}"


def source_note(source: Source) -> str:
    return f"exported from {describe_source(source)}"


def failure_prefix(location: Location) -> str:
    """What a library says before the message of a failed check, in which `{}` is a value."""
    first = location.leaves()[0]
    if not first.node:
        return ""
    source = f" ({describe_source(first.source)})" if first.source else ""
    return f"{first.op_type or 'node'} '{first.node}'{source}: ".replace("{}", "{ }")


def profile_label(kind: str, location: Location) -> str:
    """A line for the kind of kernel, then one for each node; after a tab, one for each source."""
    leaves = location.leaves()
    nodes = (each.node for each in leaves if each.node)
    sources = (describe_source(each.source) for each in leaves if each.source)
    lines = [" ".join(name.splitlines()).lstrip("\t") for name in dict.fromkeys(nodes)]
    return "\n".join([kind, *lines, *(f"\t{each}" for each in dict.fromkeys(sources))])
