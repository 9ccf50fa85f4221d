import pytest
from playwright.sync_api import expect

from tests.support.timed import paced, request, stream

pytestmark = pytest.mark.slow

LLAMA = "meta-llama/Meta-Llama-3.1-70B-Instruct"


def test_the_tables_have_whole_names_and_the_denied_requests(page_of):
    team = {"tags": {"team": "search"}}
    served = [stream(paced(10), model=model, **team) for model in (LLAMA, f"{LLAMA}-FP8") for _ in range(9)]
    page = page_of(*served, *(request(status=401, model=LLAMA, **team) for _ in range(3)))
    expect(page.locator(".models td[data-label=Denied]")).to_have_text(["3", "\N{EN DASH}"])
    expect(page.locator(".tags td[data-label=Denied]")).to_have_text(["3"])
    names = page.locator(".models td.name > *")
    assert names.evaluate_all("all => all.map(e => e.scrollWidth > e.clientWidth)") == [False, False]
    page.locator(".goodput a", has_text="denied").click()
    expect(page.locator(".requests tbody tr")).to_have_count(3)
