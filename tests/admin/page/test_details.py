import json
import re
import time

import pytest
from playwright.sync_api import expect

from tests.support.events import WORD
from tests.support.hops import Nginx
from tests.support.processes import Proxy, get
from tests.support.sockets import begin_stream, chunk
from tests.support.timed import hung, paced, request, stream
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


def test_up_and_down_go_from_the_cursor_through_unlisted_stalls_too(page_of):
    record = stream(paced(100, stalls=dict.fromkeys(range(2, 62, 2), 300) | {80: 200, 90: 200}))
    page = page_of(record, route=f"streams/{record.id}")
    canvas, readout = page.locator(".canvas"), page.locator(".readout strong")
    canvas.drag_to(canvas, source_position={"x": 5, "y": 100}, target_position={"x": 55, "y": 100})
    expect(page.get_by_role("button", name="Show all")).to_be_hidden()
    canvas.click(position={"x": canvas.bounding_box()["width"] - 2, "y": 100})
    expect(readout).to_have_text("Chunk 100")
    for key, number in (("ArrowUp", 91), ("ArrowUp", 81), ("ArrowDown", 91), ("ArrowDown", 91)):
        page.keyboard.press(key)
        expect(readout).to_have_text(f"Chunk {number}")


def test_only_a_real_buffer_is_drawn_as_one(page_of):
    sent, produced = [*paced(10), *[3280] * 150, *paced(10, 3300)], paced(170)
    unread = [{"at_ms": 280, "length_ms": 3000, "first_chunk": 11, "last_chunk": 160}]
    stuck, frozen = (stream(sent, produced=produced, cause=who, unread=unread) for who in ("client", "proxy"))
    buffer = stream(sent, produced=produced, cause="upstream_buffer")
    from_old_log = stream(sent, produced=produced, cause="client")
    page = page_of(stuck, frozen, buffer, from_old_log)
    for record, boxes, drawn in ((buffer, 0, 170), (from_old_log, 2, 20), (stuck, 2, 20), (frozen, 2, 20)):
        go(page, record)
        expect(page.locator(".plot .legend")).to_have_text(record.verdict.replace("_", " "))
        expect(page.locator(".unknown text", has_text="this proxy was not reading")).to_have_count(boxes)
        marks = [path.get_attribute("d").count("M") for path in page.locator(".ticks").all()]
        assert marks == [drawn, drawn, 170]
        assert page.locator(".journeys").get_attribute("d").count("L") == 2 * drawn
    page.locator(".stalls button").click()
    expect(page.locator(".readout")).to_contain_text("produced and arrived not known")


def test_unsent_chunks_leave_no_hole_that_looks_like_the_models(page_of):
    cut = {"at_ms": 280, "chunk": 10, "gap_ms": 5000, "model_ms": 0, "buffering_ms": 5000, "open": True}
    stalled = {"verdict": "client", "stall_count": 1, "stall_ms": {"client": 5000}, "duration_ms": 5280}
    left = stream(paced(10), stalls=[cut | {"cause": "client"}], outcome="client_abort", **stalled)
    stuck, silent = hung(5000, silent_for="client"), hung(5000)
    page = page_of(stuck, left, silent)
    for record, key, boxes in ((stuck, "client", 2), (left, "client", 2), (silent, "silent now", 0)):
        go(page, record)
        expect(page.locator(".plot .legend")).to_have_text(key)
        expect(page.locator(".unknown text", has_text="not known")).to_have_count(boxes)


def test_a_stall_of_another_choice_is_named_and_drawn_beside_the_lanes(page_of):
    theirs = {"at_ms": 200, "chunk": 5, "gap_ms": 600, "model_ms": 600, "buffering_ms": 0, "cause": "model"}
    stalled = {"verdict": "model", "stall_count": 1, "stall_ms": {"model": 600}}
    choices = stream(paced(50), choices=2, stalls=[theirs | {"choice": 1}], **stalled)
    page = page_of(choices, route=f"streams/{choices.id}")
    expect(page.locator(".what")).to_contain_text("after chunk 5 of choice 1")
    expect(page.locator(".what .unbroken").first).to_have_text("600 ms")
    expect(page.locator(".what .unbroken").first).to_have_css("white-space", "nowrap")
    expect(page.locator(".plot")).to_contain_text("a stall of another choice")
    bar, lane = (page.locator(each).last.bounding_box() for each in (".band.stall rect", ".lane"))
    assert bar["y"] > lane["y"] + lane["height"]


def test_the_wait_for_the_first_token_names_a_buffer_only_where_there_is_one(page_of):
    wait = {"ttft_parts_ms": {"server": 3000}}
    whole, late = stream([3000] * 50, verdict="upstream_buffer", **wait), stream(paced(50, 3000), **wait)
    page = page_of(whole, late)
    go(page, whole)
    expect(page.locator(".ttft-parts .badge")).to_have_text("server and buffer")
    go(page, late)
    expect(page.locator(".ttft-parts .badge")).to_have_text(re.compile("^server(?!.*buffer)"))


