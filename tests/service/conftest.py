import pytest

from onnxkiln.linking.toolchain import warm_up
from onnxkiln.target import resolve_target
from support.server import Server


@pytest.fixture(scope="package", autouse=True)
def warm_linker():
    """Or each short-lived server would begin the warm-up again."""
    warm_up([resolve_target(None)])


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One worker, so that a frozen job fills its queue. It has a secret that no job may see."""
    folder = tmp_path_factory.mktemp("server") / "data"
    with Server(folder, workers=1, s3_secret_access_key="hush-hush") as server:
        yield server
