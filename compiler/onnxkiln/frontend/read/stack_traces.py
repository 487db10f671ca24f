"""The line of Python behind a node, from what PyTorch's two exporters record."""

from __future__ import annotations

import re
from functools import lru_cache

from onnx import NodeProto

from onnxkiln.diagnostics.model import Source
from onnxkiln.frontend.read.proto_types import text_of

_LONGEST = 200  # of a line of code, or a module's path
# A Python traceback, outermost first. TorchScript's are the same, but mark a line among several.
_FRAME = re.compile(r'^ *File "([^"\n]+)", line ([0-9]{1,9})\b.*\n?((?:(?! *File ").+\n?)*)', re.M)
_MARKED_LINE = re.compile(r"^(.*)\n[ ~]*<--- HERE", re.M)
# What tracing records, innermost first.
_TRACED_FRAME = re.compile(r"^([^\n]+\.py|<[^\n]+>)\(([0-9]{1,9})\): ", re.M)
_INSIDE_TORCH = re.compile(
    r"-packages/torch/|(^|/)torch/((nn|jit|onnx|fx|export|_\w+)/|(functional|_\w+)\.py)"
    r"|^<(eval_with_key|frozen )"
)


def source_of(node: NodeProto) -> Source | None:
    if not (node.metadata_props or node.doc_string):
        return None
    stored = {entry.key: text_of(entry.value) for entry in node.metadata_props}
    frames = _frames(stored.get("pkg.torch.onnx.stack_trace") or text_of(node.doc_string))
    if not frames:
        return None
    first = frames[0]
    caller = next((each for each in frames if not each.is_installed), None)
    module = _module(stored, text_of(node.name))[:_LONGEST] or None
    return Source(first.file, first.line, first.text, module, None if caller is first else caller)


@lru_cache(maxsize=256)
def _frames(trace: str) -> list[Source]:
    """Innermost first, without those inside torch."""
    found = [(file, line, _code(lines)) for file, line, lines in reversed(_FRAME.findall(trace))]
    found = found or [(file, line, None) for file, line in _TRACED_FRAME.findall(trace)]
    return [
        Source(file, int(line), code)
        for file, line, code in found
        if not _INSIDE_TORCH.search(file.replace("\\", "/"))
    ]


def _code(lines: str) -> str | None:
    marked = _MARKED_LINE.search(lines)
    return " ".join((marked[1] if marked else lines.partition("\n")[0]).split())[:_LONGEST] or None


def _module(stored: dict[str, str], name: str) -> str:
    """Each list of scopes ends in the node itself."""
    if scopes := re.findall(r"'([^']*)'", stored.get("pkg.torch.onnx.name_scopes", "")):
        return str(scopes[-2]) if len(scopes) > 1 else ""
    if len(steps := stored.get("namespace", "").split("/")) > 1:
        return steps[-2].partition(":")[0]
    return ".".join(name.split("/")[1:-1]) if name.startswith("/") else ""
