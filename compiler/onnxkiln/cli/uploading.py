"""The files of a request to a server: their digests, their pieces, and the form that has them."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from pathlib import Path

from onnxkiln.basics.records import record

_MIB = 1 << 20
_BY_DIGEST = "application/vnd.onnxkiln.sha256"
_FILENAME_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\r": "%0D", "\n": "%0A"})


@record
class Span:
    """Some or all of a file's bytes."""

    path: Path
    start: int
    size: int
    _digest: list[str] = field(default_factory=list, compare=False)

    @staticmethod
    def of(path: Path) -> Span:
        return Span(path, 0, path.stat().st_size)

    @property
    def sha256(self) -> str:
        """Not a `cached_property`, whose lock lets Python 3.11 hash only one file at a time."""
        if not self._digest:
            digest = hashlib.sha256()
            for chunk in self.chunks():
                digest.update(chunk)
            self._digest.append(digest.hexdigest())
        return self._digest[0]

    def chunks(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.start)
            for done in range(0, self.size, _MIB):
                yield file.read(min(_MIB, self.size - done))

    def pieces(self) -> list[Span]:
        """What a broken connection costs is one of these: a sixteenth, within 1 to 32 MiB."""
        step = min(max(self.size // 16, _MIB), 32 * _MIB)
        starts = range(0, self.size, step)
        return [Span(self.path, self.start + at, min(step, self.size - at)) for at in starts]


@record
class Part:
    field: str
    filename: str
    content: Span


class Form:
    """A multipart body. httpx's own holds every file open, and a model may have thousands.

    `stored` has the parts that the server has, each as the spans that it knows them by.
    """

    def __init__(self, parts: Sequence[Part], stored: Mapping[Part, Sequence[Span]]) -> None:
        boundary = secrets.token_hex(16)
        self._items: list[bytes | Span] = []
        for part in parts:
            filename = part.filename.translate(_FILENAME_ESCAPES)
            head = f'Content-Disposition: form-data; name="{part.field}"; filename="{filename}"'
            content: bytes | Span = part.content
            if part in stored:
                head += f"\r\nContent-Type: {_BY_DIGEST}"
                content = " ".join(span.sha256 for span in stored[part]).encode()
            opening = f"--{boundary}\r\n{head}\r\n\r\n".encode(errors="replace")
            self._items += [opening, content, b"\r\n"]
        self._items.append(f"--{boundary}--\r\n".encode())
        self.size = sum(each.size if isinstance(each, Span) else len(each) for each in self._items)
        self.headers = {
            "Content-Type": f"multipart/form-data; boundary={boundary}",
            "Content-Length": str(self.size),
        }

    def chunks(self) -> Iterator[bytes]:
        for item in self._items:
            yield from item.chunks() if isinstance(item, Span) else [item]
