"""Runs the commands in docs/guides/ci.md."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import onnx.parser
import pytest
import yaml

from support.command_line import BROKEN, POINTS, ROOT, assert_is_the_example, save_example
from support.flaky_proxy import FlakyProxy
from support.programs import require_program

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/guides/ci.md").read_text()
GITHUB, GITLAB = re.findall(r"^```yaml\n(.*?)^```", PAGE, re.S | re.M)
GATE, CURL_REQUEST, CURL_JOB = re.findall(r"^```sh\n(.*?)^```", PAGE, re.S | re.M)


def github_script():
    steps = yaml.safe_load(GITHUB)["jobs"]["compile"]["steps"]
    return "\n".join(step["run"] for step in steps if "pip " not in step.get("run", "pip "))


SCRIPTS = {
    "github": github_script(),
    "gitlab": "\n".join(yaml.safe_load(GITLAB)["compile"]["script"]),
    "gate": GATE,
    "curl request": CURL_REQUEST,
    "curl job": CURL_JOB,
}


@pytest.fixture
def run_example(server):
    save_example(Path("models/model.onnx"))
    save_example(Path("models/large.onnx"), "large.onnx.data")

    def run(name):
        for program in ("curl", "jq"):
            require_program(program)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        command = ["bash", "-eo", "pipefail", "-c", SCRIPTS[name]]
        environment = os.environ | {"PATH": path}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)

    return run


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_valid_model_gives_a_library(run_example, name):
    result = run_example(name)
    assert result.returncode == 0, result.stderr
    if name == "gitlab":
        zipfile.ZipFile("model.zip").extract("model.so")
        assert json.loads(Path("reports.json").read_text())["verify"]["passed"]
    assert_is_the_example("model.so", POINTS[:1])


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_broken_model_fails_with_the_reason(run_example, name):
    for file in ("models/model.onnx", "models/large.onnx"):
        onnx.save(onnx.parser.parse_model(BROKEN), file)
    result = run_example(name)
    assert result.returncode == 1
    reason = "::error file=models/model.onnx," if name == "github" else "error[shape-mismatch]"
    assert reason in result.stdout + result.stderr
    assert not list(Path().glob("model.*"))


def test_polling_outlasts_refusals(run_example, server, monkeypatch):
    with FlakyProxy(server.url, jobs=[429], diagnostics=[503]) as proxy:
        monkeypatch.setenv("ONNXKILN_SERVER", proxy.url)
        result = run_example("curl job")
    assert result.returncode == 0, result.stderr
    assert len(proxy.seen("jobs")) == len(proxy.seen("diagnostics")) == 2
    assert_is_the_example("model.so", POINTS[:1])


def test_the_workflow_is_valid():
    subprocess.run([require_program("actionlint"), "-"], input=GITHUB, text=True, check=True)
