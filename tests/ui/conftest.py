"""One Chromium and one real server on loopback, shared by the browser tests."""

import pytest
from playwright.sync_api import expect

from support.browser import chromium_browser
from support.server import Server

_CLIPBOARD = ["clipboard-read", "clipboard-write"]
_PATIENCE_MS = 60_000  # the first link on a machine builds the C runtime


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=_PATIENCE_MS)
    with chromium_browser() as browser:
        yield browser


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data")) as running:
        yield running


@pytest.fixture
def page(browser, server):
    """The start page. A script error, a breach of its policy or a foreign request is a failure."""
    context = browser.new_context(viewport={"width": 1400, "height": 900}, permissions=_CLIPBOARD)
    context.set_default_timeout(_PATIENCE_MS)
    page, faults = context.new_page(), []

    def on_console(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def on_request(request):
        if "://127.0.0.1:" not in request.url:
            faults.append(request.url)

    page.on("pageerror", faults.append)
    page.on("console", on_console)
    page.on("request", on_request)
    page.goto(server.url)
    yield page
    context.close()
    assert faults == []
