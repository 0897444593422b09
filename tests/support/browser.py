"""Headless Chromium, for pages on disk. Import the fixtures ``chromium`` and ``visit``."""

import shutil
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from support.components import need

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)


@contextmanager
def launched():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=FLAGS)
        yield browser
        browser.close()


def open_page(browser, path, width=1280, height=900, **options):
    """The page's ``faults`` lists its errors and dialogs, and all else that it tried to load."""
    page = browser.new_page(viewport={"width": width, "height": height}, offline=True, **options)
    page.faults = faults = []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: faults.append(message.text))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.url == path.as_uri() or faults.append(sent.url))
    page.goto(path.as_uri())
    return page


@pytest.fixture(scope="module")  # Playwright keeps an event loop running, which other tests mind
def chromium():
    need(find_chromium(), "Chromium", "apt-get install chromium")
    need(find_spec("playwright"), "Playwright", "pip install playwright")
    with launched() as browser:
        yield browser


@pytest.fixture
def visit(chromium):
    """Opens a file. The test fails if the page has any fault."""
    pages = []

    def visit(path, **options):
        pages.append(open_page(chromium, path, **options))
        return pages[-1]

    yield visit
    faults = [fault for page in pages for fault in page.faults]
    for page in pages:
        page.close()
    assert faults == []
