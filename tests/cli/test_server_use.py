"""`--server`: tokens, progress, retries and stopping."""

import contextlib
import os
import pty
import signal
import socket
import subprocess
import uuid
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxkiln
from onnxkiln.cli import client, remote
from support.command_line import COMMAND, EXAMPLE, assert_is_the_example
from support.flaky_proxy import FlakyProxy
from support.server import wait_until
from support.server_jobs import HEADER, fresh_model


@pytest.fixture
def model():
    """The example, made unlike any that the server has in its cache."""
    path = Path("model.onnxtxt")
    path.write_text(f"{EXAMPLE.read_text()}# {uuid.uuid4()}\n")
    return path


@pytest.fixture
def pauses(monkeypatch):
    """The client's pauses, which pass on a clock of its own."""
    taken = []

    class Clock:
        sleep = taken.append
        monotonic = staticmethod(lambda: sum(taken))

    monkeypatch.setattr(client, "time", Clock)
    return taken


def test_plain_lines_tell_the_progress(cli, server, model):
    result = cli("compile", model)
    assert result.status == 0
    lines = result.err.splitlines()
    assert lines[0].startswith("model.onnxtxt: uploading ")
    assert lines[-2].startswith("model.onnxtxt: downloading ")
    assert "\x1b" not in result.err
    assert server.job(lines[1].removeprefix("model.onnxtxt: job "))["status"] == "succeeded"


def test_a_terminal_gets_a_bar(server, model):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    process = subprocess.Popen([*COMMAND, "compile", model], stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert "downloading" in shown.decode()
    assert "━" in shown.decode()


def test_a_wrong_token_is_wrong_usage(cli, server, pauses):
    result = cli("check", EXAMPLE, "--token", "another")
    assert (result.status, pauses) == (2, [])
    assert "401" in result.err
    assert "ONNXKILN_TOKEN" in result.err
    assert cli("check", EXAMPLE, "--token", "two\nlines").status == 2


def test_it_outlasts_a_full_queue_and_dropped_connections(cli, server, model, pauses):
    faults = {"jobs": [429, "drop", 503], "events": ["drop", 502], "so": [504, "cut", "cut"]}
    with FlakyProxy(server.url, **faults) as proxy:
        result = cli("compile", model, "--server", proxy.url)
    assert result.status == 0, result.err
    assert_is_the_example("model.so")
    assert result.err.count("trying again") == len(pauses) == 8
    assert pauses[0] >= 1  # as Retry-After asked
    size = Path("model.so").stat().st_size
    ranges = [headers["Range"] for headers in proxy.seen("so")]
    assert ranges[:3] == [None, None, f"bytes={size // 2}-"]


def test_a_broken_upload_resumes_and_nothing_is_sent_twice(cli, server, pauses):
    weight = np.random.default_rng().random(2 << 20, np.float32)
    text = f"g (float[{weight.size}] x) => (float[{weight.size}] y) {{ y = Add(x, w) }}"
    model = onnx.parser.parse_model(HEADER + text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, "big.onnx", save_as_external_data=True, location="big.data")

    def send(*flags, **faults):
        with FlakyProxy(server.url, **faults) as proxy:
            status = cli("compile", "big.onnx", "--server", proxy.url, *flags).status
        return status, round(proxy.bytes_received() / 2**20), len(proxy.seen("so"))

    assert send(piece=[None, "drop", None, None, 500]) == (3, 5, 0)
    assert send() == (0, 5, 1)
    np.testing.assert_array_equal(onnxkiln.load("big.so").run({"x": weight})[0], 2 * weight)
    assert send() == (0, 0, 0)
    assert send("--tag", "other") == (0, 0, 1)
    assert send(uploads=[404]) == (0, 8, 1)  # as a server of release 0.2.0 answers


def test_only_changed_outputs_are_downloaded_and_they_come_together(cli, server, model):
    def downloads(*flags, **faults):
        with FlakyProxy(server.url, **faults) as proxy:
            result = cli("compile", model, "--weights", "separate", "--server", proxy.url, *flags)
        return result.status, len(proxy.seen("so")), len(proxy.seen("weights"))

    assert downloads(weights=["corrupt"]) == (3, 1, 1)
    assert os.listdir() == [model.name]
    assert downloads() == (0, 1, 1)
    assert downloads("--verify") == (0, 0, 0)
    Path("model.safetensors").unlink()
    assert downloads() == (0, 0, 1)


def test_a_new_checkout_of_a_folder_of_inputs_comes_from_the_cache(cli, server):
    Path("m.onnxtxt").write_text(fresh_model())
    Path("samples").mkdir()
    np.savez("samples/0.npz", x=np.ones((2, 3), "f"), y=np.ones(3, "f"))
    for checkout in (1e9, 2e9):
        os.utime("samples/0.npz", (checkout, checkout))
        assert cli("compile", "m.onnxtxt", "--verify", "--inputs", "samples").status == 0
    assert server.http.get("/v1/jobs").json()["jobs"][0]["cached"]


@pytest.mark.parametrize("separator", ["\u2028", "\u0085"])
def test_a_name_that_holds_a_line_separator(cli, server, model, separator):
    assert cli("check", model.rename(f"a{separator}b.onnxtxt"), "--retry-for", 0).status == 0


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("kiln.example:8000", "https://kiln.example:8000"),
        ("kiln.example:80/a", "https://kiln.example:80/a"),
        ("192.0.2.1", "https://192.0.2.1"),
        ("localhost.example", "https://localhost.example"),
        ("http://kiln.example", "http://kiln.example"),
        ("localhost:443", "http://localhost:443"),
        ("[::1]:8000", "http://[::1]:8000"),
    ],
)
def test_an_address_without_a_scheme_is_https_beyond_loopback(given, used):
    assert remote._url(given) == used


