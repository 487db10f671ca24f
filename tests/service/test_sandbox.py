"""What a compile can and cannot do. Every file and socket here is the test's own."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.server import children_of, is_running, wait_until
from support.server_jobs import codes, freeze_compile, fresh_model, slow_model, start_frozen

PROBE = """
import ctypes, fcntl, json, os, platform, resource, socket, struct, sys, threading
from pathlib import Path
for name in ("F_ADD_SEALS", "F_DUPFD_CLOEXEC"):  # as in conda-forge's Python
    vars(fcntl).pop(name, None)
from onnxkiln_service.sandbox import landlock
from onnxkiln_service.sandbox.confinement import confine

landlock.landlock_version = lambda ask=landlock.landlock_version: min(ask(), int(sys.argv[3]))
top, port = Path(sys.argv[1]), int(sys.argv[2])
active = confine([top / "in"], top / "out", memory_bytes=1 << 30, file_bytes=1000)
parent, pipe = os.getppid(), os.pipe()[0]
TGKILL, TGSIGQUEUEINFO = {"x86_64": (234, 297), "aarch64": (131, 240)}[platform.machine()]
QUEUED = struct.pack("3i116x", 0, 0, -1)

def call(*arguments):
    if ctypes.CDLL(None).syscall(*arguments) < 0:
        raise OSError

tries = {
    "read an input": lambda: (top / "in/model").read_text(),
    "write an output": lambda: (top / "out/product").write_text("x"),
    "import a module": lambda: __import__("wave"),
    "start a thread": lambda: threading.Thread().start(),
    "signal itself": lambda: call(TGKILL, os.getpid(), os.getpid(), 0),
    "write a large file": lambda: (top / "out/large").write_text("x" * 2000),
    "take much memory": lambda: bytearray(2 << 30),
    "raise a limit": lambda: resource.setrlimit(resource.RLIMIT_DATA, (-1, -1)),
    "read another file": lambda: (top / "secret").read_text(),
    "change an input": lambda: (top / "in/model").write_text("x"),
    "truncate an input": lambda: os.open(top / "in/model", os.O_RDONLY | os.O_TRUNC),
    "make a link": lambda: (top / "out/link").symlink_to(top / "secret"),
    "connect": lambda: socket.create_connection(("127.0.0.1", port)),
    "signal its parent": lambda: os.kill(os.getppid(), 0),
    "signal a thread": lambda: call(TGKILL, parent, parent, 0),
    "queue a signal": lambda: call(TGSIGQUEUEINFO, parent, parent, 0, QUEUED),
    "have signals sent": lambda: fcntl.fcntl(pipe, fcntl.F_SETOWN, parent),
    "reach its parent's limits": lambda: resource.prlimit(parent, resource.RLIMIT_CORE),
    "leave its group": os.setsid,
}
allowed = []
for name, attempt in tries.items():
    try:
        attempt()
        allowed.append(name)
    except (OSError, MemoryError, ValueError):
        pass
print(json.dumps([active, allowed]))
"""
DENIED_BY = {
    "rlimits": ["write a large file", "take much memory", "raise a limit"],
    "landlock": ["read another file", "change an input", "make a link"],
    "seccomp": [
        "connect",
        "truncate an input",
        "signal its parent",
        "signal a thread",
        "queue a signal",
        "have signals sent",
        "reach its parent's limits",
        "leave its group",
    ],
}


@pytest.fixture(scope="module", params=[1, 99], ids=["as in Linux 5.13", "as here"])
def probed(request, tmp_path_factory):
    top = tmp_path_factory.mktemp("confined")
    (top / "in").mkdir()
    (top / "out").mkdir()
    (top / "in/model").write_text("model")
    (top / "secret").write_text("secret")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-P", "-c", PROBE, top, str(listener.getsockname()[1])]
        return json.loads(subprocess.check_output([*command, str(request.param)]))


@pytest.mark.parametrize("mechanism", DENIED_BY)
def test_confinement(probed, mechanism):
    active, allowed = probed
    assert allowed[:3] == ["read an input", "write an output", "import a module"]
    assert allowed[3:5] == ["start a thread", "signal itself"]
    if mechanism not in active:
        pytest.skip(f"this kernel has no {mechanism}")
    assert not set(allowed) & set(DENIED_BY[mechanism])


def test_a_compile_is_confined_as_the_log_says_and_has_no_secrets(server, probed):
    assert server.wait_for_log("compiles are confined")["by"] == probed[0]
    id = server.submit(slow_model(20_000), emit="tensor")
    wait_until(lambda: server.job(id)["stage"])
    _, pid = freeze_compile(server)
    process = Path(f"/proc/{pid}")
    assert "NoNewPrivs:\t1" in (process / "status").read_text()
    assert str(server.wait_for_log("working")["memory_bytes"]) in (process / "limits").read_text()
    assert b"hush-hush" not in (process / "environ").read_bytes()
    opened = [os.readlink(each) for each in (process / "fd").iterdir()]
    assert sum(name.startswith("socket:") for name in opened) == 1
    assert not [name for name in opened if "sqlite" in name]
    server.http.delete(f"/v1/jobs/{id}")
    wait_until(lambda: not is_running(pid))


def test_the_fork_server_is_started_again(server):
    id, pid = start_frozen(server)
    (fork_server,) = children_of(server.process.pid)
    os.kill(fork_server, signal.SIGKILL)
    assert codes(server.finished(id)) == ["internal-error"]
    assert not is_running(pid)
    assert server.finished(server.submit(fresh_model(), emit="tensor"))["status"] == "succeeded"


def test_each_compile_gets_a_new_process_even_if_the_spare_has_died(server):
    server.finished(server.submit(fresh_model(), emit="tensor"))
    (fork_server,) = children_of(server.process.pid)
    (spare,) = wait_until(lambda: len(found := children_of(fork_server)) == 1 and found)
    id, pid = start_frozen(server)
    assert pid == spare
    server.http.delete(f"/v1/jobs/{id}")
    (spare,) = wait_until(lambda: set(children_of(fork_server)) - {pid})
    os.kill(spare, signal.SIGKILL)
    wait_until(lambda: not children_of(fork_server))
    assert server.finished(server.submit(fresh_model(), emit="tensor"))["status"] == "succeeded"
