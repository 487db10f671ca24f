"""Models for the service's tests, and ways to catch a job in the act from outside."""

import contextlib
import itertools
import os
import signal
import socket
import time
from urllib.parse import urlsplit

from support.server import PATIENCE, children_of, wait_until

HEADER = '<ir_version: 10, opset_import: ["": 21]>\n'
MISMATCH = HEADER + (
    "bad (float[2, 3] x, float[2, 4] y) => (float[4, 3] z) {\n"
    '  ["join"] z = Concat <axis = 0> (x, y)\n'
    "}\n"
)
_NUMBERS = itertools.count(1)


def fresh_model():
    """Adds two tensors. No two are the same file, so none comes from the cache."""
    name = f"add{next(_NUMBERS)}"
    return HEADER + f"{name} (float[n, 3] x, float[3] y) => (float[n, 3] z) {{ z = Add(x, y) }}"


def slow_model(nodes=1000):
    """Takes long enough to be caught by `freeze_compile`."""
    body = "\n".join(f"v{i + 1} = Neg(v{i})" for i in range(nodes))
    return HEADER + f"slow{next(_NUMBERS)} (float[n] v0) => (float[n] v{nodes}) {{\n{body}\n}}"


def compile_processes(server):
    """The grandchildren that work in a job's output folder."""
    found = []
    for fork_server in children_of(server.process.pid):
        for pid in children_of(fork_server):
            with contextlib.suppress(OSError):
                found += [pid] if os.readlink(f"/proc/{pid}/cwd").endswith("/out") else []
    return found


def freeze_compile(*servers):
    """Suspends the next compile on one of the servers, which is then as good as hung.

    Returns that server and the process's ID.
    """
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        for server in servers:
            for pid in compile_processes(server):
                os.kill(pid, signal.SIGSTOP)
                return server, pid
        time.sleep(0.002)
    raise AssertionError("no compile has started")


def start_frozen(server, model=None, **options):
    """A running job that makes no progress: its ID, and its process's."""
    id = server.submit(model or slow_model(), **{"emit": "tensor", **options})
    return id, freeze_compile(server)[1]


def begin_upload(server, size, sent):
    """A connection that has promised `size` bytes, and sent fewer."""
    url = urlsplit(server.url)
    connection = socket.create_connection((url.hostname, url.port), timeout=PATIENCE)
    head = f"POST /v1/jobs HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: {size}\r\n\r\n"
    connection.sendall(head.encode() + bytes(sent))
    return connection


def temporary_files(server):
    return [
        os.path.join(top, name)
        for top, _, names in os.walk(server.data_dir / "tmp")
        for name in names
    ]


def wait_until_tidy(server):
    wait_until(lambda: not os.listdir(server.data_dir / "tmp"))


def codes(job_or_problem):
    return [each["code"] for each in job_or_problem["diagnostics"] if each["severity"] == "error"]
