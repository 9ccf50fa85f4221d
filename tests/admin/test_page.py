import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.admin.traffic import THRESHOLD, TRACE_ID, api, begin, send
from tests.support.hops import Nginx
from tests.support.processes import Proxy, get, need

QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")
ROWS = ".requests tbody tr"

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


def test_the_overview_shows_budgets_and_causes_and_keeps_names_as_text(visit, seen):
    page = visit(seen.proxy.admin)
    expect(page.locator("[data-budget=tbt_p99]")).to_contain_text("over budget")
    expect(page.locator(".cause", has_text="upstream buffer")).to_contain_text("1 stall, 1 stream")
    expect(page.locator(ROWS).last).to_contain_text("<b id=odd>")
    assert page.locator("#odd").count() == 0
    assert "default-src 'none'" in page.request.get(seen.proxy.admin).headers["content-security-policy"]


def test_filters_and_search_lead_to_a_stream_and_back(visit, seen):
    page = visit(seen.proxy.admin)
    page.get_by_role("button", name="Worst", exact=True).click()
    expect(page.locator(ROWS)).to_contain_text([seen.model, seen.buffered])
    page.get_by_label("Verdict").select_option("client")
    page.get_by_role("button", name="Clear filters").click()
    page.get_by_role("searchbox").fill(TRACE_ID)
    expect(page.locator(ROWS)).to_have_count(1)
    page.locator(ROWS).click()
    expect(page.locator("h1")).to_have_text("The model stalled")
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("searchbox")).to_have_value(TRACE_ID)


def test_a_link_opens_a_stream_with_its_sentence_and_every_chunk(visit, seen):
    page = visit(f"{seen.proxy.admin}/#/streams/{seen.buffered}")
    told = api(seen.proxy, f"streams/{seen.buffered}?explain=true")["explanation"]
    expect(page.locator(".what")).to_have_text(told["what"])
    expect(page.locator(".band.stall.upstream_buffer")).to_have_count(1)
    places = {
        lane: re.findall(r"M(\S+)", page.locator(f".ticks.{lane}").get_attribute("d"))
        for lane in ("produced", "arrived", "sent")
    }
    assert [len(each) for each in places.values()] == [80, 80, 80]
    assert len(set(places["arrived"])) < 10 < len(set(places["produced"]))
    page.locator(".stalls tbody tr").click()
    expect(page.locator(".readout")).to_contain_text("Chunk 41")
    page.locator(".canvas").press("ArrowRight")
    expect(page.locator(".readout")).to_contain_text("Chunk 42")
    page.get_by_role("button", name="Show all").click()
    page.locator(".canvas").drag_to(page.locator(".canvas"), target_position={"x": 200, "y": 100})
    expect(page.get_by_role("button", name="Show all")).to_be_visible()


def test_links_to_a_missing_a_failed_and_a_traced_request_say_something_useful(visit, seen):
    page = visit(f"{seen.proxy.admin}/#/streams/0123456789abcdef")
    expect(page.locator(".missing")).to_contain_text(re.compile("another replica.*--log"))
    page.goto(f"{seen.proxy.admin}/#/streams/{seen.failed}")
    expect(page.locator(".what")).to_contain_text("with status 503")
    page.goto(f"{seen.proxy.admin}/#/streams/{TRACE_ID}")
    expect(page.locator(ROWS)).to_contain_text([seen.model])


def test_it_fits_a_phone_and_follows_the_colour_scheme(visit, seen):
    page = visit(seen.proxy.admin, viewport={"width": 360, "height": 700}, color_scheme="dark")
    for route, last in (("#/", ROWS), (f"#/streams/{seen.model}", ".facts")):
        page.goto(f"{seen.proxy.admin}/{route}")
        expect(page.locator(last).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator(".bar")).to_have_css("background-color", "rgb(22, 27, 36)")
    page.get_by_role("button", name="light and dark").click()
    expect(page.locator(".bar")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_it_works_under_a_prefix_and_with_a_token(visit, start, simulator):
    proxy = start(Proxy, simulator.url, "--admin-token", "sesame", *THRESHOLD)
    id = send(proxy, "tokens=3")
    statuses = [get(proxy.admin + path)[0] for path in ("/", "/page/main.js", "/api/summary", "/metrics")]
    assert statuses == [401, 401, 401, 200]
    port = proxy.admin.rpartition(":")[2]
    front = start(Nginx, port, "rewrite ^/tools/gap/?(.*)$ /$1 break;")
    credentials = {"username": "anyone", "password": "sesame"}
    page = visit(f"{front.url}/tools/gap#/streams/{id}", http_credentials=credentials)
    expect(page.locator("h1")).to_have_text("The stream was smooth")
    assert page.url == f"{front.url}/tools/gap/#/streams/{id}"


def test_it_follows_a_proxy_from_empty_through_a_hang_to_its_stop(visit, start, simulator):
    proxy = start(Proxy, simulator.url, *THRESHOLD)
    page = visit(proxy.admin)
    expect(page.locator(".findings")).to_contain_text("No requests")
    with begin(proxy, "tokens=10&stall=100s"):
        page.locator(".silent a", has_text="mid-stream").click()
        expect(page.locator("h1")).to_contain_text("Silent for")
    expect(page.locator(".what")).to_contain_text("The client hung up")
    proxy.stop()
    expect(page.get_by_role("alert")).to_contain_text("not answering")
