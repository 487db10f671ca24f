"""A client of the job API that outlasts a full queue, a dropped connection and a restart."""

from __future__ import annotations

import hashlib
import json
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol, TypeVar

import httpx
import httpx_sse
import tenacity

from onnxkiln.cli.uploading import Form, Part, Span

T = TypeVar("T")
Job = dict[str, Any]

_FINAL = ("succeeded", "failed", "cancelled")
_TRANSIENT = (408, 429, 502, 503, 504)
# A server that has never answered is more often mistyped than restarting.
_PATIENCE_SECONDS, _FIRST_CONTACT_SECONDS = 120.0, 4.0
_FIRST_PAUSE_SECONDS = 0.25
# The jitter keeps the jobs of one CI run from all coming back at once.
_BACKOFF = tenacity.wait_exponential(_FIRST_PAUSE_SECONDS, max=10) + tenacity.wait_random(0, 0.5)
_JOINING = httpx.Timeout(900, connect=10)  # the server copies a file's pieces before it answers
_MOST_PIECES = 1000  # as a server counts them among the parts of a request


class ServerError(Exception):
    """The server refused a request, or could not be reached, in which case `status` is None."""

    def __init__(self, message: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class _TransientError(ServerError):
    """One that another try may not meet."""


class Observer(Protocol):
    def step(self, label: str, total_bytes: int | None = None) -> None: ...
    def advance(self, done_bytes: int) -> None: ...
    def say(self, message: str) -> None: ...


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

    def close(self) -> None:
        self._http.close()

    def submit(self, parts: Sequence[Part], options: Mapping[str, Any]) -> Job:
        """Sends only what the server lacks. Safe to repeat, as equal requests share a compile."""
        try:
            return self._submit(parts, options)
        except ServerError as error:
            if error.status != httpx.codes.CONFLICT:
                raise
            return self._submit(parts, options)  # a file went between the question and the job

    def _submit(self, parts: Sequence[Part], options: Mapping[str, Any]) -> Job:
        stored = self._by_digest(parts)
        pieces = [each for spans in stored.values() if len(spans) > 1 for each in spans]
        unsent = {each.sha256: each for each in self._missing(pieces) or ()} if pieces else {}
        form, sent = Form(parts, stored), 0
        self._observer.step("uploading", form.size + sum(each.size for each in unsent.values()))
        for piece in unsent.values():
            self._retry(partial(self._put, piece, sent))
            sent += piece.size

        def post() -> Job:
            body = self._counted(form.chunks(), sent)
            arguments = {"params": options, "headers": form.headers, "timeout": _JOINING}
            with self._request("POST", "/v1/jobs", content=body, **arguments) as response:
                return _job(response.read())

        return self._retry(post)

    def _by_digest(self, parts: Sequence[Part]) -> dict[Part, list[Span]]:
        """The files that the server has, and the large ones that it is to get in pieces."""
        if (lacking := self._missing([part.content for part in parts])) is None:
            return {}
        missing, room = set(lacking), _MOST_PIECES
        stored = {part: [part.content] for part in parts if part.content not in missing}
        for part in sorted(set(parts) - stored.keys(), key=lambda part: -part.content.size):
            if 1 < len(pieces := part.content.pieces()) <= room:
                stored[part], room = pieces, room - len(pieces)
        return stored

    def _missing(self, spans: Sequence[Span]) -> list[Span] | None:
        """None from a server that cannot be asked, and so takes only whole files."""
        with ThreadPoolExecutor(4) as pool:
            files = list(pool.map(lambda each: {"sha256": each.sha256, "size": each.size}, spans))

        def ask() -> list[Span] | None:
            with self._request("POST", "/v1/uploads", json={"files": files}) as response:
                with suppress(ValueError, KeyError, TypeError):
                    digests = set(json.loads(response.read())["missing"])
                    return [span for span in spans if span.sha256 in digests]
                return None

        try:
            return self._retry(ask)
        except ServerError as error:
            if error.status != httpx.codes.NOT_FOUND:
                raise
            return None

    def _put(self, piece: Span, sent: int) -> None:
        body, headers = self._counted(piece.chunks(), sent), {"Content-Length": str(piece.size)}
        path = f"/v1/uploads/{piece.sha256}"
        with self._request("PUT", path, content=body, headers=headers) as response:
            response.read()

    def _counted(self, chunks: Iterable[bytes], sent: int) -> Iterator[bytes]:
        for chunk in chunks:
            yield chunk
            self._observer.advance(sent := sent + len(chunk))

    def follow(self, job: Job) -> Job:
        """Reports each stage until the job ends, and returns it as it ended."""

        def events() -> Iterator[Job]:
            with self._request("GET", f"/v1/jobs/{job['id']}/events") as response:
                yield from (_job(each.data) for each in httpx_sse.EventSource(response).iter_sse())
                raise httpx.ReadError("the server closed the connection")

        if job["status"] not in _FINAL:
            for latest in self._resumed(events):
                if latest["status"] in _FINAL:
                    return latest
                self._observer.step(latest.get("stage") or latest["status"])
        return job

    def download(self, job: Job, emit: str, path: Path) -> None:
        """Writes an artifact to a regular file. A cut-off download resumes."""
        listed, url = job["artifacts"][emit], f"/v1/jobs/{job['id']}/artifacts/{emit}"
        etag, digest, longest = "", hashlib.sha256(), 0
        self._observer.step("downloading", listed.get("size"))

        def lengths() -> Iterator[int]:
            nonlocal etag, digest, longest
            headers = {"Range": f"bytes={path.stat().st_size}-", "If-Range": etag} if etag else {}
            with self._request("GET", url, headers=headers) as response:
                resumes = response.status_code == httpx.codes.PARTIAL_CONTENT
                etag = response.headers.get("ETag", "")
                digest = digest if resumes else hashlib.sha256()
                with path.open("ab" if resumes else "wb") as file:
                    for chunk in response.iter_bytes():
                        file.write(chunk)
                        digest.update(chunk)
                        if file.tell() > longest:  # starting over is no progress
                            yield (longest := file.tell())

        for length in self._resumed(lengths):
            self._observer.advance(length)
        if listed.get("sha256") and digest.hexdigest() not in (listed["sha256"], etag.strip('"')):
            raise ServerError("the download does not match the server's checksum")

    def cancel(self, job: Job) -> None:
        """Tries once, briefly: the user is waiting to leave."""
        with suppress(httpx.HTTPError):
            self._http.post(f"/v1/jobs/{job['id']}/cancel", timeout=3)

    @contextmanager
    def _request(self, method: str, path: str, **arguments: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **arguments) as response:
                self._has_answered = True
                if not response.is_success:
                    raise _refusal(response)
                yield response
        except httpx.HTTPError as error:
            self._has_answered |= not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            reason = str(error).rstrip(".") or type(error).__name__
            message = f"the connection to {self._address} failed: {reason}"
            if not (tls_fault := _tls_fault(error)):
                raise _TransientError(message) from None
            if not isinstance(tls_fault, ssl.SSLCertVerificationError):
                message += "; if the server has no TLS, and the network is safe, write http://"
            raise ServerError(message) from None

    def _retry(self, attempt: Callable[[], T]) -> T:
        first_failure = cache(time.monotonic)

        def seconds_left() -> float:
            return first_failure() + self._patience_now - time.monotonic()

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            wait=lambda state: min(_error_of(state).retry_after + _BACKOFF(state), seconds_left()),
            stop=lambda state: seconds_left() <= _error_of(state).retry_after,
            before_sleep=lambda state: self._say_pause(_error_of(state), state.upcoming_sleep),
            sleep=time.sleep,
            reraise=True,
        )(attempt)

    def _resumed(self, start: Callable[[], Iterator[T]]) -> Iterator[T]:
        """The items of a stream that may break. Each try that gives one renews the patience."""

        def begin() -> Iterator[T]:
            items = start()
            return chain(list(islice(items, 1)), items)

        while True:
            items = self._retry(begin)
            try:
                yield from items
                return
            except _TransientError as error:
                self._say_pause(error, _FIRST_PAUSE_SECONDS)
                time.sleep(_FIRST_PAUSE_SECONDS)

    def _say_pause(self, error: ServerError, seconds: float) -> None:
        self._observer.say(f"{error}; trying again in {seconds:.1f} s")

    @property
    def _patience_now(self) -> float:
        if self._patience is not None:
            return self._patience
        return _PATIENCE_SECONDS if self._has_answered else _FIRST_CONTACT_SECONDS

    @property
    def _address(self) -> str:
        """Without any password that the URL holds."""
        return self._http.base_url.netloc.decode()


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
    kind = _TransientError if response.status_code in _TRANSIENT else ServerError
    return kind(message, response.status_code, float(seconds) if seconds.isdecimal() else 0)


def _error_of(state: tenacity.RetryCallState) -> ServerError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, ServerError)
    return error


def _tls_fault(error: BaseException | None) -> ssl.SSLError | None:
    """A bad certificate, or a server that speaks no TLS. Another try would cure neither."""
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    reasons = ("CERTIFICATE_VERIFY_FAILED", "WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
    return error if getattr(error, "reason", None) in reasons else None
