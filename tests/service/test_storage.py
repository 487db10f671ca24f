"""Retention, migrations, and refusals to start. All but one run without a server."""

import errno
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import event, make_url
from sqlalchemy.exc import OperationalError

from onnxkiln import Options
from onnxkiln.diagnostics import Diagnostic, Location
from onnxkiln_service import main
from onnxkiln_service.api.problems import failure_of
from onnxkiln_service.jobs import tasks
from onnxkiln_service.jobs.ledger import Ledger, QueueFull, TooMuchKept
from onnxkiln_service.jobs.maintenance import Maintenance
from onnxkiln_service.jobs.records import Result, Submission, Upload
from onnxkiln_service.jobs.retention import Retention
from onnxkiln_service.sandbox.messages import Findings
from onnxkiln_service.settings import Settings, StartupError
from onnxkiln_service.storage import Storage
from onnxkiln_service.storage.blobs import LocalFile, stored_bytes
from onnxkiln_service.storage.engines import postgresql_url, translating_errors
from onnxkiln_service.storage.errors import BlobLost, Unavailable
from onnxkiln_service.storage.migrations import MIGRATIONS, migrate
from onnxkiln_service.storage.objects import open_objects
from onnxkiln_service.tokens import Tokens
from support.backends import free_ports
from support.server import clean_environment
from support.stored_jobs import BLOB_BYTES, add_finished_jobs

ROOT = Path(__file__).parents[2]


def ledger_of(storage, names="", **settings):
    settings = Settings(tokens=",".join(f"{name}:{name * 16}" for name in names), **settings)
    return Ledger(storage, settings, Tokens(settings))


class Shelf:
    """Stored jobs, with no worker and nothing running in the background."""

    def __init__(self, folder):
        self.folder = folder
        self.storage = Storage(Settings(data_dir=folder / "data"))
        self.ledger = ledger_of(self.storage)

    def file(self, content):
        path = self.folder / content[:20].hex()
        if not path.exists():
            path.write_bytes(content)
        return LocalFile.of(path)

    def add(self, content, *, finished=True, parent=None, owner="", **options):
        uploads = [Upload("model", "model", self.file(content))]
        job = self.ledger.submit(Submission(owner, uploads, Options(**options), parent=parent))
        if finished:
            with self.storage.database.write() as db:
                tasks.finish(job.task, Result(), db)
        return job.id

    def sweep(self, owner="", **settings):
        """The jobs that are left, oldest first."""
        settings = Settings(**{"retention_grace_seconds": 0, **settings})
        Maintenance(settings, self.storage)  # which lists this process as the only one alive
        Retention(settings, self.storage, threading.Event()).sweep()
        return [job.id for job in reversed(self.ledger.page(owner, None, 100))]

    def contents(self):
        return sorted(path.read_bytes() for path in (self.folder / "data/blobs").iterdir())


@pytest.fixture
def shelf(tmp_path):
    shelf = Shelf(tmp_path)
    yield shelf
    shelf.storage.close()


def test_age_removes_finished_jobs_but_not_what_live_ones_need(shelf):
    old, shared = shelf.add(b"old"), shelf.add(b"shared")
    live = shelf.add(b"shared", finished=False, emit="asm")
    busy = shelf.add(b"busy")
    shelf.add(b"busy", finished=False, parent=busy, emit="loops")  # a stage on demand
    assert shelf.sweep() == [old, shared, live, busy]
    assert shelf.contents() == [b"busy", b"old", b"shared"]
    assert shelf.sweep(retention_seconds=1e-9) == [live, busy]
    assert shelf.contents() == [b"busy", b"shared"]


def test_size_removes_the_oldest_finished_jobs_after_their_grace(shelf):
    live = shelf.add(b"0" * 100, finished=False)
    jobs = [shelf.add(digit * 100) for digit in (b"1", b"2", b"3")]
    assert shelf.sweep(retention_bytes=0, retention_grace_seconds=600) == [live, *jobs]
    assert shelf.sweep(retention_bytes=300) == [live, *jobs[1:]]
    assert shelf.sweep(retention_bytes=0) == [live]
    assert shelf.contents() == [b"0" * 100]
    with shelf.storage.database.read() as db:
        assert stored_bytes(db) == {"": 100}


def test_an_owner_within_its_share_loses_nothing_to_another(shelf):
    anns = [shelf.add(digit * 100, owner="ann") for digit in (b"1", b"2")]
    shelf.add(b"0" * 500, owner="bob", finished=False)
    bobs = [shelf.add(digit * 100, owner="bob") for digit in (b"3", b"4")]
    assert shelf.sweep("bob", retention_bytes=800)[1:] == bobs[1:]
    assert shelf.sweep("ann", retention_bytes=400) == anns
    assert shelf.sweep("ann", retention_bytes=200) == anns[1:]


