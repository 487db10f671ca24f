"""A server with tokens and low limits, and the refusals of one that will not start."""

import asyncio
import contextlib
import gzip
import hashlib
import os
import re
from pathlib import Path

import httpx
import pytest
from starlette.responses import Response

from onnxkiln_service.api.access import RefuseForeignSites
from onnxkiln_service.settings import Settings
from support.server import ANN, Server, bearer, is_running, wait_until
from support.server import BOB as BOBS_SECRET
from support.server_jobs import (
    HEADER,
    begin_upload,
    fresh_model,
    slow_model,
    start_frozen,
    temporary_files,
    wait_until_tidy,
)

LIMITS = {
    "max_upload_bytes": "100kB",
    "max_upload_parts": 3,
    "max_connections": 16,
    "max_unpacked_bytes": "200kB",
    "max_nodes": 1500,
    "max_nesting": 1,
    "max_folded_elements": 0,
    "max_memory_bytes": "400MB",
    "max_output_bytes": "1MB",
    "max_queued_jobs": 6,
}
COUNTING = """
    first = Constant <value_int = 0> ()  end = Constant <value_int = 60000> ()
    step = Constant <value_int = 1> ()  v0 = Range(first, end, step)
"""
HUGE_RESULT = HEADER + (
    "g (float[1] x) => (float[?] y) <int64[1] size = {200000000}> { y = Expand(x, size) }"
)
BOB = bearer(BOBS_SECRET)


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strict") / "data"
    with Server(folder, workers=1, tokens=f"ann:{ANN}, {BOBS_SECRET}", **LIMITS) as server:
        server.http.headers.update(bearer(ANN))
        yield server


def large_constants(count):
    """A small file whose outputs fold to half a megabyte each."""
    outputs = ", ".join(f"int64[60000] v{i + 1}" for i in range(count))
    sums = "  ".join(f"v{i + 1} = Add(v{i}, v0)" for i in range(count))
    return HEADER + f"g () => ({outputs}) {{ {COUNTING}  {sums} }}"


def nested_ifs(depth):
    body = "y0 = Identity(c)"
    for level in range(depth):
        then = f"then_branch = t{level} () => (bool y{level}) {{ {body} }}"
        otherwise = f"else_branch = e{level} () => (bool z{level}) {{ z{level} = Not(c) }}"
        body = f"y{level + 1} = If(c) <{then}, {otherwise}>"
    return HEADER + f"g (bool c) => (bool y{depth}) {{ {body} }}"


