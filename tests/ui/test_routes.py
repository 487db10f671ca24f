"""The routes behind the page, without a browser."""

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from onnxkiln_service import ui


@pytest.fixture(scope="module")
def client():
    app = FastAPI()
    app.include_router(ui.pages)
    app.include_router(ui.helpers)
    return TestClient(app)


def test_only_the_pages_own_files_are_served(client):
    policy = client.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert "require-trusted-types-for 'script'" in policy
    assert "layout" in client.get("/ui/vendor/dagre/dagre.js").text
    for name in ("missing.js", "js", "%2e%2e/files.py", "vendor/view.js"):
        assert client.get(f"/ui/{name}").status_code == 404


@pytest.mark.parametrize(
    "language", ["mlir", "llvm", "gas", "c", "python", "javascript", "bash", "json"]
)
def test_highlighting_changes_no_text(client, language):
    lines = ["", '\t%0 = "a.b"(1) ; é🔥 "open', "  # nodes: \\", "x " * 500, "/* <b>"]
    reply = client.post("/ui/highlight", params={"language": language}, content="\n".join(lines))
    assert ["".join(text for _, text in spans) for spans in reply.json()] == lines


def test_highlighting_refuses_a_whole_dump(client):
    assert client.post("/ui/highlight?language=mlir", content="x\n" * 100_000).status_code == 413
