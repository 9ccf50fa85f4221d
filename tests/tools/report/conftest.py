import pytest
from playwright.sync_api import expect

from tests.admin.page.conftest import browser  # noqa: F401
from tests.tools.report.logs import invoke


@pytest.fixture(scope="module")
def page_of(browser, tmp_path_factory):  # noqa: F811
    """Script errors, policy violations and any request to the network fail the tests."""
    context, troubles = browser.new_context(offline=True), []

    def open(log, *flags):
        file = tmp_path_factory.mktemp("page") / "report.html"
        assert invoke(log, "--html", file, *flags).exit_code == 0
        page = context.new_page()
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda message: troubles.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith(("file:", "data:")) or troubles.append(request)
        )
        page.goto(file.as_uri())
        expect(page.locator(".title h1")).to_have_text("How requests were served")
        return page

    yield open
    context.close()
    assert troubles == []