def test_a_request_without_a_timeline_has_a_sketch_with_a_key(page_of):
    record = stream(paced(40, stalls={5: 900}), cause="proxy", timeline=None)
    page = page_of(record, route=f"streams/{record.id}")
    expect(page.locator(".sketch .legend .badge")).to_have_text(["output", "proxy"])
    expect(page.locator(".sketch")).to_contain_text("--log-timelines")
    expect(page.locator(".stalls tbody tr")).to_have_count(1)
    expect(page.locator(".stalls button")).to_have_count(0)
    expect(page.locator(".plot")).to_be_hidden()


def test_all_victims_can_be_reached_under_the_headline_and_show_their_request_ids(page_of):
    guilty = stream(paced(5))
    behind = {"reason": "prefill", "blocked_by": guilty.id}
    victims = [
        stream(paced(5, stalls={2: 900}), stall=behind, request_id=f"req-{n}", ago=n) for n in range(12)
    ]
    page = page_of(guilty, *victims, route=f"streams/{guilty.id}")
    expect(page.locator(".victims h2")).to_have_text("12 requests stalled behind this one")
    assert page.locator("h1").bounding_box()["y"] < page.locator(".victims").bounding_box()["y"]
    for rows in (range(5), range(5, 10), range(10, 12), range(10, 12)):
        expect(page.locator(".victims td.id bdi")).to_have_text([f"req-{n}" for n in rows])
        page.get_by_role("button", name="Next").click(force=True)
    page.get_by_role("link", name="List them on the overview").click()
    expect(page).to_have_url(re.compile(f"blocked_by={guilty.id}"))


def test_a_request_on_a_frozen_worker_is_not_said_to_be_lost(page_of):
    record = hung()
    page = page_of(record, route=f"streams/{record.id}")
    expect(page.locator("h1")).to_contain_text("Stalled for")
    body = {"error": "no such request", "advice": ["It may be on a frozen worker."], "frozen": True}
    page.route(f"**/api/streams/{record.id}?*", lambda route: route.fulfill(status=404, json=body))
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("#trouble")).to_contain_text("A worker is frozen")
    page.route(
        "**/api/streams?q=*", lambda route: route.fulfill(json={"live": [], "recent": [], "matched": 0})
    )
    page.reload()
    expect(page.locator("h1")).to_have_text("This request may be on a frozen worker")


def test_a_run_draws_each_cause_in_its_colour_and_shows_unlisted_stalls(page_of):
    stuck = stream(paced(5, stalls={2: 5000}), cause="client", trace_id=TRACE, ago=20)
    rough = stream(paced(100, stalls=dict.fromkeys(range(1, 50), 200)), trace_id=TRACE)
    page = page_of(stuck, rough, route=f"traces/{TRACE}")
    first, second = page.locator(".run .strip").first, page.locator(".run .strip").last
    expect(page.locator(".run-parts")).to_contain_text(re.compile("stalls: model9.8 s.*stalls: client5 s"))
    expect(first.locator("i.client")).to_have_count(1)
    expect(first.locator(".model")).to_have_count(0)
    expect(second.locator("i.model")).to_have_count(20)
    expect(second.locator("i.generating b.model")).to_have_attribute("style", re.compile(r"height: 85\."))


def test_on_a_phone_every_button_of_a_group_is_whole(page_of):
    page = page_of(viewport={"width": 320, "height": 700})
    expect(page.get_by_role("button", name="Running")).to_be_visible()
    for group in page.locator(".segments").all():
        assert group.evaluate("each => each.scrollWidth <= each.clientWidth")
        assert group.bounding_box()["x"] + group.bounding_box()["width"] <= 320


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
    expect(page.locator(".facts")).to_contain_text("Inner proxy's id0123456789abcdef")
    page.locator(".reason a").click()
    expect(page.locator(".requests")).to_contain_text(re.compile(f"1 request stalled behind.*{record.id}"))
    page.go_back()
    page.get_by_role("link", name="The whole run").click()
    expect(page.locator("h1")).to_have_text("2 calls in 10 s, 77% of it outside any call")
    expect(page.locator(".run .strip").last.locator("i")).to_have_attribute("style", "left: 90%; width: 10%;")


def test_links_to_what_is_missing_or_is_another_kind_of_id_say_something_useful(page_of):
    page = page_of(record := stream(paced(5), trace_id=TRACE), route="streams/0123456789abcdef")
    expect(page.locator(".missing")).to_contain_text(re.compile("another replica.*--log"))
    page.goto(f"{page.admin.url}/#/traces/xyz")
    expect(page.locator(".missing")).to_contain_text("This trace was not found")
    page.goto(f"{page.admin.url}/#/streams/{TRACE[4:12]}")
    expect(page.locator(".requests")).to_contain_text(record.id)
    page.get_by_role("link", name="See this trace as one run").click()
    expect(page.locator("h1")).to_contain_text("1 call in")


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
