import json
import re
import time

import pytest
from playwright.sync_api import expect

from tests.support.events import WORD
from tests.support.hops import Nginx
from tests.support.processes import Proxy, get
from tests.support.sockets import begin_stream, chunk
from tests.support.timed import paced, request, stream
from tokengap.model import units

pytestmark = pytest.mark.slow

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def go(page, record):
    page.goto(f"{page.admin.url}/#/streams/{record.id}")
    expect(page.locator(".crumbs")).to_contain_text(record.id)


def test_text_picture_and_json_agree_on_the_worst_stall_and_on_a_short_hold(page_of):
    rough = stream(paced(40, stalls={5: 300, 15: 1200, 30: 600}))
    sent = paced(20)
    held = stream([max(at, 220) for at in sent], produced=sent, buffer_held_ms=120)
    page = page_of(rough, held, route=f"streams/{rough.id}")
    told = json.loads(get(f"{page.admin.url}/api/streams/{rough.id}?explain=true")[1])["explanation"]
    expect(page.locator(".what")).to_have_text(told["what"])
    expect(page.locator(".what")).to_contain_text(re.compile(r"At worst, [^.]*1\.2 s"))
    expect(page.locator(".figures")).to_contain_text("Longest gap1.2 s")
    expect(page.locator(".band.stall text")).to_have_text(
        [re.compile(each) for each in ("300 ms", "1.2 s", "600")]
    )
    go(page, held)
    expect(page.locator(".what")).to_contain_text("120 ms")
    places = [set(re.findall(r"M(\S+)", path.get_attribute("d"))) for path in page.locator(".ticks").all()]
    assert list(map(len, places)) == [20, 14, 14]


def test_all_stalls_are_drawn_or_it_says_how_many_are_not(page_of):
    sent = paced(100, stalls=dict.fromkeys(range(1, 50), 200))
    whole = stream(sent)
    rows = [*range(21), *range(24, 100, 4)]
    times = {f"{lane}_ms": [sent[row] for row in rows] for lane in ("produced", "arrived", "sent")}
    thinned = stream(sent, timeline={"chunk": [row + 1 for row in rows], **times})
    page = page_of(whole, thinned, route=f"streams/{whole.id}")
    expect(page.locator(".band.stall.model")).to_have_count(49)
    expect(page.locator(".stalls h2")).to_have_text("The 20 longest of 49 stalls")
    go(page, thinned)
    expect(page.locator(".band.stall")).to_have_count(20)
    expect(page.locator(".plot")).to_contain_text("Of 49 stalls, the 29 shortest are left out")


def test_after_choosing_a_stall_the_arrows_step_and_escape_leaves(page_of):
    record = stream(paced(40, stalls={5: 300, 15: 1200}))
    page = page_of(record, route=f"streams/{record.id}")
    page.locator(".stalls tbody .number").first.click()
    for key, number in (("ArrowRight", 7), ("ArrowLeft", 6), ("ArrowDown", 16), ("ArrowUp", 6)):
        page.keyboard.press(key)
        expect(page.locator(".readout strong")).to_have_text(f"Chunk {number}")
    expect(show_all := page.get_by_role("button", name="Show all")).to_be_visible()
    page.keyboard.press("Escape")
    expect(show_all).to_be_hidden()
    page.locator(".canvas").drag_to(page.locator(".canvas"), target_position={"x": 200, "y": 100})
    expect(show_all).to_be_visible()


def test_the_picture_agrees_with_its_key_for_a_client_and_for_several_choices(page_of):
    client = stream(paced(20, stalls={10: 2000}), cause="client")
    backed_up = stream(
        [at if at < 300 else max(at, 1000) for at in paced(60)], produced=paced(60), cause="client"
    )
    theirs = {"at_ms": 200, "chunk": 5, "gap_ms": 600, "model_ms": 600, "buffering_ms": 0, "cause": "model"}
    stalled = {"verdict": "model", "stall_count": 1, "stall_ms": {"model": 600}}
    choices = stream(paced(50), choices=2, stalls=[theirs | {"choice": 1}], **stalled)
    page = page_of(client, backed_up, choices, route=f"streams/{client.id}")
    expect(page.locator(".plot .legend")).to_have_text("client")
    expect(page.locator(".band.client text", has_text="not read")).to_have_count(2)
    expect(page.locator(".plot")).to_contain_text("the hole says nothing about upstream")
    go(page, backed_up)
    expect(page.locator(".band.client .unread")).to_have_count(1)
    legs = re.findall(r"M(\S+) 35m0 18L(\S+)", page.locator(".journeys").get_attribute("d"))
    assert legs and all(produced == arrived for produced, arrived in legs)
    go(page, choices)
    expect(page.locator(".plot")).to_contain_text("a stall of another choice")
    bar, lane = (page.locator(each).last.bounding_box() for each in (".band.stall rect", ".lane"))
    assert bar["y"] > lane["y"] + lane["height"]


