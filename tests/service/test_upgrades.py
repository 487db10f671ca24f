"""The data of earlier releases, two releases side by side, and backups."""

import contextlib
import hashlib
import io
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import zipfile
from pathlib import Path

import psycopg
import pytest

from onnxkiln_service.settings import Settings
from onnxkiln_service.storage.objects import open_objects
from support import backends
from support.server import ANN, BOB, Server, bearer, wait_until
from support.server_jobs import codes, freeze_compile, fresh_model, slow_model, start_frozen

DATA = Path(__file__).parent / "data"
LAST_RELEASE = "8c28ae1"
# Format 1's jobs had no token, and format 2's had one that is now too short.
ACCESS = {"tokens": f"ann:{ANN},bob:{BOB}", "retired_tokens": "ann:,ann:ann"}


@pytest.fixture(scope="module", params=sorted(path.name for path in DATA.iterdir()))
def upgraded(request, tmp_path_factory):
    """A server on a release's data folder, and its jobs by the names of their models."""
    release, folder = DATA / request.param, tmp_path_factory.mktemp("old") / "data"
    shutil.copytree(release / "blobs", folder / "blobs")
    with contextlib.closing(sqlite3.connect(folder / "onnxkiln.sqlite")) as database:
        database.executescript((release / "onnxkiln.sql").read_text())
    with Server(folder, retention_seconds=1e10, **ACCESS) as server:
        server.http.headers.update(bearer(ANN))
        listed = server.http.get("/v1/jobs").raise_for_status().json()["jobs"]
        yield server, {Path(job["name"]).stem: server.finished(job["id"]) for job in listed}


