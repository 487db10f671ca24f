"""An API and two workers that share nothing but PostgreSQL and S3."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import numpy as np
import psycopg
import pytest

import onnxkiln
from onnxkiln_service.settings import Settings, StartupError
from onnxkiln_service.storage import Storage
from support import backends
from support.server import PATIENCE, Server, is_running, wait_until
from support.server_jobs import freeze_compile, fresh_model, slow_model
from support.valve import Valve

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def behind(tmp_path_factory):
    """The database and the bucket, each with a valve before it."""
    with contextlib.ExitStack() as stack:
        bucket, listing = stack.enter_context(backends.s3(tmp_path_factory.mktemp("s3")))
        url = stack.enter_context(backends.postgresql())["database_url"]
        pooler = stack.enter_context(backends.pgbouncer(urlsplit(url).port))
        s3 = stack.enter_context(Valve(urlsplit(bucket["s3_endpoint"]).port))
        yield SimpleNamespace(
            settings=bucket | {"s3_endpoint": f"http://127.0.0.1:{s3.port}"},
            listing=listing,
            url=url,
            s3=s3,
            pooler=stack.enter_context(Valve(pooler)),
        )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, behind):
    """The API has PgBouncer before the database, and the workers have it as a second host."""
    top, shared = tmp_path_factory.mktemp("cluster"), {**behind.settings, "heartbeat_seconds": 0.5}
    pooled = backends.database_url(behind.pooler.port)
    either = backends.database_url(*backends.free_ports(1), urlsplit(behind.url).port)
    with contextlib.ExitStack() as stack:
        servers = [Server(top / "api", workers=0, database_url=pooled, **shared)]
        servers += [
            Server(top / name, command="worker", workers=1, database_url=either, **shared)
            for name in "ab"
        ]
        for server in servers:  # all at once, so that they also race to create the tables
            stack.callback(server.launch().stop, signal.SIGKILL)
        yield *(server.wait_until_ready() for server in servers), behind.listing


def objects(listing):
    reply = httpx.get(listing, headers={"Accept": "application/json"}, trust_env=False)
    return {each["FullPath"] for each in (reply.is_success and reply.json()["Entries"]) or ()}


def wait_until_held_up(workers, id):
    wait_until(
        lambda: any(id in each["jobs"] for w in workers for each in w.logs("compile is held up"))
    )


def test_files_pass_through_the_bucket(cluster, tmp_path):
    api, *_, listing = cluster
    inputs = os.urandom(20 << 20)  # large enough to go in parts
    reply = api.http.post("/v1/compile", files={"model": fresh_model(), "inputs": inputs})
    (tmp_path / "model.so").write_bytes(reply.raise_for_status().content)
    x, y = np.ones((2, 3), np.float32), np.float32([1, 2, 3])
    (z,) = onnxkiln.load(tmp_path / "model.so").run({"x": x, "y": y})
    np.testing.assert_array_equal(z, x + y)

    job = reply.headers["Location"]
    assert api.http.get(f"{job}/artifacts/so", headers={"Range": "bytes=1-3"}).content == b"ELF"
    assert '"fused"' in api.http.get(f"{job}/artifacts/fused").text
    assert not (api.data_dir / "blobs").exists()

    assert objects(listing)
    api.http.delete(job).raise_for_status()
    assert not objects(listing)


def test_a_job_outlives_the_connections_to_the_database(cluster, behind):
    api, *workers, _ = cluster
    id = api.submit(slow_model(), emit="tensor")
    _, pid = freeze_compile(*workers)
    with psycopg.connect(behind.url) as database:
        others = "pg_stat_activity WHERE usename = current_user AND pid <> pg_backend_pid()"
        database.execute(f"SELECT pg_terminate_backend(pid) FROM {others}")
    os.kill(pid, signal.SIGCONT)
    assert api.finished(id)["status"] == "succeeded"


def test_jobs_outlast_a_bucket_that_answers_503(cluster, behind):
    api, *workers, _ = cluster
    storing = api.submit(slow_model(), emit="tensor")
    _, pid = freeze_compile(*workers)
    with behind.s3.shut("503", only=b"GET"):
        fetching = api.submit(fresh_model(), emit="tensor")
        wait_until_held_up(workers, fetching)
    with behind.s3.shut("503"):
        os.kill(pid, signal.SIGCONT)
        refused = api.http.post("/v1/jobs", content=fresh_model())
        assert refused.status_code == api.http.get("/readyz").status_code == 503
        wait_until_held_up(workers, storing)
    assert api.finished(storing)["status"] == api.finished(fetching)["status"] == "succeeded"
    started = [each["jobs"] for worker in workers for each in worker.logs("compile started")]
    assert started.count([storing]) == 1


def test_readiness_and_jobs_are_told_while_the_bucket_hangs(cluster, behind):
    api, model = cluster[0], fresh_model()
    id = api.finished(api.submit(model, emit="imported"))["id"]
    with ThreadPoolExecutor(45) as pool:
        with behind.s3.shut("hang"):
            downloads = [pool.submit(api.http.get, f"/v1/jobs/{id}/model") for _ in range(45)]
            assert api.http.get("/readyz").status_code == 503
            assert api.job(id)["status"] == "succeeded"
            assert not any(each.done() for each in downloads)
        assert {each.result().text for each in downloads} == {model}
    wait_until(lambda: api.http.get("/readyz").is_success)


def test_an_outage_of_the_database_leaves_no_blob_and_cuts_no_stream(cluster, behind):
    api, *workers, listing = cluster
    id = api.submit(slow_model(), emit="tensor")
    _, pid = freeze_compile(*workers)
    before = objects(listing)
    with api.http.stream("GET", f"/v1/jobs/{id}/events") as stream, ThreadPoolExecutor() as pool:
        events = stream.iter_lines()
        assert '"status":"running"' in next(events)
        with contextlib.ExitStack() as outage:
            with behind.s3.shut("hang", only=b"PUT") as storing:
                submission = pool.submit(api.http.post, "/v1/jobs", content=fresh_model())
                assert storing.wait(PATIENCE)
                outage.enter_context(behind.pooler.shut("drop"))
            assert submission.result().status_code == api.http.get("/readyz").status_code == 503
            (stray,) = objects(listing) - before
            with psycopg.connect(behind.url) as database:  # news, so that the stream looks
                database.execute("SELECT pg_notify('onnxkiln', id) FROM tasks")
            os.kill(pid, signal.SIGCONT)
            wait_until(lambda: not is_running(pid))
        assert '"status":"succeeded"' in [line for line in events if "data:" in line][-1]
    wait_until(lambda: stray not in objects(listing))
    assert "Traceback" not in api.log_path.read_text()


def test_a_read_only_database_is_an_outage(cluster, behind):
    api, *workers, _ = cluster
    id = api.submit(slow_model(), emit="tensor")
    _, pid = freeze_compile(*workers)
    with psycopg.connect(behind.url, autocommit=True) as database:
        try:
            database.execute("ALTER SYSTEM SET default_transaction_read_only = on")
            database.execute("SELECT pg_reload_conf()")
            wait_until(lambda: api.http.get("/readyz").status_code == 503)
            os.kill(pid, signal.SIGCONT)
            refused = api.http.post("/v1/jobs", content=fresh_model())
            assert refused.status_code == 503 and "Retry-After" in refused.headers
            wait_until_held_up(workers, id)
        finally:
            database.execute("ALTER SYSTEM RESET default_transaction_read_only")
            database.execute("SELECT pg_reload_conf()")
    assert api.finished(id)["status"] == "succeeded"


def test_a_role_without_create_is_told_so_and_a_urls_options_hold(behind, tmp_path):
    with psycopg.connect(behind.url, autocommit=True) as database:
        database.execute(
            "CREATE SCHEMA apart; CREATE ROLE guest LOGIN; GRANT USAGE ON SCHEMA apart TO guest"
        )
    options = "?options=-c%20search_path%3Dapart"
    as_guest = backends.database_url(urlsplit(behind.url).port, user="guest") + options
    with pytest.raises(StartupError, match="CREATE"):
        Storage(Settings(data_dir=tmp_path / "guest", database_url=as_guest))
    storage = Storage(Settings(data_dir=tmp_path / "owner", database_url=behind.url + options))
    with contextlib.closing(storage), storage.database.read() as db:
        assert db.value("SELECT count(*) FROM apart.jobs") == 0
        assert db.value("SHOW idle_in_transaction_session_timeout") == "30s"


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
