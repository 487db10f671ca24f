"""Measures the service under load. It starts a server of its own on loopback, and stops it.

    python benchmarks/load.py [--clients 50] [--requests 1000] [--upload-mb 1024] [--only growth]

The exit status is 1 if a figure misses its goal. Run it on a quiet machine: the clients share
the server's CPUs.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import re
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import onnx.parser
from rich.console import Console
from rich.table import Table

from onnxkiln_service.jobs.retention import Retention
from onnxkiln_service.settings import Settings
from onnxkiln_service.storage import Storage

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.server import Server, children_of
from support.server_jobs import MISMATCH, fresh_model, slow_model
from support.stored_jobs import add_finished_jobs

WORKERS = 2
REPEATS = 21
FEW_JOBS, MANY_JOBS = 2_000, 200_000
MIX = {"compile": 2, "repeat": 6, "check": 2, "bad model": 1, "bad option": 1, "job": 2, "list": 6}
EXPECTED = {"bad model": 422, "bad option": 400, "job": 202}


def one_node_model():
    return onnx.parser.parse_model(fresh_model()).SerializeToString()


def median_milliseconds(server, models, **options):
    times = []
    for model in models:
        start = time.perf_counter()
        server.http.post("/v1/compile", content=model, params=options).raise_for_status()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def latency(server, args):
    models = [one_node_model() for _ in range(REPEATS)]
    yield "one-node compile, median ms", median_milliseconds(server, models), 90
    yield "cached repeat, median ms", median_milliseconds(server, models), 8.5


def check_beside_long_compiles(server, args):
    ids = [server.submit(slow_model(100_000)) for _ in range(2 * WORKERS)]
    checks = [one_node_model() for _ in range(5)]
    median = median_milliseconds(server, checks, emit="tensor")
    ended = sum(server.job(id)["finished"] is not None for id in ids)
    for id in reversed(ids):
        server.http.delete(f"/v1/jobs/{id}")
    yield "check beside long compiles, median ms", median, None
    yield "long compiles that ended before the checks", ended, 0


def probe_health(url, stop, results):
    """In a process of its own, so that it does not wait for the clients' threads."""
    times = []
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        while not stop.wait(0.02) and multiprocessing.parent_process().is_alive():
            start = time.perf_counter()
            http.get("/healthz").raise_for_status()
            times.append(1000 * (time.perf_counter() - start))
    results.put(sorted(times)[int(0.99 * len(times))])


def mixed_requests(server, args):
    repeated = one_node_model()
    kinds = random.Random(0).choices(list(MIX), list(MIX.values()), k=args.requests)
    plan = [(kind, repeated if kind == "repeat" else one_node_model()) for kind in kinds]
    deadline = time.monotonic() + args.max_seconds
    accepted = []

    def send(http, kind, model):
        if time.monotonic() > deadline:
            return "lost"
        path = {"check": "compile?emit=tensor", "bad option": "compile?emit=exe", "job": "jobs"}
        try:
            if kind == "list":
                reply = http.get("/v1/jobs?limit=10")
            else:
                body = MISMATCH if kind == "bad model" else model
                reply = http.post(f"/v1/{path.get(kind, 'compile')}", content=body)
        except httpx.HTTPError:
            return "lost"
        if reply.status_code == 202:
            accepted.append(reply.json()["id"])
        return "fine" if reply.status_code == EXPECTED.get(kind, 200) else "wrong"

    def client(number):
        with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as http:
            return [send(http, *request) for request in plan[number :: args.clients]]

    stop, results = multiprocessing.Event(), multiprocessing.Queue()
    multiprocessing.Process(
        target=probe_health, args=(server.url, stop, results), daemon=True
    ).start()
    start = time.perf_counter()
    with ThreadPoolExecutor(args.clients) as pool:
        outcomes = Counter(itertools.chain.from_iterable(pool.map(client, range(args.clients))))
    for id in accepted:
        job = server.http.get(f"/v1/jobs/{id}?wait={max(0, deadline - time.monotonic())}").json()
        outcomes["lost"] += job["status"] != "succeeded"
    stop.set()
    yield (
        f"{args.requests} mixed requests from {args.clients} clients, s",
        time.perf_counter() - start,
        None,
    )
    yield "  lost", outcomes["lost"], 0
    yield "  with a 500, or another wrong status", outcomes["wrong"], 0
    yield "  /healthz meanwhile, 99th percentile ms", results.get(timeout=60), 100


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    own = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return own + sum(map(cpu_seconds, children_of(pid)))


