import platform

import pytest

from support import platforms
from support.browser import chromium_browser


@pytest.fixture(autouse=True)
def _on_x86():
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 machine")


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    with platforms.Wine(tmp_path_factory.mktemp("wine")) as running:
        yield running


@pytest.fixture(scope="session")
def musl(tmp_path_factory):
    return platforms.Musl(tmp_path_factory.mktemp("musl"))


@pytest.fixture(scope="session")
def node():
    return platforms.Node()


@pytest.fixture
def chromium():
    with chromium_browser() as browser:
        yield platforms.Chromium(browser)


@pytest.fixture
def system(request):
    """One of the above, by its name."""
    return request.getfixturevalue(request.param)
