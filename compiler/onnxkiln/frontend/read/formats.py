"""Tells from its content what a file is, and names the cause when it is no model."""

from __future__ import annotations

import gzip
import io
import mmap
import re
import zlib
from pathlib import Path

import webencodings

from onnxkiln.basics.limits import Limits
from onnxkiln.diagnostics import CompileError, Location, ModelError

_HEAD = 4096
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_STRING = r'"(?:[^"\\]|\\[\s\S])*+"?'
_MLIR = re.compile(
    r"^[ \t]*(//|(builtin\.)?module\s*(\{|attributes\b|@)|func(\.func)?\s+(\w+\s+)?@"
    r'|"(builtin\.module|func\.func|module|func)"\(|%\S+ = )',
    re.MULTILINE,
)

_EXPORT = "export the model to ONNX, with torch.onnx.export"
_CONVERT = "convert it to ONNX, for example with tf2onnx"
_DOWNLOAD = "download the model again; on a hosting site, use the link to the raw file"
_NOT_A_DRAWING = "send the .onnx file; inputs for `verify` go along with it as an .npz"
_AS_UTF_8 = "save it as UTF-8"
_AS_BINARY = "copy or download it again as a binary file; in Git, mark it `binary`"

# A pattern for the first bytes, what such a file is, and what to do.
_FOREIGN_BINARY = (
    (rb"PK\x03\x04.{26}[^\x00]*(data\.pkl|/data/|/code/|archive/)", "a PyTorch file", _EXPORT),
    (rb"PK\x03\x04.{26}(metadata|config)\.json", "a Keras file", _CONVERT),
    (rb"PK\x03\x04", "a zip archive", "unpack it and send the .onnx file"),
    (rb"\x80\x02\x8a\x0al\xfc\x9cF", "a PyTorch file", _EXPORT),
    (rb"\x80[\x02-\x05]", "a Python pickle", "export it to ONNX (torch.onnx.export, skl2onnx)"),
    (rb".{4}ORTM", "in ONNX Runtime's own .ort format", "send the .onnx file it was made from"),
    (rb".{4}TFL3", "a TensorFlow Lite model", _CONVERT),
    (rb"\x89HDF", "an HDF5 file, as Keras writes them", _CONVERT),
    (rb"\x08\x01\x12.{0,9}\x0a.*(serve|tensorflow)", "a TensorFlow SavedModel", _CONVERT),
    (rb"\x0a.*\x12.(Placeholder|Const|NoOp)", "a TensorFlow GraphDef", _CONVERT),
    (rb"GGUF", "a GGUF file, which holds weights and no graph", "export the model to ONNX"),
    (rb'.{4}\x00{4}\{"', "a safetensors file, which holds weights and no graph", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", None),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|BM.{4}\x00{4}", "a picture", _NOT_A_DRAWING),
    (rb"II\*\x00|MM\x00\*|.{4}ftyp(avif|hei[cx]|mif1)", "a picture", _NOT_A_DRAWING),
    (rb"\x7fELF", "a compiled library or program", None),
    (rb"ML\xefR", "MLIR bytecode", "print it as text, with mlir-opt"),
    (rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d|7z\xbc\xaf|\x1f\x8b", "compressed", "unpack it first"),
    (rb".{257}ustar", "a tar archive", "unpack it and send the .onnx file"),
    (
        rb"(\xff\xfe\x00\x00|\x00\x00\xfe\xff)?(\x00{3})?([\t-~]\x00{3}){8}",
        "UTF-32 text",
        _AS_UTF_8,
    ),
    (rb"\x00?([\t-~]\x00){8}", "UTF-16 text without a byte order mark", _AS_UTF_8),
    (rb"\x00+\Z", "filled with zeros, like a download that never finished", _DOWNLOAD),
    (rb"\x08(?=.*\r\n)(\r\n|[^\n])*+\Z", "binary data with converted line ends", _AS_BINARY),
    (rb"(\xef\xbb\xbf|\xff\xfe)\x08|\x08.*\xef\xbf\xbd", "binary data saved as text", _AS_BINARY),
)
_FOREIGN_TEXT = (
    (r"version https://git-lfs", "a Git LFS pointer", "fetch the model with `git lfs pull`"),
    (r"<(!doctype|html|head|body|title|h1|!--)\b", "an HTML page", _DOWNLOAD),
    (r"(<\?xml.*)?<svg\b", "a picture", _NOT_A_DRAWING),
    (r"<\?xml.*<net\b", "an OpenVINO model", "send the ONNX model it was made from"),
    (r"<\?xml|<error>", "an XML document, perhaps a server's error reply", _DOWNLOAD),
    (r"node\s*\{.*\bop:", "a TensorFlow GraphDef", _CONVERT),
    (r"graph [^\n]*\(\s*%", "a summary from `printable_graph`", "use `onnx.printer.to_text`"),
)


def load(source: Path | bytes, limits: Limits) -> memoryview:
    """The file's bytes: mapped where they can be, and unpacked if they are gzipped."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            try:
                content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            except (OSError, ValueError):  # a pipe, or an empty file
                content = memoryview(file.read())
    else:
        content = memoryview(source)
    return _gunzip(content, limits) if bytes(content[:2]) == b"\x1f\x8b" else content


def _gunzip(content: memoryview, limits: Limits) -> memoryview:
    unpacked = bytearray()
    try:
        with gzip.open(io.BytesIO(content)) as file:
            while chunk := file.read(1 << 20):
                unpacked += chunk
                limits.enforce("max_unpacked_bytes", len(unpacked), "the unpacked size in bytes")
    except (OSError, EOFError, zlib.error):
        message = "the file is gzipped, but truncated or damaged"
        raise ModelError("unreadable-model", message, help="send it again") from None
    return memoryview(unpacked).toreadonly()


def decode(content: memoryview) -> str | None:
    """The text, with plain line ends; None for a binary file.

    A byte that is not UTF-8 becomes a surrogate, for `without_stray_bytes` to judge.
    """
    if _CONTROL.search(_text(content[:_HEAD], "replace")):
        return None
    try:
        return _text(content, "surrogateescape").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        message = "the file is UTF-16 text, but truncated or damaged"
        raise ModelError("unreadable-model", message, help=_AS_UTF_8) from None


def _text(content: memoryview, errors: str) -> str:
    """UTF-8, unless a byte order mark says UTF-16, as Windows PowerShell writes it."""
    return str(webencodings.decode(bytes(content), "utf-8", errors)[0])


def without_stray_bytes(text: str, syntax: str, file: str) -> str:
    """In a comment they do no harm. Anywhere else, two different strings might be read as one."""
    if text.isascii() or not _STRAY_BYTE.search(text):
        return text

    def clean_comment(match: re.Match[str]) -> str:
        return match[0] if match[0][0] == '"' else _STRAY_BYTE.sub("\ufffd", match[0])

    text = re.sub(rf"{_STRING}|{'//' if syntax == 'mlir' else '#'}.*", clean_comment, text)
    if not (stray := _STRAY_BYTE.search(text)):
        return text
    start = stray.start()
    line, column = text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)
    message = f"the byte 0x{ord(stray[0]) & 0xFF:02X} is not UTF-8: the file has another encoding"
    error = ModelError("parse-error", message, help=_AS_UTF_8)
    raise CompileError([error.at(Location(file=file, line=line, column=column))])


def syntax_of(text: str) -> str:
    """`json`, `mlir`, `protobuf` (its text format) or `onnx`."""
    head = text.lstrip()[:_HEAD]
    if not head:
        raise ModelError("unreadable-model", "the file is empty")
    for pattern, what, help in _FOREIGN_TEXT:
        if re.match(pattern, head, re.IGNORECASE | re.DOTALL):
            raise _not_a_model(what, help)
    if head.startswith("{"):
        return "json"
    if _MLIR.search(text) and not head.startswith("<"):
        return "mlir"
    if re.match(r"(#.*\n\s*)*ir_version: \d+\n", head):
        return "protobuf"
    if "=>" in text or head.startswith("<"):
        return "onnx"
    raise _not_a_model(f"text that begins with {head.splitlines()[0][:80]!r}", None)


def identify_binary(content: memoryview) -> ModelError | None:
    """For a file that did not parse as ONNX: what it is instead."""
    head = bytes(content[:_HEAD])
    for pattern, what, help in _FOREIGN_BINARY:
        if re.match(pattern, head, re.DOTALL):
            return _not_a_model(what, help)
    return None


def _not_a_model(what: str, help: str | None) -> ModelError:
    return ModelError("unreadable-model", f"the file is not an ONNX model: it is {what}", help=help)
