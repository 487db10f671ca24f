"""An API and two workers that share nothing but PostgreSQL and S3."""

import contextlib
import os
import signal

import httpx
import numpy as np
import psycopg
import pytest

import onnxkiln
from support import backends
from support.server import Server, is_running, wait_until
from support.server_jobs import freeze_compile, fresh_model, slow_model


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    top = tmp_path_factory.mktemp("cluster")
    with contextlib.ExitStack() as stack:
        bucket, listing = stack.enter_context(backends.s3(tmp_path_factory.mktemp("s3")))
        shared = {**bucket, **stack.enter_context(backends.postgresql()), "heartbeat_seconds": 0.5}
        servers = [Server(top / "api", workers=0, **shared)]
        servers += [Server(top / name, command="worker", workers=1, **shared) for name in "ab"]
        for server in servers:  # all at once, so that they also race to create the tables
            stack.callback(server.launch().stop, signal.SIGKILL)
        yield *(server.wait_until_ready() for server in servers), listing


def test_files_pass_through_the_bucket(cluster, tmp_path):
    api, *_, listing = cluster
    unused = os.urandom(20 << 20)  # large enough to go in parts
    reply = api.http.post("/v1/compile", files={"model": fresh_model(), "data": ("x", unused)})
    (tmp_path / "model.so").write_bytes(reply.raise_for_status().content)
    x, y = np.ones((2, 3), np.float32), np.float32([1, 2, 3])
    (z,) = onnxkiln.load(tmp_path / "model.so").run({"x": x, "y": y})
    np.testing.assert_array_equal(z, x + y)

    job = reply.headers["Location"]
    assert api.http.get(f"{job}/artifacts/so", headers={"Range": "bytes=1-3"}).content == b"ELF"
    assert '"fused"' in api.http.get(f"{job}/artifacts/fused").text
    assert not (api.data_dir / "blobs").exists()

    def objects():
        reply = httpx.get(listing, headers={"Accept": "application/json"}, trust_env=False)
        return reply.status_code == 200 and reply.json()["Entries"]

    assert objects()
    api.http.delete(job).raise_for_status()
    assert not objects()


def test_a_job_outlives_the_connections_to_the_database(cluster):
    api, *workers, _ = cluster
    id = api.submit(slow_model(), emit="tensor")
    _, pid = freeze_compile(*workers)
    with psycopg.connect(api.settings["database_url"]) as database:
        others = "pg_stat_activity WHERE usename = current_user AND pid <> pg_backend_pid()"
        database.execute(f"SELECT pg_terminate_backend(pid) FROM {others}")
    os.kill(pid, signal.SIGCONT)
    assert api.finished(id)["status"] == "succeeded"


def test_workers_share_the_queue_and_one_finishes_the_job_of_the_other(cluster):
    api, *workers, _ = cluster
    id = api.submit(slow_model(), emit="tensor")
    victim, pid = freeze_compile(*workers)
    (survivor,) = (worker for worker in workers if worker is not victim)
    assert api.finished(api.submit(fresh_model(), emit="tensor"))["status"] == "succeeded"
    assert survivor.http.get("/v1/jobs").status_code == 404  # a worker has no API

    victim.stop(signal.SIGKILL)
    job = api.finished(id)
    assert job["status"] == "succeeded"
    assert api.http.get(job["artifacts"]["tensor"]["url"]).status_code == 200
    assert [id] in [record["jobs"] for record in survivor.logs("compile started")]
    wait_until(lambda: not is_running(pid))
