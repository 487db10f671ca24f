import os
from types import SimpleNamespace

import pytest

from onnxkiln.cli import main
from support.command_line import TOKEN
from support.server import Server, clean_environment


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)


@pytest.fixture
def cli(capsysbinary):
    """Runs the command in this process, and gives its status and what it printed."""

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
        out, err = capsysbinary.readouterr()
        text = out.decode(errors="replace")
        assert "Traceback" not in text + err.decode()
        return SimpleNamespace(status=status, out=text, err=err.decode(), bytes=out)

    return run


@pytest.fixture(scope="session")
def running_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server") / "data", tokens=TOKEN) as server:
        server.http.headers["Authorization"] = f"Bearer {TOKEN}"
        yield server


@pytest.fixture
def server(running_server, monkeypatch):
    """A server, which the environment points the command at."""
    monkeypatch.setenv("ONNXKILN_SERVER", running_server.url)
    monkeypatch.setenv("ONNXKILN_TOKEN", TOKEN)
    return running_server


@pytest.fixture(params=["here", "on a server"])
def anywhere(request):
    if request.param == "on a server":
        request.getfixturevalue("server")
