"""Who may ask: tokens, and the Host and Origin checks that keep other web sites out."""

from __future__ import annotations

import ipaddress
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from onnxkiln_service.api.context import TheService, service_of
from onnxkiln_service.api.problems import Refusal
from onnxkiln_service.diagnostics import name_setting
from onnxkiln_service.settings import Settings, is_loopback
from onnxkiln_service.tokens import user_label

_BEARER = HTTPBearer(auto_error=False, description="Needed where the server has `tokens`.")
_Given = Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]


async def authenticate(request: Request, given: _Given) -> str:
    """The owner of the caller's jobs."""
    owner = await service_of(request).identify(given.credentials if given else "")
    if owner is None:
        raise Refusal(401, "Send one of the server's tokens, as `Authorization: Bearer TOKEN`.")
    request.state.user = user_label(owner)
    return owner


async def authorize_metrics(service: TheService, given: _Given) -> None:
    if not service.tokens.may_read_metrics(given.credentials if given else ""):
        setting = name_setting("metrics_token")
        raise Refusal(401, f"Send a token or {setting}, as `Authorization: Bearer TOKEN`.")


Owner = Annotated[str, Depends(authenticate)]


class RefuseForeignSites:
    """A page of any site can make a browser send requests to loopback, or rebind its name there."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app, self.on_loopback = app, settings.on_loopback
        self.allowed = {_host_name(host) for host in settings.allowed_hosts} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host"), headers.get("origin")
        if host is not None and not self.is_our_host(_host_name(host)):
            foreign = "Host"
        elif origin is not None and not self.is_our_origin(origin.partition("://")[2], host):
            foreign = "Origin"
        else:
            return await self.app(scope, receive, send)
        detail = (
            f"The {foreign} is foreign. If it is ours, add it to {name_setting('allowed_hosts')}."
        )
        await Refusal(403, detail).response()(scope, receive, send)

    def is_our_host(self, name: str) -> bool:
        if is_loopback(name) or name in self.allowed:
            return True
        # Health checks ask by address, and an address cannot be rebound.
        return not self.on_loopback and (not self.allowed or _is_address(name))

    def is_our_origin(self, authority: str, host: str | None) -> bool:
        return authority.lower() == (host or "?").lower() or _host_name(authority) in self.allowed


def _host_name(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
