"""Listing, following, sharing, stopping and removing jobs."""

import json
import os
import signal

from support.server import is_running, wait_until
from support.server_jobs import (
    MISMATCH,
    codes,
    freeze_compile,
    fresh_model,
    slow_model,
    start_frozen,
    wait_until_tidy,
)


def compiles_of(server, *ids):
    return len([each for each in server.logs("compile started") if set(each["jobs"]) & set(ids)])


def test_a_job_that_starts_ahead_of_its_workflow_runs_once_and_fills_its_worker(server):
    first, pid = start_frozen(server)
    second = server.submit(fresh_model(), emit="tensor")
    assert server.http.get(f"/v1/jobs/{second}?wait=0.3").json()["status"] == "queued"
    os.kill(pid, signal.SIGCONT)
    assert [server.finished(id)["status"] for id in (first, second)] == ["succeeded"] * 2
    assert (compiles_of(server, first), compiles_of(server, second)) == (1, 1)


def test_events_follow_a_job_to_its_end(server):
    id, pid = start_frozen(server)
    assert server.http.get(f"/v1/jobs/{id}?wait=0.05").json()["status"] == "running"
    assert server.http.get(f"/v1/jobs/{id}/artifacts/tensor").status_code == 409
    events = []
    with server.http.stream("GET", f"/v1/jobs/{id}/events") as stream:
        assert stream.headers["Content-Type"].startswith("text/event-stream")
        for line in stream.iter_lines():
            if line.startswith("data: "):
                events.append(json.loads(line.removeprefix("data: ")))
                if len(events) == 1:
                    os.kill(pid, signal.SIGCONT)
    assert events[0]["status"] == "running"
    assert {event["stage"] for event in events} & {"imported", "inferred", "tensor"}
    assert events[-1] == server.job(id) and events[-1]["status"] == "succeeded"


def test_an_event_is_the_job_on_one_line(server):
    path = f"/v1/jobs/{server.finished(server.submit(fresh_model(), emit='imported'))['id']}"
    reply = server.http.get(f"{path}/events")
    assert reply.content == b"data: " + server.http.get(path).content + b"\n\n"
    assert reply.headers["X-Accel-Buffering"] == "no"
    assert server.http.get("/v1/jobs/absent/events").status_code == 404


def test_the_list_is_paged_newest_first(server):
    model = fresh_model()
    ids = [server.submit(model, emit="imported") for _ in range(5)]
    server.finished(ids[0])
    seen, query = [], {"limit": 2}
    while query.get("after", "") is not None:
        page = server.http.get("/v1/jobs", params=query).json()
        seen += [job["id"] for job in page["jobs"]]
        query["after"] = page["next"]
    assert seen[:5] == ids[::-1]
    assert len(seen) == len(set(seen))


def test_identical_requests_share_a_compile_that_outlives_a_cancel(server):
    model = slow_model()
    first = server.submit(model, emit="tensor")
    _, pid = freeze_compile(server)
    second = server.submit(model, emit="tensor")
    assert server.http.post(f"/v1/jobs/{first}/cancel").json()["status"] == "cancelled"
    os.kill(pid, signal.SIGCONT)
    assert server.finished(second)["status"] == "succeeded"
    assert server.job(first)["status"] == "cancelled"

    repeat = server.job(server.submit(model, emit="tensor"))
    assert (repeat["status"], repeat["cached"]) == ("succeeded", True)
    assert compiles_of(server, first, second, repeat["id"]) == 1


def test_a_fresh_request_compiles_again_and_takes_over_the_cache(server):
    model = fresh_model()
    old, new, later = (
        server.finished(server.submit(model, emit="inferred", fresh=fresh))
        for fresh in (False, True, False)
    )
    assert (new["cached"], later["cached"]) == (False, True)
    assert later["timings"] == new["timings"] != old["timings"]
    assert server.job(old["id"]) == old


