import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.fed_admin import FedAdmin
from tests.support.processes import need

QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    chromium = need("chromium")
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{feature}" for feature in QUIET)]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def visit(browser):
    """Open an address. Script errors, policy violations and requests to other hosts fail the test."""
    contexts, errors, messages, asked = [], [], [], []

    def open(url, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: messages.append(message.text))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url, wait_until="commit")
        return page

    yield open
    for context in contexts:
        context.close()
    assert errors == []
    assert [text for text in messages if "Content Security Policy" in text] == []
    assert [url for url in asked if not url.startswith("http://127.0.0.1:")] == []


@pytest.fixture
def page_of(visit, start):
    """The page of a proxy that has seen these records, which is the page's `admin`."""

    def open(*records, route="", paths=(), log=None, **options):
        admin = start(FedAdmin, *records, paths=paths, log=log)
        page = visit(f"{admin.url}/#/{route}", **options)
        page.admin = admin
        return page

    return open
