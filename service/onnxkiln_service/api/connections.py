"""Keeps clients, however many or slow, from taking the descriptors that compiles need."""

from __future__ import annotations

import resource
import socket
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from fastapi.security.utils import get_authorization_scheme_param
from starlette.datastructures import Headers, QueryParams
from starlette.types import ASGIApp, Receive, Scope, Send

from onnxkiln_service.api.problems import Refusal
from onnxkiln_service.diagnostics import name_setting
from onnxkiln_service.settings import Settings, StartupError
from onnxkiln_service.tokens import Tokens

PROBES = ("/healthz", "/readyz", "/metrics")

_WANTED_DESCRIPTORS = 65536
_OWN_DESCRIPTORS = 256  # for the database, the storage and the workers
_SPARE_CONNECTIONS = 32  # on which to refuse requests, and to answer probes
_SHARE_FOR_WAITING = 0.75
_GRACE_SECONDS = 1  # for a connection to send its request, even in a crowd


def connection_limit(settings: Settings) -> int:
    """Raises this process's limit on descriptors, and says how many clients that has room for."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(hard, max(_WANTED_DESCRIPTORS, 4 * settings.max_connections)))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    room = max(soft - _OWN_DESCRIPTORS, soft // 4) // 2  # each has a socket, and may have a file
    return min(settings.max_connections, room)


class Listener(socket.socket):
    """At the limit it closes idle connections, and new ones wait in the kernel's queue.

    uvicorn's own limit counts a connection only once it has a descriptor and has sent a request.
    """

    def __init__(self, settings: Settings, port: int, limit: int) -> None:
        host = settings.host
        try:
            family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            super().__init__(fileno=socket.create_server(address, family=family).detach())
        except OSError as error:
            raise StartupError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
        # Connections inherit these. The kernel itself then drops a client that has stopped reading.
        pause = min(max(1, round(1000 * settings.max_download_pause_seconds)), 2**31 - 1)
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, pause)
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.limit = limit
        self._open: dict[Any, socket.socket] = {}  # by the client's address
        self._idle_since: dict[Any, float] = {}  # longest first

    def accept(self) -> tuple[socket.socket, Any]:
        if self._is_full():
            self._make_room()
        if self._is_full():
            time.sleep(0.001)  # or the event loop would spin
            raise BlockingIOError
        connection, address = super().accept()
        self._open[address[:2]] = connection
        self.note_idle(address[:2])
        return connection, address

    def note_busy(self, client: Any) -> None:
        self._idle_since.pop(client, None)

    def note_idle(self, client: Any) -> None:
        self._idle_since.pop(client, None)
        if client in self._open:
            self._idle_since[client] = time.monotonic()

    def _is_full(self) -> bool:
        return len(self._open) >= self.limit + _SPARE_CONNECTIONS

    def _make_room(self) -> None:
        for client in [client for client, each in self._open.items() if each.fileno() < 0]:
            del self._open[client]
            self._idle_since.pop(client, None)
        client, since = next(iter(self._idle_since.items()), (None, 0))
        if self._is_full() and client and time.monotonic() - since > _GRACE_SECONDS:
            del self._idle_since[client]
            with suppress(OSError):  # the server sees an end, sends what is left, and closes it
                self._open[client].shutdown(socket.SHUT_RD)


class LimitConnections:
    """Requests that only wait for a job are refused first, so that others still get through.

    Among several owners, none may have as many under way as there is room left for.
    """

    def __init__(self, app: ASGIApp, listener: Listener, tokens: Tokens) -> None:
        self.app, self.listener, self.tokens = app, listener, tokens
        self.under_way: Counter[str | None] = Counter()  # by owner; None for those without a token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        only_waits = scope["path"].endswith("/events") or "wait" in QueryParams(
            scope["query_string"]
        )
        _, secret = get_authorization_scheme_param(Headers(scope=scope).get("authorization"))
        owner = self.tokens.owner_of(secret)
        limit = self.listener.limit * (_SHARE_FOR_WAITING if only_waits else 1)
        room = limit - self.under_way.total()
        if owner is None or self.tokens.table().owner_count > 1:
            room -= self.under_way[owner]
        app = self.app
        if room <= 0 and scope["path"] not in PROBES:
            detail = (
                "The server has too many clients, or too many with this token; try again, or raise "
                f"{name_setting('max_connections')} and its limit on open files."
            )
            app = Refusal(503, detail, headers={"Connection": "close"}).response()
        self.under_way[owner] += 1
        self.listener.note_busy(scope["client"])
        try:
            await app(scope, receive, send)
        finally:
            self.under_way[owner] -= 1
            self.listener.note_idle(scope["client"])