def test_https_to_a_plain_server_is_explained_at_once(cli, server, pauses):
    result = cli("check", EXAMPLE, "--server", server.url.replace("http", "https"))
    assert (result.status, pauses) == (3, []) and "write http://" in result.err


def test_it_gives_up_in_time(cli, server, pauses):
    with FlakyProxy(server.url, jobs=[429] * 100) as proxy:
        result = cli("compile", EXAMPLE, "--server", proxy.url, "--retry-for", 30)
    assert result.status == 3
    assert "429" in result.err.splitlines()[-1]
    assert 29 <= sum(pauses) <= 30.001


def test_a_server_that_never_answered_is_given_up_soon(cli, pauses):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = cli("check", EXAMPLE, "--server", f"127.0.0.1:{unused.getsockname()[1]}")
    assert result.status == 3
    assert "refused" in result.err
    assert sum(pauses) == pytest.approx(4)


@pytest.mark.parametrize(
    ("faults", "status", "mention"),
    [
        ({"jobs": [500]}, 3, "500"),
        ({"jobs": [404]}, 3, "404"),
        ({"jobs": [413]}, 1, "413"),
        ({"jobs": [200]}, 3, "not a job"),
        ({"jobs": [{"id": "1", "status": "cancelled"}]}, 3, "was cancelled"),
        ({"so": ["corrupt"]}, 3, "checksum"),
    ],
)
def test_final_failures_leave_no_file(cli, server, pauses, faults, status, mention):
    with FlakyProxy(server.url, **faults) as proxy:
        result = cli("compile", EXAMPLE, "--server", proxy.url)
    assert (result.status, pauses, os.listdir()) == (status, [], [])
    assert mention in result.err


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_stopping_the_command_cancels_its_job(server, model, how):
    with FlakyProxy(server.url, events=["hang"]) as proxy:
        process = subprocess.Popen(
            [*COMMAND, "compile", model, "-q", "--server", proxy.url],
            stderr=subprocess.PIPE,
            # A shell starts background commands, perhaps these tests, with SIGINT ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        wait_until(lambda: proxy.seen("events"))
        process.send_signal(how)
        assert (process.communicate()[1], process.returncode) == (b"", 128 + how)
        assert proxy.seen("cancel")