def idle(server, args):
    time.sleep(4)
    before = cpu_seconds(server.process.pid)
    time.sleep(args.idle_seconds)
    used = cpu_seconds(server.process.pid) - before
    yield "idle, % of a core", 100 * used / args.idle_seconds, 3


def large_upload(server, args):
    id = server.submit(itertools.repeat(os.urandom(1 << 20), args.upload_mb), emit="imported")
    server.http.delete(f"/v1/jobs/{id}")
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
    yield f"peak memory through all that and a {args.upload_mb} MiB upload, MB", peak, 300


def milliseconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return 1000 * (time.perf_counter() - start)


def milliseconds_to_expire(storage, **settings):
    """For one job, with its file."""
    retention = Retention(Settings(**settings), storage, threading.Event())
    start = time.perf_counter()
    count = retention.expire_some()
    storage.blobs.remove_unheld()
    return 1000 * (time.perf_counter() - start) / count


def costs_with(count):
    """Median milliseconds for each chore, in a service that has `count` finished jobs."""
    with tempfile.TemporaryDirectory() as top:
        with closing(Storage(Settings(data_dir=Path(top, "data")))) as storage:
            ids = add_finished_jobs(storage, count)
            times = {
                f"expiring a job by {name}": [
                    milliseconds_to_expire(storage, **settings) for _ in range(5)
                ]
                for name, settings in (
                    ("age", {"retention_seconds": 1}),
                    ("size", {"retention_bytes": 0}),
                )
            }
        with Server(Path(top, "data"), workers=1) as server:
            server.wait_for_log("the linker is ready")

            def ask(method, path):
                server.http.request(method, path).raise_for_status()

            chosen = random.Random(0).sample(ids[count // 2 :], 5 * REPEATS)
            times["DELETE"] = [milliseconds(ask, "DELETE", f"/v1/jobs/{id}") for id in chosen]
            times["/metrics"] = [milliseconds(ask, "GET", "/metrics") for _ in chosen]
    return {name: statistics.median(each) for name, each in times.items()}


def growth(args):
    few, many = costs_with(FEW_JOBS), costs_with(MANY_JOBS)
    for name in few:
        yield f"{name} among {FEW_JOBS:,} jobs, ms", few[name], None
        yield f"  among {MANY_JOBS:,}, times that", many[name] / few[name], 2


def load(args, measures=None):
    with tempfile.TemporaryDirectory() as top, Server(Path(top, "data"), workers=WORKERS) as server:
        server.wait_for_log("the linker is ready")
        every = (latency, check_beside_long_compiles, mixed_requests, idle, large_upload)
        for measure in measures or every:
            yield from measure(server, args)


def main():
    parts = {"load": load, "growth": growth, "latency": lambda args: load(args, [latency])}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clients", type=int, default=50)
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--max-seconds", type=float, default=300, help="for the mixed requests")
    parser.add_argument("--idle-seconds", type=float, default=15)
    parser.add_argument("--upload-mb", type=int, default=1024)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    table = Table(
        "Figure", "Measured", "Goal", "", title=f"{WORKERS} workers, {os.cpu_count()} CPUs"
    )
    missed = False
    for part in [args.only] if args.only else ("load", "growth"):
        for name, value, goal in parts[part](args):
            misses = goal is not None and value > goal
            missed |= misses
            limit = "" if goal is None else f"<= {goal}"
            table.add_row(name, f"{round(value, 2):g}", limit, "MISSED" * misses)
    Console(width=100).print(table)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
