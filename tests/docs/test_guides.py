"""The guides that need no download. tests/cli/test_ci_examples.py has the one for CI."""

import contextlib
import socket
import subprocess

import httpx
import numpy as np
import onnxruntime
import pytest

from support.command_line import POINTS, assert_is_the_example, probabilities_of
from support.programs import require_program
from support.server import bearer, wait_until
from support.walkthrough import Reader, blocks_of

pytestmark = pytest.mark.slow


def test_finding_a_shape_error(tmp_path):
    *blocks, _needs_pytorch = blocks_of("docs/guides/shape-errors.md")
    Reader(tmp_path).follow(blocks)
    assert '"batch", 3, "height // 2", "width // 2"' in (tmp_path / "unet.mlir").read_text()


def test_speeding_up_onnx_runtime(tmp_path):
    # A session that is left to ONNX Runtime would warn.
    Reader(tmp_path, PYTHONWARNINGS="error::RuntimeWarning").follow(
        blocks_of("docs/guides/onnxruntime.md")
    )
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(tmp_path / "model.so"))
    (got,) = onnxruntime.InferenceSession(tmp_path / "model.onnx", options).run(
        None, {"points": POINTS}
    )
    np.testing.assert_allclose(got, probabilities_of(POINTS), atol=1e-6)


@contextlib.contextmanager
def serving(reader, command, url):
    def is_ready():
        assert server.poll() is None
        with contextlib.suppress(httpx.ConnectError):
            return httpx.get(f"{url}/readyz", trust_env=False).is_success

    arguments = ["bash", "-c", f"exec {command}"]
    with subprocess.Popen(arguments, cwd=reader.folder, env=reader.environment) as server:
        try:
            wait_until(is_ready)
            yield
        finally:
            server.kill()


def test_running_it_for_a_team(tmp_path):
    for program in ("curl", "jq", "openssl"):
        require_program(program)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    url, reader = f"http://localhost:{port}", Reader(tmp_path)
    tokens, serve, *client = (
        text.replace("8000", port) for _, text in blocks_of("docs/guides/team.md")
    )
    reader.run(tokens)
    with serving(reader, serve, url), httpx.Client(base_url=url, trust_env=False) as http:
        reader.run("".join(client))
        ann, bob, _, new_ci = (
            bearer(line.partition(":")[2]) for line in (tmp_path / "tokens").read_text().split()
        )
        (job,) = http.get("/v1/jobs", headers=ann).json()["jobs"]
        assert http.get(f"/v1/jobs/{job['id']}", headers=bob).json()["kept"]
        assert http.get("/v1/jobs", headers=new_ci).json()["jobs"] == []
    assert_is_the_example(tmp_path / "classifier.so")