def contains(new, old):
    if isinstance(old, dict):
        return all(contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


def test_the_data_of_each_release_still_works(upgraded):
    server, jobs = upgraded
    assert {"succeeded", "running", "queued", "failed", "cancelled"} <= jobs.keys()
    for name, job in jobs.items():
        assert job["status"] == (name if name in ("failed", "cancelled") else "succeeded"), job
    assert codes(jobs["failed"]) == ["shape-mismatch"]
    for job in (each for each in jobs.values() if each["status"] == "succeeded"):
        dump = server.http.get(f"/v1/jobs/{job['id']}/artifacts/inferred?elide=false")
        assert "main_graph" in dump.raise_for_status().text

    path = f"/v1/jobs/{jobs['succeeded']['id']}/artifacts"
    stored, made = server.http.get(f"{path}/tensor"), server.http.get(f"{path}/so")
    assert stored.headers["Onnxkiln-Compiler"] == jobs["succeeded"]["compiler"]
    assert "Onnxkiln-Warning" not in stored.headers
    assert made.content.startswith(b"\x7fELF") and "recompiled" in made.headers["Onnxkiln-Warning"]
    assert made.headers["Onnxkiln-Compiler"] == jobs["queued"]["compiler"]

    if "star" in jobs:
        check_format_2(server, jobs)

    def sizes():
        metrics = server.http.get("/metrics").text
        counted = float(re.search(r"^onnxkiln_stored_bytes (.*)", metrics, re.M)[1])
        return counted, sum(each.stat().st_size for each in (server.data_dir / "blobs").iterdir())

    counted, on_disk = sizes()
    assert counted == on_disk
    for job in jobs.values():
        server.http.delete(f"/v1/jobs/{job['id']}").raise_for_status()
    assert sizes() == (0, 0)


def check_format_2(server, jobs):
    for as_released in json.loads((DATA / "format-2/jobs.json").read_text()):
        assert contains(server.job(as_released["id"]), as_released), as_released["name"]
    # These two came from release 0.1.0, with options that are now refused.
    assert [jobs[name]["options"]["shape"] for name in ("star", "dollar")] == [
        ["x:*,3"],
        ["x:$BATCH,3"],
    ]
    on_demand = server.http.get(f"/v1/jobs/{jobs['succeeded']['id']}/artifacts/fused")
    assert on_demand.headers["Onnxkiln-Compiler"] == jobs["succeeded"]["compiler"]
    shared = server.http.get(f"/v1/jobs/{jobs['shared']['id']}", headers=bearer(BOB)).json()
    assert [file["role"] for file in shared["files"]] == ["model"]
    for file in jobs["shared"]["files"][1:]:
        assert server.http.get(file["url"]).status_code == 200
        assert server.http.get(file["url"], headers=bearer(BOB)).status_code == 404


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The prefix of a command that runs the last release."""
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "archive", "--format=zip", LAST_RELEASE, "compiler", "service"]
    archive = subprocess.run(command, cwd=DATA.parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("this clone lacks the last release's commit")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    return ["env", f"PYTHONPATH={folder}/compiler:{folder}/service"]


def library_in(archive):
    files = zipfile.ZipFile(io.BytesIO(archive.raise_for_status().content))
    (name,) = (name for name in files.namelist() if name.endswith(".so"))
    return files.read(name)


@pytest.mark.slow
def test_whatever_wraps_a_library_wraps_the_one_that_the_last_release_gave(release, tmp_path):
    libraries = {}
    with Server(tmp_path / "data", prefix=release) as old:
        for emit in ("so", "bundle", "tensor"):
            id = old.finished(old.submit(fresh_model(), emit=emit))["id"]
            reply = old.http.get(f"/v1/jobs/{id}/artifacts/{emit.replace('tensor', 'so')}")
            libraries[id] = library_in(reply) if emit == "bundle" else reply.content
    with Server(tmp_path / "data") as new:
        for id, library in libraries.items():
            for emit in ("wheel", "bundle", "so"):
                reply = new.http.get(f"/v1/jobs/{id}/artifacts/{emit}")
                assert (reply.content if emit == "so" else library_in(reply)) == library
                assert "Onnxkiln-Warning" not in reply.headers


@pytest.mark.slow
def test_a_rolling_upgrade_fails_no_job(release, tmp_path):
    with contextlib.ExitStack() as stack:
        shared = stack.enter_context(backends.postgresql()) | {"heartbeat_seconds": 0.5}
        shared["storage_url"] = (tmp_path / "blobs").as_uri()

        def start(name, **settings):
            return stack.enter_context(Server(tmp_path / name, **shared, **settings))

        old_api = start("old-api", prefix=release, workers=0)
        old_worker = start("old-worker", prefix=release, command="worker", workers=1)
        api = start("api", workers=0)
        new = api.submit(fresh_model(), emit="tensor")
        assert api.finished(old_api.submit(fresh_model(), emit="tensor"))["status"] == "succeeded"
        assert old_api.job(new)["status"] == "queued"

        running = old_api.submit(slow_model(), emit="tensor")
        freeze_compile(old_worker)
        waiting = old_api.submit(fresh_model(), emit="tensor")
        start("worker", command="worker", workers=1)
        assert api.finished(new)["status"] == old_api.finished(waiting)["status"] == "succeeded"
        old_worker.stop(signal.SIGKILL)
        assert api.finished(running)["status"] == "succeeded"


def jobs_to_back_up(server):
    done = server.finished(server.submit(fresh_model(), emit="tensor"))
    running, pid = start_frozen(server)
    return done, [running, server.submit(fresh_model(), emit="tensor")], pid


def assert_restored(server, done, unfinished):
    assert server.job(done["id"]) == done
    artifact = done["artifacts"]["tensor"]
    content = server.http.get(artifact["url"]).content
    assert hashlib.sha256(content).hexdigest() == artifact["sha256"]
    assert {server.finished(id)["status"] for id in unfinished} == {"succeeded"}
    assert not server.logs("a stored file is gone or changed")


@pytest.mark.slow
def test_a_data_folder_is_backed_up_while_it_serves(server, tmp_path):
    page = (DATA.parents[2] / "docs/upgrading.md").read_text()
    commands = re.search(r"```sh\n(mkdir.*?)```", page, re.S)[1]
    done, unfinished, pid = jobs_to_back_up(server)
    variables = {"ONNXKILN_DATA_DIR": str(server.data_dir)}
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=os.environ | variables, check=True)
    os.kill(pid, signal.SIGCONT)
    with Server(tmp_path / "backup") as restored:
        assert_restored(restored, done, unfinished)
    wait_until(lambda: server.job(unfinished[-1])["finished"])


@pytest.mark.slow
def test_postgresql_and_a_bucket_are_backed_up_while_they_serve(tmp_path):
    with backends.postgresql() as database, backends.s3(tmp_path) as (bucket, _):
        url = database["database_url"]
        copy = bucket | {"storage_url": "s3://kiln/copy", "heartbeat_seconds": 0.3}
        with Server(tmp_path / "first", workers=1, **database, **bucket) as server:
            done, unfinished, _ = jobs_to_back_up(server)
            dump = subprocess.check_output([backends.program("pg_dump"), "-Fc", url])
            old, new = (open_objects(Settings(**each), tmp_path).store for each in (bucket, copy))
            for name in (each["path"] for each in old.list().collect()):
                new.put(name, old.get(name).bytes())
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CREATE DATABASE restored")
        url = url.removesuffix("postgres") + "restored"
        restore = [backends.program("pg_restore"), "--no-owner", "-d", url]
        subprocess.run(restore, input=dump, check=True)
        with Server(tmp_path / "second", database_url=url, **copy) as restored:
            assert_restored(restored, done, unfinished)
