"""A server with few descriptors and more clients, and a linker's cache that it loses."""

import contextlib
import os
import resource
import shutil
import signal
import socket
from urllib.parse import urlsplit

import httpx
import pytest

from onnxkiln.linking.toolchain import link_inputs
from onnxkiln.target import resolve_target
from support.programs import require_program
from support.server import PATIENCE, Server, wait_until
from support.server_jobs import codes, fresh_model, slow_model, start_frozen, wait_until_tidy

DESCRIPTORS = 320


@pytest.fixture(scope="module")
def poor(tmp_path_factory):
    top, inputs = tmp_path_factory.mktemp("poor"), link_inputs(resolve_target(None)).folder
    shutil.copytree(inputs, top / "cache" / inputs.name)
    prefix = [require_program("prlimit"), f"--nofile={DESCRIPTORS}"]
    settings = {"cache_dir": top / "cache", "max_download_pause_seconds": 1}
    with Server(
        top / "data", prefix=prefix, workers=1, heartbeat_seconds=0.2, **settings
    ) as server:
        yield server


def connect(server, path=None):
    url = urlsplit(server.url)
    connection = socket.create_connection((url.hostname, url.port), timeout=PATIENCE)
    if path:
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: {url.netloc}\r\n\r\n".encode())
    return connection


def status_of(server, path):
    """On a new connection, as an idle one may have been closed to make room."""
    return httpx.get(server.url + path, trust_env=False, timeout=PATIENCE).status_code


def test_a_crowd_of_clients_costs_no_job(poor):
    running, pid = start_frozen(poor)
    queued = [poor.submit(fresh_model(), emit="tensor") for _ in range(3)]
    with contextlib.ExitStack() as stack:
        path = f"/v1/jobs/{queued[-1]}?wait={PATIENCE}"
        crowd = [stack.enter_context(connect(poor, path)) for _ in range(DESCRIPTORS + 30)]
        assert status_of(poor, "/readyz") == status_of(poor, "/v1/jobs") == 200
        os.kill(pid, signal.SIGCONT)
        replies = [each.recv(4096).lower() for each in crowd]
    assert {reply.split()[1] for reply in replies} == {b"200", b"503"}
    assert all(b"retry-after" in reply for reply in replies if reply.split()[1] == b"503")
    assert {poor.finished(id)["status"] for id in (running, *queued)} == {"succeeded"}
    wait_until_tidy(poor)


def test_silent_connections_make_way(poor):
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(connect(poor)) for _ in range(100)]
        assert status_of(poor, "/healthz") == 200
        assert silent[0].recv(1) == b""


def test_a_job_outlasts_a_worker_without_descriptors(poor):
    id, pid = start_frozen(poor)
    held_up = len(poor.logs("compile is held up"))
    resource.prlimit(poor.process.pid, resource.RLIMIT_NOFILE, (3, DESCRIPTORS))
    try:
        os.kill(pid, signal.SIGCONT)
        wait_until(lambda: len(poor.logs("compile is held up")) > held_up)
    finally:
        resource.prlimit(poor.process.pid, resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
    assert poor.finished(id)["status"] == "succeeded"
    wait_until_tidy(poor)


def test_a_compile_without_descriptors_names_the_limit_and_is_not_cached(poor):
    model = slow_model()
    id, pid = start_frozen(poor, model)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, 3))
    os.kill(pid, signal.SIGCONT)
    job = poor.finished(id)
    assert codes(job) == ["limit-exceeded"] and "descriptors" in job["diagnostics"][0]["message"]
    assert poor.finished(poor.submit(model, emit="tensor"))["status"] == "succeeded"


def test_a_stalled_download_is_cut_off(poor):
    size = 32 << 20
    id = poor.submit(bytes(size), emit="imported")
    path = f"/v1/jobs/{id}/model"
    with connect(poor, path) as stalled:
        wait_until(lambda: any(each["path"] == path for each in poor.logs("request")))
        with pytest.raises(ConnectionError):
            stalled.makefile("rb").read(size)


@pytest.mark.slow
def test_the_linkers_cache_is_filled_again_and_readiness_says_if_it_cannot_be(poor):
    cache = poor.settings["cache_dir"]
    id, pid = start_frozen(poor, emit="so")
    cache.rename(cache.with_name("deleted"))
    cache.touch()
    wait_until(lambda: status_of(poor, "/readyz") == 503)
    cache.unlink()
    os.kill(pid, signal.SIGCONT)
    assert poor.finished(id)["status"] == "succeeded"
    assert status_of(poor, "/readyz") == 200


@pytest.mark.slow
def test_the_wait_for_the_linkers_cache_is_booked_apart(poor):
    for each in poor.settings["cache_dir"].glob("*/runtime-*/*.o"):
        each.unlink()
    assert poor.finished(poor.submit(fresh_model()))["timings"]["preparing"] > 0
