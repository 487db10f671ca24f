"""The routes that describe the service itself."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Depends, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from onnxkiln.target import PLATFORMS, TARGET_NAMES, resolve_target
from onnxkiln_service import metrics
from onnxkiln_service.api import models, openapi
from onnxkiln_service.api.access import authenticate, authorize_metrics
from onnxkiln_service.api.context import TheService
from onnxkiln_service.api.problems import Refusal
from onnxkiln_service.jobs.queues import QUEUES
from onnxkiln_service.jobs.records import UNFINISHED
from onnxkiln_service.storage.blobs import stored_bytes

capabilities = APIRouter(prefix="/v1", tags=["about"], dependencies=[Depends(authenticate)])
operations = APIRouter(tags=["operations"])


@capabilities.get("/targets", summary="List the targets, and the platforms of each")
def list_targets() -> list[models.Target]:
    return [
        models.Target(
            name=name,
            triple=(target := resolve_target(name)).triple,
            vector_bits=8 * target.vector_bytes,
            default=name == resolve_target(None).name,
            platforms=[
                models.Platform(
                    name=each.name,
                    triple=resolve_target(name, each.name).triple,
                    extension=each.extension,
                    default=each is target.platform,
                    tested=each.is_run_in_tests,
                    note=each.testing,
                )
                for each in PLATFORMS.values()
                if target.arch in each.archs
            ],
        )
        for name in TARGET_NAMES
    ]


@capabilities.get("/operators", summary="List the operators", response_model=list[models.Operator])
def list_operators() -> list[dict[str, Any]]:
    from onnxkiln.driver import hosting  # which loads the whole compiler

    return hosting.operators()


@operations.head("/healthz", include_in_schema=False)
@operations.get("/healthz", summary="Whether the process is alive")
async def get_health() -> models.Health:
    return models.Health()


@operations.head("/readyz", include_in_schema=False)
@operations.get("/readyz", summary="Whether it can take jobs", responses=openapi.problems(503))
async def get_readiness(service: TheService) -> models.Health:
    if service.stopping:
        raise Refusal(503, "The server is stopping.")
    if trouble := (service.sandbox and service.sandbox.trouble()) or await service.probe.trouble():
        raise Refusal(503, trouble)
    return models.Health()


@operations.head("/metrics", include_in_schema=False, dependencies=[Depends(authorize_metrics)])
@operations.get(
    "/metrics",
    summary="Prometheus metrics",
    response_class=Response,
    responses={200: openapi.METRICS, **openapi.problems(401, 503)},
    dependencies=[Depends(authorize_metrics)],
)
def get_metrics(service: TheService) -> Response:
    with service.storage.database.read() as db:
        metrics.STORED_BYTES.set(sum(stored_bytes(db).values()))
        for queue in QUEUES:
            for status in UNFINISHED:
                sql = "SELECT count(*) FROM tasks WHERE status = :status AND queue = :queue"
                count = db.value(sql, status=status, queue=queue)
                metrics.UNFINISHED.labels(queue, status).set(count)
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
