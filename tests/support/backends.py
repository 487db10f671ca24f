"""A PostgreSQL server and an S3 server of the test's own, on loopback."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import httpx
import psycopg

from support.programs import require_program
from support.server import clean_environment, wait_until

_ACCOUNT = {"user": "nobody"} if os.geteuid() == 0 else {}  # the databases refuse to run as root


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def _running(command, folder, stop_signal, **options):
    """Gives a function that waits until its argument no longer raises."""
    with (folder / "log").open("w") as log:
        environment = clean_environment() | {"HOME": str(folder)}
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=log, stderr=log, **options
        )

    def answers(ask):
        assert process.poll() is None, (folder / "log").read_text()
        with contextlib.suppress(psycopg.OperationalError, httpx.HTTPError):
            ask()
            return True

    try:
        yield lambda ask: wait_until(lambda: answers(ask))
    finally:
        process.send_signal(stop_signal)
        process.wait()


def program(name):
    """One of PostgreSQL's, which Debian keeps off the path."""
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return Path(debian[-1] if debian else require_program(name)).resolve()


@contextlib.contextmanager
def postgresql():
    """Gives the settings that use it."""
    initdb = program("initdb")
    with tempfile.TemporaryDirectory() as name:
        folder, (port,) = Path(name), free_ports(1)
        if _ACCOUNT:
            shutil.chown(folder, **_ACCOUNT)
        create = [initdb, "--no-sync", "--auth=trust", "--username=kiln", "--encoding=UTF8", "data"]
        subprocess.run(create, cwd=folder, check=True, capture_output=True, **_ACCOUNT)
        command = [
            initdb.with_name("postgres"),
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            "",
            "-F",
        ]
        url = database_url(port)
        with _running(command, folder, signal.SIGQUIT, **_ACCOUNT) as wait_for:
            wait_for(lambda: psycopg.connect(url).close())
            yield {"database_url": url}


@contextlib.contextmanager
def pgbouncer(upstream_port):
    """In session mode, before `postgresql`. Gives its port."""
    program = shutil.which("/usr/sbin/pgbouncer") or require_program("pgbouncer")
    with tempfile.TemporaryDirectory() as name:
        folder, (port,) = Path(name), free_ports(1)
        if _ACCOUNT:
            shutil.chown(folder, **_ACCOUNT)
        (folder / "users").write_text('"kiln" ""')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={upstream_port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "pool_mode = session\nauth_type = trust\nauth_file = users\n"
        )
        with _running([program, "pgbouncer.ini"], folder, signal.SIGKILL, **_ACCOUNT) as wait_for:
            wait_for(lambda: psycopg.connect(database_url(port)).close())
            yield port


def database_url(*ports, user="kiln"):
    return f"postgresql://{user}@{','.join(f'127.0.0.1:{port}' for port in ports)}/postgres"


@contextlib.contextmanager
def s3(folder):
    """SeaweedFS. Gives the settings that use it, and the URL at which it lists the objects."""
    key, secret = "test-key", "test-secret"
    identity = {
        "name": "test",
        "credentials": [{"accessKey": key, "secretKey": secret}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *(require_program("weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=64"),
        *("-volume.max=16", "-volume.minFreeSpace=0", "-filer.localSocket=filer.sock"),
        *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    bucket = f"http://127.0.0.1:{ports['filer.port']}/buckets/kiln/"
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with (
        _running(command, folder, signal.SIGKILL) as wait_for,
        httpx.Client(trust_env=False) as http,
    ):
        wait_for(lambda: http.post(bucket).raise_for_status())
        wait_for(lambda: http.get(endpoint))
        settings = {
            "storage_url": "s3://kiln/blobs",
            "s3_endpoint": endpoint,
            "s3_region": "us-east-1",
            "s3_access_key_id": key,
            "s3_secret_access_key": secret,
        }
        yield settings, bucket + "blobs/"