def test_probes_answer_head(server):
    for path in ("/healthz", "/readyz", "/metrics"):
        assert server.http.head(path).status_code == 200


def test_the_cache_tells_requests_apart(server):
    model = fresh_model()
    ids = [
        server.submit(model, emit="inferred"),
        server.submit(model, emit="inferred", dim="n=2"),
        server.submit(files={"model": model, "data": ("w", b"1")}, emit="inferred"),
        server.submit(files={"model": model, "data": ("w", b"2")}, emit="inferred"),
    ]
    assert [server.finished(id)["cached"] for id in ids] == [False] * 4


def test_a_fault_in_the_model_is_cached_too(server):
    first, again = (server.finished(server.submit(MISMATCH, tag="twice")) for _ in range(2))
    assert again["cached"] and again["diagnostics"] == first["diagnostics"]


def test_cancel_ends_the_process_and_is_not_remembered(server):
    model = slow_model()
    running = server.submit(model, emit="tensor")
    _, pid = freeze_compile(server)
    queued = server.submit(fresh_model(), emit="tensor")
    assert server.job(queued)["status"] == "queued"
    for id in (queued, running):
        assert server.http.post(f"/v1/jobs/{id}/cancel").json()["status"] == "cancelled"
    wait_until(lambda: not is_running(pid))
    wait_until_tidy(server)

    again = server.finished(server.submit(model, emit="tensor"))
    assert again["status"] == "succeeded" and compiles_of(server, queued) == 0
    assert server.http.post(f"/v1/jobs/{again['id']}/cancel").json() == again


def test_delete_stops_a_job_and_removes_the_files_that_only_it_uses(server):
    before = set(os.listdir(server.data_dir / "blobs"))
    id, pid = start_frozen(server)
    assert server.http.delete(f"/v1/jobs/{id}").status_code == 204
    wait_until(lambda: not is_running(pid))
    assert server.http.get(f"/v1/jobs/{id}").status_code == 404

    model = fresh_model()
    first, second = (server.finished(server.submit(model, emit="inferred"))["id"] for _ in range(2))
    server.http.delete(f"/v1/jobs/{first}").raise_for_status()
    server.http.get(f"/v1/jobs/{second}/artifacts/tensor").raise_for_status()
    server.http.delete(f"/v1/jobs/{second}").raise_for_status()
    assert set(os.listdir(server.data_dir / "blobs")) <= before


def test_a_check_does_not_wait_behind_compiles(server):
    long, pid = start_frozen(server, emit="so")
    assert server.http.post("/v1/compile?emit=tensor", content=fresh_model()).status_code == 200
    assert server.job(long)["status"] == "running"
    server.http.delete(f"/v1/jobs/{long}")
    wait_until(lambda: not is_running(pid))


def test_a_killed_compile_costs_that_job_alone(server):
    model = slow_model()
    id = server.submit(model, emit="tensor")
    os.kill(freeze_compile(server)[1], signal.SIGKILL)
    job = server.finished(id)
    assert (job["status"], codes(job)) == ("failed", ["internal-error"])
    assert "SIGKILL" in job["diagnostics"][0]["message"]
    assert server.http.get(f"/v1/jobs/{id}/artifacts/tensor").status_code == 404
    wait_until_tidy(server)
    assert server.finished(server.submit(model, emit="tensor"))["status"] == "succeeded"


def test_metrics_count_by_route_and_not_by_path(server):
    server.finished(server.submit(fresh_model(), emit="tensor"))
    server.http.get("/no/such/page")
    text = server.http.get("/metrics").text
    assert 'onnxkiln_http_requests_total{method="GET",route="/v1/jobs/{id}",status="200"}' in text
    assert 'onnxkiln_stage_seconds_count{stage="tensor"}' in text
    assert 'onnxkiln_unfinished_compiles{queue="checks",status="queued"} 0.0' in text
    assert "/no/such/page" not in text
