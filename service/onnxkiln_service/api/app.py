"""Puts the application together."""

from __future__ import annotations

import time
from http import HTTPMethod

from fastapi import Depends, FastAPI
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import onnxkiln
from onnxkiln_service import metrics, ui
from onnxkiln_service.api import about, jobs, openapi, results, staging, submit
from onnxkiln_service.api.access import RefuseForeignSites, authenticate
from onnxkiln_service.api.connections import PROBES, LimitConnections, Listener
from onnxkiln_service.api.context import Service
from onnxkiln_service.api.problems import answer_errors
from onnxkiln_service.logs import log

_SUMMARY = "Compiles ONNX models to fast, self-contained shared libraries."


def create_app(
    service: Service, listener: Listener | None = None, *, operations_only: bool = False
) -> ASGIApp:
    app = FastAPI(
        title="onnxkiln",
        summary=_SUMMARY,
        version=onnxkiln.__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    answer_errors(app)
    if not operations_only:
        for router in (
            submit.router,
            staging.router,
            jobs.router,
            results.router,
            about.capabilities,
        ):
            app.include_router(router, responses=openapi.problems(400, 401, 403, 500, 503))
        app.include_router(ui.pages)
        app.include_router(ui.helpers, dependencies=[Depends(authenticate)])
    app.include_router(about.operations, responses=openapi.problems(403))
    openapi.describe(app, has_tokens=service.settings.has_tokens)
    guarded = RefuseForeignSites(app, service.settings)
    return _Observed(LimitConnections(guarded, listener, service.tokens) if listener else guarded)


class _Observed:
    """Counts, times and logs each request."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, note_status)
        finally:
            seconds = round(time.perf_counter() - start, 4)
            # Labels come from our own lists, or a client could make any number of series.
            route = getattr(scope.get("route"), "path", "other")
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            metrics.REQUESTS.labels(method, route, status).inc()
            metrics.REQUEST_SECONDS.labels(route).observe(seconds)
            if route not in PROBES:
                fields = {"method": method, "path": scope["path"], "status": status}
                user = scope.get("state", {}).get("user")
                log.info("request", extra={"user": user, **fields, "seconds": seconds})