def test_a_kept_job_never_expires_and_an_owner_keeps_only_its_share(shelf):
    ledger = ledger_of(shelf.storage, "ab", retention_bytes=300, retention_grace_seconds=0)
    first, second = (ledger.get("", shelf.add(digit * 100)) for digit in (b"1", b"2"))
    assert first.expires == first.finished + 7 * 24 * 3600
    first = ledger.keep(first, True)
    assert (first.kept, first.expires) == (True, None)
    with pytest.raises(TooMuchKept):
        ledger.keep(second, True)
    assert shelf.sweep(retention_bytes=0, retention_seconds=1e-9) == [first.id]
    assert ledger.keep(first, False).expires
    assert shelf.sweep(retention_seconds=1e-9) == []


def test_files_sent_ahead_go_if_no_job_comes(shelf):
    shelf.storage.blobs.stage("", shelf.file(b"early"))
    shelf.sweep()
    assert shelf.contents() == [b"early"]
    with shelf.storage.database.write() as db:
        db.run("UPDATE staged SET expires = expires - 3601")
    shelf.sweep()
    assert shelf.contents() == []


def test_heartbeats_that_cannot_be_written_kill_nobody(shelf):
    maintenance, engine = Maintenance(Settings(), shelf.storage), shelf.storage.database.engine
    with shelf.storage.database.write() as db:
        db.run("INSERT INTO processes VALUES ('another', 0, NULL)")

    def fail(connection):
        raise OSError(errno.ENOSPC, "full")

    event.listen(engine, "commit", fail)
    for _ in range(10):
        with pytest.raises(OSError, match="full"):
            maintenance.beat()
        engine.dispose()
    event.remove(engine, "commit", fail)
    maintenance.beat()
    with shelf.storage.database.read() as db:
        assert set(db.column("SELECT id FROM processes")) == {shelf.storage.process, "another"}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://kiln@%2Fvar%2Frun%2Fpostgresql/jobs",
        "postgresql://a+b:c+d%40e%2F@db.example:6432/my+jobs?application_name=x+y%20z",
        "postgres://db.example/jobs?ssl=true",
        "postgresql:///jobs?host=/run/db&port=5433",
        "postgresql://[::1]/jobs",
        "postgresql://one:1,[::1]:2/jobs?target_session_attrs=any",
    ],
)
def test_a_database_url_means_what_it_means_to_libpq(url):
    ours = postgresql_url(url)
    for each in (ours, make_url(ours.render_as_string(hide_password=False))):  # as DBOS gets it
        _, arguments = each.get_dialect()().create_connect_args(each)
        expected = conninfo_to_dict(url)
        assert {key: str(arguments.get(key)) for key in expected} == expected


def test_a_blob_on_its_way_to_a_job_is_kept_only_while_its_process_lives(shelf):
    with shelf.storage.blobs.holding("", [shelf.file(b"new")]) as hold:
        shelf.sweep()
        assert shelf.contents() == [b"new"]
        shelf.storage.process = "the next to start"
        shelf.sweep()
        assert shelf.contents() == []
        with pytest.raises(BlobLost), shelf.storage.database.write() as db:
            hold.hand_to("a task", db)


def steps_of_maintenance(folder, count):
    """The instructions that SQLite runs for each chore, in a database of `count` jobs."""
    shelf, steps = Shelf(folder), []
    ids = add_finished_jobs(shelf.storage, count)
    shelf.storage.database.engine.dispose()

    @event.listens_for(shelf.storage.database.engine, "connect")
    def count_steps(connection, _):
        connection.set_progress_handler(lambda: steps.append(1), 1)

    def retention(**settings):
        return Retention(Settings(**settings), shelf.storage, threading.Event())

    chores = {
        "idle sweep": retention().sweep,
        "by size": retention(retention_bytes=(count - 2) * BLOB_BYTES).sweep,
        "by age": retention(retention_seconds=1).expire_some,
        "delete": lambda: shelf.ledger.delete(shelf.ledger.get("", ids[-1])),
        "cancel": lambda: shelf.ledger.cancel(shelf.ledger.get("", ids[-2])),
        "submit": lambda: shelf.add(b"new"),
        "list": lambda: shelf.ledger.page("", None, 5),
    }
    costs = {}
    with closing(shelf.storage):
        for name, chore in chores.items():
            steps.clear()
            chore()
            costs[name] = len(steps)
    return costs


def test_no_chore_costs_more_for_there_being_more_jobs(tmp_path):
    few, many = (steps_of_maintenance(tmp_path / str(count), count) for count in (100, 2000))
    assert all(few.values())
    assert [name for name in few if many[name] > 1.2 * few[name]] == []