@pytest.mark.parametrize(
    ("body", "status", "setting"),
    [
        ({"content": bytes(100_001)}, 413, "max_upload_bytes"),
        ({"content": iter([bytes(60_000)] * 2)}, 413, "max_upload_bytes"),  # of no declared length
        ({"files": [("data", (name, "x")) for name in "abcd"]}, 413, "max_upload_parts"),
        ({"content": gzip.compress(b" " * 300_000)}, 422, "max_unpacked_bytes"),
        ({"content": slow_model(1501)}, 422, "max_nodes"),
        ({"content": nested_ifs(3)}, 422, "max_nesting"),
        ({"content": large_constants(3), "params": {"emit": "so"}}, 422, "max_output_bytes"),
        ({"content": HUGE_RESULT, "params": {"verify": True}}, 422, "max_memory_bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_setting(strict, body, status, setting):
    reply = strict.http.post("/v1/compile", **{"params": {"emit": "tensor"}, **body})
    assert reply.status_code == status
    assert setting in reply.text
    wait_until_tidy(strict)


def test_a_token_at_its_share_is_asked_to_retry_and_another_takes_turns_with_it(strict):
    def send(**arguments):
        return strict.http.post("/v1/jobs?emit=tensor", content=fresh_model(), **arguments)

    cached = fresh_model()
    strict.finished(strict.submit(cached, emit="tensor"))
    running, pid = start_frozen(strict)
    anns = [send().json()["id"] for _ in range(3)]
    reply = send()
    assert reply.status_code == 429 and int(reply.headers["Retry-After"]) > 0
    assert "max_queued_jobs" in reply.json()["detail"]
    assert strict.http.post("/v1/compile?emit=tensor", content=cached).status_code == 200
    bobs = [send(headers=BOB).json()["id"] for _ in range(2)]
    strict.http.delete(f"/v1/jobs/{running}")
    assert strict.finished(anns[-1])["status"] == "succeeded" and not is_running(pid)
    order = [each["jobs"][0] for each in strict.logs("compile started")][-5:]
    assert order == [anns[0], bobs[0], anns[1], bobs[1], anns[2]]
    for id in bobs:
        strict.http.delete(f"/v1/jobs/{id}", headers=BOB).raise_for_status()


def test_the_folding_limit_is_named(server, strict):
    model = HEADER + (
        "g () => (bool[2, 60000] y) <int64[2] shape = {2, 60000}> {"
        f"{COUNTING}  odd = Cast <to = 9> (v0)  y = Expand(odd, shape) }}"
    )
    assert server.http.post("/v1/compile?emit=tensor&elide=true", content=model).status_code == 200
    reply = strict.http.post("/v1/compile?emit=tensor&elide=true", content=model)
    (error,) = reply.json()["diagnostics"]
    assert (reply.status_code, error["code"]) == (422, "limit-exceeded")
    assert "max_folded_elements" in error["help"]


def test_a_token_sees_only_its_own_jobs(strict):
    model = fresh_model()
    id = strict.finished(strict.submit(model, emit="inferred"))["id"]
    for route in ("", "/events", "/diagnostics", "/model", "/graph", "/artifacts/inferred"):
        assert strict.http.get(f"/v1/jobs/{id}{route}").status_code == 200
        assert strict.http.get(f"/v1/jobs/{id}{route}", headers=BOB).status_code == 404
    assert strict.http.post(f"/v1/jobs/{id}/cancel", headers=BOB).status_code == 404
    assert strict.http.post(f"/v1/jobs?from={id}", headers=BOB).status_code == 404
    assert strict.http.delete(f"/v1/jobs/{id}", headers=BOB).status_code == 404
    assert strict.http.get("/v1/jobs", headers=BOB).json()["jobs"] == []
    same = strict.http.post("/v1/compile?emit=inferred", content=model, headers=BOB)
    assert not strict.http.get(same.headers["Location"], headers=BOB).json()["cached"]


def test_a_shared_job_can_be_read_but_not_changed(strict):
    id = strict.finished(strict.submit(fresh_model(), emit="inferred"))["id"]
    path = f"/v1/jobs/{id}"
    assert strict.http.post(f"{path}/share", headers=BOB).status_code == 404
    assert strict.http.post(f"{path}/share").json()["shared"]
    for route in ("", "/events", "/diagnostics", "/model", "/graph", "/artifacts/tensor"):
        assert strict.http.get(path + route, headers=BOB).status_code == 200
    changes = [("POST", f"{path}/cancel"), ("DELETE", path), ("DELETE", f"{path}/share")]
    for method, url in (*changes, ("POST", f"/v1/jobs?from={id}")):
        assert strict.http.request(method, url, headers=BOB).status_code == 403
    assert id not in strict.http.get("/v1/jobs", headers=BOB).text
    assert not strict.http.delete(f"{path}/share").json()["shared"]
    assert strict.http.get(path, headers=BOB).status_code == 404


def test_every_route_of_the_api_needs_a_token(strict):
    with httpx.Client(base_url=strict.url, trust_env=False) as anyone:
        paths = anyone.get("/openapi.json").json()["paths"]
        for path, operations in paths.items():
            for method in operations:
                for headers in ({}, {"Authorization": "Bearer wrong"}):
                    reply = anyone.request(method, re.sub("{.*?}", "so", path), headers=headers)
                    assert reply.status_code == (200 if path.endswith("z") else 401), path
    assert ANN not in strict.log_path.read_text()


def test_other_web_sites_are_refused(server):
    assert server.http.get("/v1/jobs", headers={"Origin": server.url}).status_code == 200
    for headers in ({"Origin": "https://site.example"}, {"Host": "site.example"}):
        reply = server.http.post("/v1/jobs", content=fresh_model(), headers=headers)
        assert reply.status_code == 403 and "allowed_hosts" in reply.json()["detail"]


@pytest.mark.parametrize(
    ("bound", "allowed", "host", "origin", "status"),
    [
        ("127.0.0.1", "", "localhost:8000", "http://localhost:8000", 200),
        ("127.0.0.1", "", "[::1]:8000", None, 200),
        ("127.0.0.1", "", "localhost:8000", "http://localhost:3000", 403),
        ("127.0.0.1", "", "localhost:8000", "null", 403),
        ("127.0.0.1", "", "localhost.site.example", None, 403),
        ("127.0.0.1", "", "192.0.2.1", None, 403),
        ("127.0.0.1", "kiln.example", "127.0.0.1:8000", "https://kiln.example", 200),
        ("0.0.0.0", "", "kiln.example", "https://kiln.example", 200),
        ("0.0.0.0", "", "kiln.example", "https://site.example", 403),
        ("0.0.0.0", "kiln.example", "site.example", None, 403),
        ("0.0.0.0", "kiln.example", "192.0.2.1:8000", None, 200),
    ],
)
def test_host_and_origin_rules(bound, allowed, host, origin, status):
    """In this process, with no socket."""
    app = RefuseForeignSites(Response(), Settings(host=bound, allowed_hosts=allowed))
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), headers=headers)
    assert asyncio.run(client.get("http://localhost/")).status_code == status


def test_an_abandoned_upload_leaves_nothing(server):
    with begin_upload(server, 10 << 20, 3 << 20):
        wait_until(lambda: temporary_files(server))
    wait_until_tidy(server)


def test_a_small_upload_needs_no_temporary_file(server):
    model = fresh_model()
    first = server.finished(server.submit(model, emit="tensor"))
    assert server.http.get(first["files"][0]["url"]).text == model
    wait_until_tidy(server)
    before = (server.data_dir / "tmp").stat().st_mtime_ns
    assert server.job(server.submit(model, emit="tensor"))["cached"]
    assert (server.data_dir / "tmp").stat().st_mtime_ns == before


def test_an_upload_streams_to_disk(server):
    def peak_bytes():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024

    size, chunk, digest = 128 << 20, os.urandom(1 << 20), hashlib.sha256()
    before = peak_bytes()
    id = server.submit(iter([chunk] * (size // len(chunk))), emit="imported")
    server.http.post(f"/v1/jobs/{id}/cancel")
    with server.http.stream("GET", f"/v1/jobs/{id}/model") as reply:
        for part in reply.iter_bytes():
            digest.update(part)
    assert reply.headers["ETag"] == f'"{digest.hexdigest()}"'
    assert int(reply.headers["Content-Length"]) == size
    assert peak_bytes() - before < size / 4
    server.http.delete(f"/v1/jobs/{id}")


def test_one_token_cannot_take_all_connections(strict):
    id, _ = start_frozen(strict)
    path = f"/v1/jobs/{id}/events"
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(strict.http.stream("GET", path)) for _ in range(16)]
        assert [each.status_code for each in streams] == [200] * 6 + [503] * 10
        assert strict.http.get("/v1/jobs?wait=1", headers=BOB).status_code == 200
    strict.http.delete(f"/v1/jobs/{id}").raise_for_status()
