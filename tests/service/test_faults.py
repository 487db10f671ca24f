"""An accepted job is never lost, and nothing is left behind, however the server ends."""

import contextlib
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.programs import require_program
from support.server import Server, children_of, is_running, wait_until
from support.server_jobs import (
    begin_upload,
    codes,
    freeze_compile,
    fresh_model,
    slow_model,
    start_frozen,
    temporary_files,
    wait_until_tidy,
)


@pytest.mark.slow
def test_kill_9_mid_job_and_mid_upload_and_then_sigterm(tmp_path):
    server = Server(tmp_path / "data", workers=1, shutdown_seconds=0)
    with server:
        done = server.finished(server.submit(fresh_model(), emit="tensor"))
        dump = server.http.get(done["artifacts"]["tensor"]["url"]).content
        running, pid = start_frozen(server)
        queued = server.submit(fresh_model(), emit="tensor")
        processes = [pid, *children_of(server.process.pid)]
        with begin_upload(server, 10 << 20, 3 << 20):
            wait_until(
                lambda: any(os.path.getsize(path) >= 1 << 20 for path in temporary_files(server))
            )
            server.stop(signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, processes)))

    with server, ThreadPoolExecutor() as pool:
        assert (
            server.finished(running)["status"] == server.finished(queued)["status"] == "succeeded"
        )
        assert server.http.get(done["artifacts"]["tensor"]["url"]).content == dump
        assert len(server.http.get("/v1/jobs").json()["jobs"]) == 3
        wait_until_tidy(server)

        waiting = pool.submit(server.http.post, "/v1/compile?emit=tensor", content=slow_model())
        processes = [freeze_compile(server)[1], *children_of(server.process.pid)]
        server.process.terminate()
        assert waiting.result().status_code == 503
        assert server.process.wait() == 0
        assert not any(map(is_running, processes))
        assert os.listdir(server.data_dir / "tmp") == []

    with server:
        assert server.finished(waiting.result().json()["job"])["status"] == "succeeded"


@pytest.mark.slow
def test_a_job_that_keeps_losing_its_worker_is_given_up(tmp_path):
    server, id = Server(tmp_path / "data"), None
    for _ in range(3):
        try:
            server.launch()
            id = id or server.wait_until_ready().submit(slow_model(20_000), emit="tensor")
            server.wait_for_log("compile started")
        finally:
            server.stop(signal.SIGKILL)
    server.settings["heartbeat_seconds"] = 0.1
    with server:
        job = server.finished(id)
    assert codes(job) == ["internal-error"] and "3 tries" in job["diagnostics"][0]["message"]


def test_sigterm_lets_a_compile_end_and_its_client_have_the_result(tmp_path):
    with Server(tmp_path / "data", shutdown_seconds=200) as server, ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.http.post, "/v1/compile?emit=tensor", content=slow_model())
        _, pid = freeze_compile(server)
        server.process.terminate()
        server.wait_for_log("stopping")
        os.kill(pid, signal.SIGCONT)
        assert waiting.result().status_code == 200
        assert server.process.wait() == 0


def test_hung_compiles_and_stalled_uploads_are_cut_off(tmp_path):
    with Server(tmp_path / "data", max_compile_seconds=1, max_upload_pause_seconds=1) as server:
        id, pid = start_frozen(server)
        with begin_upload(server, 1000, 10) as connection:
            reply = connection.makefile("rb").read()
        assert b" 408 " in reply and b"max_upload_pause_seconds" in reply
        job = server.finished(id)
        assert codes(job) == ["limit-exceeded"]
        assert "max_compile_seconds" in job["diagnostics"][0]["help"]
        assert not is_running(pid)
        wait_until_tidy(server)


@contextlib.contextmanager
def on_a_small_disk(folder, megabytes, **settings):
    """The server runs on a file system that is mounted where only it can see it."""
    folder.mkdir()
    script = f'mount -t tmpfs -o size={megabytes}m tmpfs "{folder}" && exec "$@"'
    prefix = [require_program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this system lets no user mount a file system of their own")
    with Server(folder, prefix=prefix, workers=1, min_free_bytes="1MiB", **settings) as server:
        server.data_dir = Path(f"/proc/{server.process.pid}/root{folder}")
        yield server


def fill(server):
    with pytest.raises(OSError, match="No space"), (server.data_dir / "filler").open("ab") as file:
        file.write(bytes(64 << 20))


def test_retention_keeps_a_small_disk_usable(tmp_path):
    with on_a_small_disk(tmp_path / "data", 32, retention_grace_seconds=0) as server:
        ids = [server.finished(server.submit(os.urandom(5 << 20)))["id"] for _ in range(8)]
        left = [job["id"] for job in server.http.get("/v1/jobs").json()["jobs"]]
        assert 2 <= len(left) < 6 and left == ids[::-1][: len(left)]
        assert server.http.post("/v1/jobs", content=bytes(40 << 20)).status_code == 507
        assert len(server.http.get("/v1/jobs").json()["jobs"]) == len(left)


def test_on_a_full_disk_jobs_are_deleted_and_sigterm_is_obeyed(tmp_path):
    settings = {"heartbeat_seconds": 0.05, "shutdown_seconds": 0}
    with on_a_small_disk(tmp_path / "data", 32, **settings) as server:
        ids = [server.finished(server.submit(os.urandom(1 << 20)))["id"] for _ in range(2)]
        _, pid = start_frozen(server)
        for id in ids:
            fill(server)
            assert server.http.delete(f"/v1/jobs/{id}").status_code == 204
            server.data_dir.joinpath("filler").unlink()
            wait_until(server.data_dir.joinpath("ballast").exists)
        fill(server)
        os.kill(pid, signal.SIGCONT)
        server.wait_for_log("compile is held up")
        assert not server.logs("taking over from a dead worker")
        assert server.stop() == 0


def test_a_full_disk(tmp_path):
    with on_a_small_disk(tmp_path / "data", 16) as server:
        too_large = server.http.post("/v1/jobs", content=iter([bytes(1 << 20)] * 20))
        assert too_large.status_code == 507 and "min_free_bytes" in too_large.text

        model = slow_model()
        running = server.submit(model, emit="tensor")
        _, pid = freeze_compile(server)
        queued = server.submit(fresh_model(), emit="tensor")
        with pytest.raises(OSError, match="No space"):
            (server.data_dir / "filler").write_bytes(bytes(16 << 20))
        assert server.http.post("/v1/jobs", content=fresh_model()).status_code == 507
        assert server.job(queued)["status"] == "queued"
        os.kill(pid, signal.SIGCONT)
        wait_until(lambda: not is_running(pid))
        (server.data_dir / "filler").unlink()

        assert codes(server.finished(running)) == ["disk-full"]
        assert server.http.get(f"/v1/jobs/{running}/artifacts/tensor").status_code == 404
        assert codes(server.finished(queued)) in ([], ["disk-full"])
        assert server.finished(server.submit(model, emit="tensor"))["status"] == "succeeded"
        wait_until_tidy(server)