def test_a_sweep_stops_when_told_to(shelf):
    add_finished_jobs(shelf.storage, 200)
    stop = threading.Event()
    with shelf.storage.database.subscribed(stop.set, f"{0:032x}"):  # news of the oldest job's end
        Retention(Settings(retention_seconds=1), shelf.storage, stop).sweep()
    assert 0 < len(shelf.ledger.page("", None, 200)) < 200


def test_a_token_gets_only_a_share_of_the_queue(shelf):
    ledger = ledger_of(shelf.storage, "abc", max_queued_jobs=8)
    uploads, accepted = [Upload("model", "model", shelf.file(b"model"))], dict.fromkeys("abc", 0)
    for owner in accepted:
        with pytest.raises(QueueFull) as refusal:
            while ledger.submit(Submission(owner, uploads, Options(tag=f"t{accepted[owner]}"))):
                accepted[owner] += 1
        assert refusal.value.only_for_owner
    assert accepted == {"a": 4, "b": 2, "c": 1}


@pytest.mark.parametrize(
    ("code", "status", "is_cached"),
    [
        ("shape-mismatch", 422, True),
        ("internal-error", 500, False),
        ("limit-exceeded", 422, False),
        ("verify-failed", 422, False),
        ("disk-full", 507, False),
    ],
)
def test_only_a_models_own_fault_is_cached(shelf, code, status, is_cached):
    error = Diagnostic("error", code, "", Location("join"))
    job = shelf.ledger.get("", shelf.add(b"model", finished=False))
    with shelf.storage.database.write() as db:
        tasks.finish(job.task, Result(findings=Findings(diagnostics=[error])), db)
    problem = failure_of(shelf.ledger.get("", job.id), job.id).problem.model_dump()
    (shown,) = problem["diagnostics"]
    assert (problem["status"], shown["location"]["node"]) == (status, "join")
    assert shelf.ledger.get("", shelf.add(b"model")).cached == is_cached


def test_a_lone_token_gets_the_whole_queue(shelf):
    shelf.ledger = ledger_of(shelf.storage, "aa", max_queued_jobs=2)
    for content in (b"1", b"2"):
        shelf.add(content, finished=False)
    with pytest.raises(QueueFull) as refusal:
        shelf.add(b"3")
    assert not refusal.value.only_for_owner and shelf.contents() == [b"1", b"2"]


def test_an_old_sqlite_is_refused_by_its_version(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(StartupError, match=r"SQLite 3\.34\.1.* 3\.35"):
        Storage(Settings(data_dir=tmp_path))


def test_a_migration_applies_wholly_or_not_at_all_and_is_never_undone(shelf):
    id, database = shelf.add(b"model"), shelf.storage.database
    add_column = "ALTER TABLE jobs ADD COLUMN colour TEXT DEFAULT 'red'"
    with pytest.raises(OperationalError):
        migrate(database, [*MIGRATIONS, [add_column, "DROP TABLE absent"]])
    for _ in range(2):
        migrate(database, [*MIGRATIONS, [add_column]])
    with database.read() as db:
        assert db.rows("SELECT id, colour FROM jobs") == [(id, "red")]
    with pytest.raises(StartupError, match="upgrade onnxkiln"):
        migrate(database)


@pytest.mark.parametrize(
    ("start", "settings", "reason"),
    [
        (main.serve, {"host": "0.0.0.0"}, "ONNXKILN_TOKENS"),
        (main.serve, {"workers": 0}, "database_url"),
        (main.work, {}, "database_url"),
        (Storage, {"database_url": "mysql://"}, "postgresql://"),
        (Storage, {"storage_url": "blobs"}, "s3://BUCKET"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, start, settings, reason):
    with pytest.raises(StartupError, match=reason):
        start(Settings(data_dir=tmp_path, **settings))


def test_a_system_without_certificates_is_told_so(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    bucket = {"storage_url": "s3://kiln", "s3_endpoint": f"http://127.0.0.1:{free_ports(1)[0]}"}
    settings = Settings(**bucket, s3_access_key_id="key", s3_secret_access_key="secret")
    with pytest.raises(StartupError, match="CA certificates"):
        open_objects(settings, tmp_path)


def test_a_data_folder_or_a_port_has_one_owner(server, tmp_path):
    with pytest.raises(StartupError, match="another onnxkiln process"):
        Storage(Settings(data_dir=server.data_dir))
    flags = ["--data-dir", tmp_path, "--port", server.url.rpartition(":")[2]]
    command = [sys.executable, "-m", "onnxkiln.cli", "serve", *flags]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode != 0 and "already in use" in done.stderr


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (psycopg.InternalError("received 2 results from command 'BEGIN'"), Unavailable),
        (psycopg.errors.InFailedSqlTransaction(), sa.exc.InternalError),
    ],
)
def test_a_connection_that_is_cut_within_a_command_is_an_outage(cause, expected):
    with pytest.raises(expected), translating_errors():
        raise sa.exc.InternalError(None, None, cause)
