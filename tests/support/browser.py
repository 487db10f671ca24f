"""Starts browsers that stay off the network."""

import os
import socket
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from support.programs import require_program

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def chromium_browser():
    chromium = require_program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
        yield browser
        browser.close()


@contextmanager
def firefox_browser(downloads):
    """The system's own build, which Playwright drives through WebDriver BiDi."""
    firefox = require_program("firefox-esr")
    # Firefox has no one switch for its own traffic. All but loopback goes to a port that refuses.
    with socket.socket() as refusing, sync_playwright() as playwright:
        refusing.bind(("127.0.0.1", 0))
        host, port = refusing.getsockname()
        preferences = {
            "network.proxy.type": 1,
            "network.proxy.http": host,
            "network.proxy.http_port": port,
            "network.proxy.ssl": host,
            "network.proxy.ssl_port": port,
            "network.proxy.allow_bypass": False,
            "network.proxy.failover_direct": False,
            "network.dns.native-is-localhost": True,  # so no resolver is asked
            "network.trr.mode": 5,
            "network.captive-portal-service.enabled": False,
            "dom.events.testing.asyncClipboard": True,
            "ui.prefersReducedMotion": 1,
        }
        browser = playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=firefox,
            downloads_path=downloads,
            firefox_user_prefs=preferences,
            env=os.environ | {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"},
        )
        yield browser
        browser.close()
