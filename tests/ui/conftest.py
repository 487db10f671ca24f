"""A browser and one real server on loopback, shared by the browser tests."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from support.browser import chromium_browser, firefox_browser
from support.server import Server

_CLIPBOARD = ["clipboard-read", "clipboard-write"]
_PATIENCE_MS = 60_000  # the first link on a machine builds the C runtime


def pytest_addoption(parser):
    parser.addoption("--firefox", action="store_true", help="run every test in Firefox alone")


def pytest_generate_tests(metafunc):
    if "window" not in metafunc.fixturenames:
        return
    if metafunc.config.getoption("--firefox", default=False):
        browsers = ["firefox"]
    elif metafunc.definition.get_closest_marker("firefox"):
        browsers = ["chromium", "firefox"]
    else:
        browsers = ["chromium"]
    metafunc.parametrize("window", browsers, indirect=True, scope="module")


@contextmanager
def _new_page(browser_name, downloads):
    if browser_name == "firefox":
        with firefox_browser(downloads) as browser:
            page = browser.new_page()
            page.downloads = downloads
            yield page
    else:
        with chromium_browser() as browser:
            # Without a GPU, a spinner takes more of the CPU than the compile that it waits for.
            yield browser.new_page(permissions=_CLIPBOARD, reduced_motion="reduce")


@pytest.fixture(scope="module")
def window(request, tmp_path_factory):
    """Its page, and the faults seen in it. Opening a window costs more than most tests."""
    expect.set_options(timeout=_PATIENCE_MS)
    faults = []

    def on_console(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def on_request(request):
        if "://127.0.0.1:" not in request.url:
            faults.append(request.url)

    with _new_page(request.param, tmp_path_factory.mktemp("downloads")) as page:
        page.set_default_timeout(_PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", on_console)
        page.on("request", on_request)
        yield page, faults


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data"), workers=1) as running:
        yield running


@pytest.fixture
def page(window, server):
    """The start page. A script error, a breach of its policy or a foreign request is a failure."""
    page, faults = window
    page.set_viewport_size({"width": 1400, "height": 900})
    page.goto(server.url)
    faults.clear()
    yield page
    page.evaluate("localStorage.clear()")
    assert faults == []
