"""The description of the API, and that the API keeps to it."""

import re
import subprocess
import sys

import pytest

from support.server import clean_environment
from support.server_jobs import MISMATCH, fresh_model, wait_until_tidy

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance"
)
# Most of the requests name a job that exists, so that they get past the 404.
CONFIGURATION = """
[dictionaries.jobs]
values = {jobs}

[parameters]
"path.id" = {{ dictionary = "jobs", probability = 0.7 }}
"""


@pytest.mark.slow
def test_schemathesis_finds_no_500_and_no_reply_outside_the_description(server, tmp_path):
    models = (fresh_model(), MISMATCH)
    jobs = [server.finished(server.submit(model, emit="tensor"))["id"] for model in models]
    (tmp_path / "schemathesis.toml").write_text(CONFIGURATION.format(jobs=jobs))
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"),
        *("--checks", CHECKS, "--phases", "examples,fuzzing", "--max-examples", "12"),
        *("--seed", "1", "--generation-database", "none", "--suppress-health-check", "all"),
        *("--request-timeout", "200", "--max-redirects", "0", "--no-color"),
    ]
    done = subprocess.run(
        command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert [
        each
        for each in server.logs("request")
        if each["path"].startswith(f"/v1/jobs/{jobs[0]}/artifacts")
    ]
    wait_until_tidy(server)


def test_the_docs_page_needs_nothing_but_the_server(server):
    page = server.http.get("/docs").text
    assert "://" not in page
    paths = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert paths and all(server.http.get(path).is_success for path in paths)


def test_targets_and_operators_are_listed(server):
    targets = server.http.get("/v1/targets").json()
    assert {"x86-64-v3", "aarch64", "host"} <= {target["name"] for target in targets}
    assert sum(target["default"] for target in targets) == 1
    operators = {each["name"]: each for each in server.http.get("/v1/operators").json()}
    assert 13 in operators["Softmax"]["supported_versions"]
