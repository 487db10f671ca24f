"""Runs the real service, in a process of its own, on a free loopback port."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx

PATIENCE = 180  # seconds; only a failing test waits this long
ANN, BOB = "the-secret-of-ann", "the-secret-of-bob"
_NOT_INHERITED = ("AWS_", "DBOS", "PG", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "ONNXKILN_")
_INHERITED = ("ONNXKILN_CACHE_DIR", "ONNXKILN_THREADS", "ONNXKILN_VERIFY_IR")


def wait_until(condition):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "what the test waits for has not happened"
        time.sleep(0.03)
    return value


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def clean_environment():
    """Without anything that could point a client at a server other than the test's own."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED or not name.upper().startswith(_NOT_INHERITED)
    }


def children_of(pid):
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, path.read_text().split())
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Server:
    """`with Server(folder, workers=1) as server:`. The keywords are settings."""

    def __init__(self, data_dir, *, command="serve", prefix=(), **settings):
        self.data_dir = Path(data_dir)
        self.log_path = self.data_dir.with_suffix(".log")
        self.command = [*prefix, sys.executable, "-m", "onnxkiln.cli", command]
        self.settings = {"data_dir": data_dir, "port": 0, "worker_port": 0, **settings}
        self.process = self.http = self.url = None

    def __enter__(self):
        return self.launch().wait_until_ready()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)  # an orderly stop takes a second or two

    def launch(self):
        variables = {f"ONNXKILN_{name.upper()}": str(each) for name, each in self.settings.items()}
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                self.command, env=clean_environment() | variables, stdout=log, stderr=log
            )
        return self

    def wait_until_ready(self):
        try:
            self.url = self.wait_for_log("listening")["url"]
            self.http = httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False)
            if self.settings.get("workers") != 0:
                self.wait_for_log("working")
            wait_until(lambda: self.http.get("/readyz").is_success)
        except BaseException:
            self.stop(signal.SIGKILL)
            raise
        return self

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            if self.http:
                self.http.close()

    def logs(self, message):
        """The records with this message."""
        lines = self.log_path.read_text().split("\n")[:-1]
        records = (json.loads(line) for line in lines if line.startswith('{"'))
        return [record for record in records if record["message"] == message]

    def wait_for_log(self, message):
        def found():
            assert self.process.poll() is None, self.log_path.read_text()
            return self.logs(message)

        return wait_until(found)[0]

    def submit(self, model=None, files=None, **options):
        """The new job's ID."""
        reply = self.http.post("/v1/jobs", content=model, files=files, params=options)
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def job(self, id):
        return self.http.get(f"/v1/jobs/{id}").raise_for_status().json()

    def finished(self, id):
        return self.http.get(f"/v1/jobs/{id}?wait={PATIENCE}").raise_for_status().json()
