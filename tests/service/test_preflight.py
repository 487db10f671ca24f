"""The set-ups that are refused at the start, and the defaults that follow from the machine."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from onnxkiln_service import machine, preflight
from onnxkiln_service.sandbox.confinement import missing_mechanisms
from onnxkiln_service.settings import GIB, Settings, StartupError
from onnxkiln_service.tokens import Tokens
from support.server import ANN, clean_environment

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"ONNXKILN_TOKEN": ANN}, "ONNXKILN_TOKEN is for clients"),
        ({"ONNXKILN_TOKENS": ""}, "set, but empty"),
        ({"ONNXKILN_TOKENS": " , "}, "set, but empty"),
        ({"ONNXKILN_TOKNES": ANN}, "did you mean ONNXKILN_TOKENS?"),
        ({"ONNX_KILN_TOKENS": ANN}, "did you mean ONNXKILN_TOKENS?"),
        ({"ONNXKILN_PASSPHRASE": ANN}, "ONNXKILN_PASSPHRASE is not a setting"),
    ],
)
def test_a_variable_that_would_leave_the_server_open_is_refused(variables, reason):
    with pytest.raises(StartupError, match=re.escape(reason)):
        preflight.check_variables(variables)
        preflight.check_access(Settings(), variables)


def test_a_short_token_stops_the_command_and_is_not_shown(tmp_path):
    command = [sys.executable, "-m", "onnxkiln.cli", "serve", "--data-dir", tmp_path, "--port=0"]
    environment = clean_environment() | {"ONNXKILN_TOKENS": f"{ANN},bob:hunter2"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert "item 2" in done.stderr and "too short" in done.stderr and "hunter2" not in done.stderr


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"tokens": f"ann:{ANN},bob:{ANN}"}, "the secret of ann"),
        ({"tokens": f":{ANN}"}, "NAME:SECRET"),
        ({"tokens": "ann:"}, "too short"),
        ({"tokens": ANN + "é"}, "no client can send"),
        ({"retired_tokens": "nameless"}, "NAME:SECRET"),
        ({"metrics_token": "short"}, "too short"),
        ({"tokens_file": ROOT / "absent"}, "cannot read"),
    ],
)
def test_tokens_that_cannot_work_are_refused(settings, reason):
    with pytest.raises(StartupError, match=reason):
        Tokens(Settings(**settings))


def test_a_worker_on_the_network_gives_no_metrics_without_a_token():
    assert Tokens(Settings()).may_read_metrics("")
    assert not Tokens(Settings(host="0.0.0.0")).may_read_metrics("")


def test_every_documented_variable_is_known():
    texts = (path.read_text() for path in (ROOT / "docs").rglob("*.md"))
    names = {name for text in texts for name in re.findall(r"\bONNXKILN_[A-Z_]{3,}", text)}
    preflight.check_variables(dict.fromkeys(names - {"ONNXKILN_MUTATION_SCALE"}, ""))


@pytest.mark.parametrize("exposure", [{"host": "0.0.0.0"}, {"tokens": ANN}, {"allowed_hosts": "a"}])
def test_an_exposed_server_compiles_unconfined_only_if_told_to(monkeypatch, exposure):
    monkeypatch.setattr(preflight, "missing_mechanisms", lambda: ["Landlock"])
    with pytest.raises(StartupError, match=r"no Landlock.*ONNXKILN_ALLOW_UNCONFINED"):
        preflight.check_confinement(Settings(**exposure))
    preflight.check_confinement(Settings(allow_unconfined=True, **exposure))
    preflight.check_confinement(Settings())


def test_the_kernel_is_asked_truly(server):
    active = server.wait_for_log("compiles are confined")["by"]
    assert {name.lower() for name in missing_mechanisms()} == {"landlock", "seccomp"} - set(active)


@pytest.mark.parametrize(
    ("cgroup", "files"),
    [
        ("0::/a/b", {"a/memory.max": 1 << 20, "a/b/memory.max": "max"}),
        ("0::/", {"memory.max": 1 << 20}),
        ("5:cpu:/x\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": 1 << 20}),
    ],
)
def test_the_memory_is_that_of_the_tightest_cgroup(tmp_path, cgroup, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": cgroup}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert machine.memory_bytes(tmp_path) == 1 << 20


@pytest.mark.parametrize("memory", [2 * GIB, 16 * GIB, 1024 * GIB])
def test_the_default_limits_fit_the_memory(monkeypatch, memory):
    monkeypatch.setattr(machine, "memory_bytes", lambda: memory)
    for settings in (Settings(), Settings(workers=7)):
        assert 2 * settings.workers * settings.max_memory_bytes < memory
    assert min(memory / 3, 1.7 * GIB) < Settings().max_memory_bytes <= 16 * GIB


def test_one_wrong_setting_is_one_error():
    with pytest.raises(ValidationError) as raised:
        Settings(workers="many")
    assert [error["loc"] for error in raised.value.errors()] == [("workers",)]


def test_nothing_private_may_lie_where_every_compile_reads(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXKILN_CACHE_DIR", str(tmp_path / "cache"))
    preflight.check_private_paths(Settings(data_dir=tmp_path / "data"))
    inside = tmp_path / "cache/private"
    for name, value in (
        ("data_dir", inside),
        ("tokens_file", inside),
        ("storage_url", inside.as_uri()),
    ):
        with pytest.raises(StartupError, match=name):
            preflight.check_private_paths(Settings(**{"data_dir": tmp_path, name: value}))
