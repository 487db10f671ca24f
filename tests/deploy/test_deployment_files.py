"""The checks of the Dockerfile and deploy/ that need no container engine."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from pydantic import ByteSize, TypeAdapter

from onnxkiln.cli import build_parser
from onnxkiln.cli.flags import read_fields
from onnxkiln_service import machine
from onnxkiln_service.jobs.queues import QUEUES
from onnxkiln_service.settings import Settings
from support.programs import require_program

ROOT = Path(__file__).parents[2]
MANIFESTS = sorted((ROOT / "deploy/kubernetes").glob("*.yaml"))
UNIT = ROOT / "deploy/systemd/onnxkiln.service"
TOOLS = Path(sys.executable).parent


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture
def settings_of(monkeypatch):
    """What a container of the image would run with."""
    in_image = dict(re.findall(r"(ONNXKILN_\w+)=(\S+)", (ROOT / "Dockerfile").read_text()))

    def read(arguments, variables):
        for name, value in (in_image | variables).items():
            assert name.removeprefix("ONNXKILN_").lower() in (*Settings.model_fields, "cache_dir")
            monkeypatch.setenv(name, value)
        return read_fields(Settings, build_parser(arguments[0]).parse_args(arguments))

    return read


def test_the_dockerfile_passes_hadolint():
    assert output_of(TOOLS / "hadolint", "--failure-threshold=style", ROOT / "Dockerfile") == ""


def test_the_compose_file(settings_of):
    secrets = {"POSTGRES_PASSWORD": "one", "S3_SECRET": "two", "ONNXKILN_TOKENS": "three"}
    command = [require_program("docker-compose"), "-f", ROOT / "deploy/compose.yaml", "config"]
    services = json.loads(output_of(*command, "--format=json", env=os.environ | secrets))[
        "services"
    ]
    worker, api = (
        settings_of(services[name]["command"], services[name]["environment"])
        for name in ("worker", "api")
    )
    assert (api.workers, len(api.tokens), worker.workers) == (0, 1, 1)
    assert (worker.database_url, worker.storage_url) == (api.database_url, api.storage_url)
    assert services["api"]["ports"][0]["target"] == api.port
    exposed = [flag for flag in services["s3"]["command"] if "0.0.0.0" in flag]
    assert exposed == ["-s3.ip.bind=0.0.0.0"]


def test_the_manifests_are_valid():
    lines = output_of(TOOLS / "kubernetes-validate", "--strict", *MANIFESTS).splitlines()
    # A resource that it has no schema for is only a warning.
    assert lines
    assert all(" passed for resource " in line for line in lines), lines


@pytest.mark.parametrize(("name", "port"), [("api", "port"), ("worker", "worker_port")])
def test_the_pods_agree_with_the_settings(settings_of, monkeypatch, name, port):
    resources = [each for path in MANIFESTS for each in yaml.safe_load_all(path.read_text())]
    found = {(each["kind"], each["metadata"]["name"]): each for each in resources}
    pod = found["Deployment", f"onnxkiln-{name}"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    limit = TypeAdapter(ByteSize).validate_python(container["resources"]["limits"]["memory"] + "B")
    monkeypatch.setattr(machine, "memory_bytes", lambda: limit)
    variables = {each["name"]: each["value"] for each in container.get("env", ())}
    settings = settings_of(container["args"], found["ConfigMap", "onnxkiln"]["data"] | variables)
    assert pod["shareProcessNamespace"] and settings.has_tokens == (name == "api")
    assert container["ports"][0]["containerPort"] == getattr(settings, port)
    assert str(settings.data_dir) in [mount["mountPath"] for mount in container["volumeMounts"]]
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1]) if name == "api" else 0
    assert pod["terminationGracePeriodSeconds"] > pause + settings.shutdown_seconds + 15
    assert len(QUEUES) * settings.workers * settings.max_memory_bytes < limit


def test_the_unit_is_valid(tmp_path):
    copy = tmp_path / UNIT.name
    copy.write_text(UNIT.read_text().replace("/opt/onnxkiln/bin", str(TOOLS)))
    # An unknown key is only a warning, and warnings about the machine's own units are not ours.
    assert UNIT.name not in output_of(require_program("systemd-analyze"), "verify", copy)