def test_a_request_shows_its_reason_its_wait_and_its_inner_request_and_leads_on(page_of):
    began, guilty = round(time.time()) - 20, stream(paced(5))
    record = stream(
        paced(12, stalls={5: 1000}),
        stall={"reason": "prefill", "blocked_by": guilty.id},
        ttft_parts_ms={"queue": 80, "prefill": 20},
        upstream_tap_id="0123456789abcdef",
        trace_id=TRACE,
        began=began,
    )
    later = request(stream=False, duration_ms=1000, trace_id=TRACE, began=began + 9)
    page = page_of(guilty, record, later, route=f"streams/{record.id}")
    expect(page.locator(".ttft-parts")).to_contain_text("queue80 ms80%")
    expect(page.locator(".facts")).to_contain_text("Inner tap's id0123456789abcdef")
    page.locator(".reason a").click()
    expect(page.locator(".requests")).to_contain_text(re.compile(f"1 request stalled behind.*{record.id}"))
    page.go_back()
    page.get_by_role("link", name="The whole run").click()
    expect(page.locator("h1")).to_have_text("2 calls in 10 s, 77% of it outside any call")
    expect(page.locator(".run .strip").last.locator("i")).to_have_attribute("style", "left: 90%; width: 10%;")


def test_links_to_what_is_missing_or_is_another_kind_of_id_say_something_useful(page_of):
    page = page_of(record := stream(paced(5), trace_id=TRACE), route="streams/0123456789abcdef")
    expect(page.locator(".missing")).to_contain_text(re.compile("another replica.*--log"))
    page.goto(f"{page.admin.url}/#/traces/abc")
    expect(page.locator(".missing")).to_contain_text("This trace is not in memory")
    page.goto(f"{page.admin.url}/#/streams/{TRACE}")
    expect(page.locator(".requests")).to_contain_text(record.id)


def test_the_page_writes_numbers_as_the_commands_do(page_of):
    page = page_of()
    expect(page.locator(".findings")).to_contain_text("No request")
    module = page.evaluate_handle("import('./page/format.js')")
    samples = {
        "duration": [0, 0.123, 9.996, 20.14, 999.4, 999.6, 1500, 99_949, 99_951, 6e5, 6e6],
        "percent": [0, 0.0004, 0.034, 0.387, 0.951, 0.99999, 1],
        "rate": [0, 0.125, 0.407, 2.25, 9.94, 9.96, 10.5, 1234],
        "span": [0, 59.9, 60, 7199, 7200, 200_000],
    }
    for name, values in samples.items():
        assert module.evaluate(f"(m, all) => all.map(each => m.{name}(each))", values) == list(
            map(getattr(units, name), values)
        )


def test_it_follows_a_real_proxy_behind_a_prefix_and_a_token_through_a_hang_to_its_stop(
    visit, start, upstream
):
    proxy = start(Proxy, upstream.url, "--admin-token", "sesame")
    statuses = [get(proxy.admin + path)[0] for path in ("/", "/page/main.js", "/api/traces/a", "/metrics")]
    assert statuses == [401, 401, 401, 200]
    front = start(Nginx, proxy.admin.rpartition(":")[2], "rewrite ^/tools/gap/?(.*)$ /$1 break;")
    page = visit(f"{front.url}/tools/gap", http_credentials={"username": "anyone", "password": "sesame"})
    assert (
        "default-src 'none'" in page.request.get(f"{front.url}/tools/gap/").headers["content-security-policy"]
    )
    client, server = begin_stream(proxy, upstream)
    with client:
        server.send(chunk(WORD))
        expect(page.locator(".goodput.bad")).to_contain_text("hanging now")
        page.locator(".silent a", has_text="mid-stream").click()
        expect(page.locator(".crumbs .verdict")).to_have_text(re.compile(r"^stalled for [\d.]+ m?s$"))
        proxy.stop()
        expect(page.locator(".story")).to_have_attribute("data-stale", re.compile("Stale since"))
    assert page.url.startswith(f"{front.url}/tools/gap/#/streams/")
