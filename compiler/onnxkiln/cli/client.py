"""A client of the job API that outlasts a full queue, a dropped connection and a restart."""

from __future__ import annotations

import hashlib
import json
import random
import secrets
import ssl
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import httpx

T = TypeVar("T")
Job = dict[str, Any]

_FINAL = ("succeeded", "failed", "cancelled")
_TRANSIENT = (408, 429, 502, 503, 504)
_CHUNK_BYTES = 1 << 20
# A server that has never answered is more often mistyped than restarting.
_PATIENCE_SECONDS, _FIRST_CONTACT_SECONDS = 120.0, 4.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 10.0
_FILENAME_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\r": "%0D", "\n": "%0A"})


class ServerError(Exception):
    """The server refused a request, or could not be reached, in which case `status` is None."""

    def __init__(self, message: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class Observer(Protocol):
    def step(self, label: str, total_bytes: int | None = None) -> None: ...
    def advance(self, done_bytes: int) -> None: ...
    def say(self, message: str) -> None: ...


@dataclass(frozen=True)
class Part:
    field: str
    filename: str
    path: Path


class Client:
    """`patience` is how long it keeps trying a request that gets no further."""

    def __init__(
        self, url: str, token: str | None, observer: Observer, patience: float | None = None
    ) -> None:
        self._http = httpx.Client(
            base_url=url,
            # Ranges count the bytes as stored, so no proxy may compress them.
            headers={"Accept-Encoding": "identity"}
            | ({"Authorization": f"Bearer {token}"} if token else {}),
            timeout=httpx.Timeout(120, connect=10),
        )
        self._observer, self._patience = observer, patience
        self._has_answered = False
        self._failing_since: float | None = None

    def close(self) -> None:
        self._http.close()

    def submit(self, parts: Sequence[Part], options: Mapping[str, Any]) -> Job:
        """Safe to repeat, as identical requests share one compile."""
        form = _Form(parts)

        def attempt() -> Job:
            self._observer.step("uploading", form.size)
            body = form.chunks(self._observer.advance)
            with self._request(
                "POST", "/v1/jobs", params=options, headers=form.headers, content=body
            ) as response:
                return _job(response.read())

        return self._retry(attempt)

    def follow(self, job: Job) -> Job:
        """Reports each stage until the job ends, and returns it as it ended."""

        def attempt() -> Job:
            nonlocal job
            with self._request("GET", f"/v1/jobs/{job['id']}/events") as response:
                for line in response.iter_lines():
                    if not line.startswith("data:"):
                        continue
                    job, self._failing_since = _job(line.removeprefix("data:")), None
                    if job["status"] in _FINAL:
                        return job
                    self._observer.step(job.get("stage") or job["status"])
            raise httpx.ReadError("the server closed the connection")

        return job if job["status"] in _FINAL else self._retry(attempt)

    def download(self, job: Job, emit: str, path: Path) -> None:
        """Writes an artifact to a regular file. A cut-off download resumes."""
        listed, url = job["artifacts"][emit], f"/v1/jobs/{job['id']}/artifacts/{emit}"
        etag: str | None = None
        self._observer.step("downloading", listed.get("size"))

        def attempt() -> None:
            nonlocal etag
            headers = {"Range": f"bytes={path.stat().st_size}-", "If-Range": etag} if etag else {}
            with self._request("GET", url, headers=headers) as response:
                resumes = response.status_code == httpx.codes.PARTIAL_CONTENT
                etag = response.headers.get("ETag")
                with path.open("ab" if resumes else "wb") as file:
                    for chunk in response.iter_bytes():
                        file.write(chunk)
                        self._observer.advance(file.tell())
                        if resumes:
                            self._failing_since = None

        self._retry(attempt)
        with path.open("rb") as file:
            if listed.get("sha256") not in (None, hashlib.file_digest(file, "sha256").hexdigest()):
                raise ServerError("the download does not match the server's checksum")

    def cancel(self, job: Job) -> None:
        """Tries once, briefly: the user is waiting to leave."""
        with suppress(httpx.HTTPError):
            self._http.post(f"/v1/jobs/{job['id']}/cancel", timeout=3)

    @contextmanager
    def _request(self, method: str, path: str, **arguments: Any) -> Iterator[httpx.Response]:
        with self._http.stream(method, path, **arguments) as response:
            self._has_answered = True
            if not response.is_success:
                raise _refusal(response)
            yield response

    def _retry(self, attempt: Callable[[], T]) -> T:
        self._failing_since, pause = None, _FIRST_PAUSE_SECONDS
        while True:
            try:
                return attempt()
            except httpx.HTTPError as error:
                reason = str(error).rstrip(".") or type(error).__name__
                failure = ServerError(f"the connection to {self._address} failed: {reason}")
                self._has_answered |= not isinstance(
                    error, httpx.ConnectError | httpx.ConnectTimeout
                )
                if _is_certificate_fault(error):
                    raise failure from None
            except ServerError as error:
                if error.status not in _TRANSIENT:
                    raise
                failure = error
            if self._failing_since is None:
                self._failing_since, pause = time.monotonic(), _FIRST_PAUSE_SECONDS
            left = self._failing_since + self._patience_now - time.monotonic()
            if left <= failure.retry_after:
                raise failure
            # The jitter keeps the jobs of one CI run from all coming back at once.
            delay = min(failure.retry_after + pause * random.uniform(0.5, 1), left)
            self._observer.say(f"{failure}; trying again in {delay:.1f} s")
            time.sleep(delay)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    @property
    def _patience_now(self) -> float:
        if self._patience is not None:
            return self._patience
        return _PATIENCE_SECONDS if self._has_answered else _FIRST_CONTACT_SECONDS

    @property
    def _address(self) -> str:
        """Without any password that the URL holds."""
        return self._http.base_url.netloc.decode()


class _Form:
    """A multipart body. httpx's own holds every file open, and a model may have thousands."""

    def __init__(self, parts: Sequence[Part]) -> None:
        boundary = secrets.token_hex(16)
        self._parts = [(_part_head(boundary, part), part.path) for part in parts]
        self._end = f"--{boundary}--\r\n".encode()
        sizes = (len(head) + path.stat().st_size + len(b"\r\n") for head, path in self._parts)
        self.size = sum(sizes) + len(self._end)
        self.headers = {
            "Content-Type": f"multipart/form-data; boundary={boundary}",
            "Content-Length": str(self.size),
        }

    def chunks(self, on_progress: Callable[[int], None]) -> Iterator[bytes]:
        sent = 0
        for chunk in self._pieces():
            yield chunk
            sent += len(chunk)
            on_progress(sent)

    def _pieces(self) -> Iterator[bytes]:
        for head, path in self._parts:
            yield head
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk
            yield b"\r\n"
        yield self._end


def _part_head(boundary: str, part: Part) -> bytes:
    filename = part.filename.translate(_FILENAME_ESCAPES)
    disposition = f'form-data; name="{part.field}"; filename="{filename}"'
    return f"--{boundary}\r\nContent-Disposition: {disposition}\r\n\r\n".encode(errors="replace")


def _job(text: str | bytes) -> Job:
    with suppress(ValueError):
        job = json.loads(text)
        if isinstance(job, dict) and {"id", "status"} <= job.keys():
            return job
    raise ServerError("the answer is not a job; is this the address of an onnxkiln server?")


def _refusal(response: httpx.Response) -> ServerError:
    message = f"the server answered {response.status_code} {response.reason_phrase}"
    if response.has_redirect_location:
        message += f", pointing to {response.headers['Location']}"
    with suppress(ValueError, KeyError, TypeError):  # a proxy's error page is not JSON
        message += f": {json.loads(response.read())['detail']}"
    seconds = response.headers.get("Retry-After", "")
    return ServerError(message, response.status_code, float(seconds) if seconds.isdecimal() else 0)


def _is_certificate_fault(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
