"""Opens a report in Chromium, with no network."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

# It would otherwise look up its maker's hosts at every start.
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextlib.contextmanager
def opened(path, width, height):
    """The page, and a list of all that it requested or complained of."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=_QUIET)
        page = browser.new_page(viewport={"width": width, "height": height}, offline=True)
        events = []
        page.on("request", lambda request: events.append(request.url))
        for kind in ("requestfailed", "pageerror", "console", "dialog"):
            page.on(kind, events.append)
        page.goto(path.as_uri())
        yield page, events
        browser.close()
