import re
import time

import msgspec
import pytest
from playwright.sync_api import expect

from tests.support.days import day_log
from tests.support.engine_logs import began, lines_of, moved
from tests.support.timed import hung, paced, request, stream
from tokengap.admin import store
from tokengap.model.record import Record
from tokengap.model.summary import Path

pytestmark = pytest.mark.slow

ROWS = ".requests tbody tr"
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
ODD = "<b id=odd>`x"


def smooth(many, **fields):
    return [stream(paced(10), **fields) for _ in range(many)]


def stalled(many, **fields):
    return [stream(paced(10, stalls={5: 900}), **fields) for _ in range(many)]


def test_it_says_who_is_harmed_and_why_and_leads_to_them_and_to_the_guilty_request(page_of):
    guilty = stream(paced(5), model="big", ttft_parts_ms={"queue": 25, "prefill": 75})
    victims = stalled(
        6, model="big", tags={"team": "red"}, stall={"reason": "prefill", "blocked_by": guilty.id}
    )
    page = page_of(guilty, *victims, *smooth(193, model=ODD, tags={"team": ODD}))
    expect(page.locator(".goodput.bad")).to_contain_text(re.compile("a model is under.*97%.*194 of 200"))
    expect(page.locator(".models tbody tr")).to_contain_text(["big14%", f"{ODD}100%"])
    expect(page.locator(".ttft-parts")).to_contain_text(re.compile("queue.*25%.*prefill.*75%"))
    expect(page.locator(".cause a", has_text="prefill")).to_have_text("prefill 5.4 s")
    assert page.locator("#odd").count() == 0

    page.locator(".finding a", has_text="List them").first.click()
    expect(page.locator(ROWS)).to_contain_text(["model: prefill"] * 6)
    expect(page.locator(ROWS)).to_have_count(6)
    expect(page.locator(ROWS).first).to_be_in_viewport()
    expect(page.locator(".total")).to_have_text("6 requests in all.")
    page.locator(".finding a", has_text="List them").first.click()
    expect(page.locator(ROWS).first).to_be_in_viewport()
    expect(page.locator(".requests")).to_be_focused()
    page.go_back()
    page.locator(".tags a", has_text="team=red").click()
    expect(page.get_by_label("Tag")).to_have_value("team=red")
    expect(page.locator(ROWS)).to_have_count(6)
    page.locator(".findings a", has_text=guilty.id).click()
    expect(page.locator(".crumbs")).to_contain_text(guilty.id)


def test_each_canary_has_a_line_and_a_buffering_one_is_the_headline(page_of):
    seen = {"up": True, "unix_time": time.time()}
    clean = Path(url="https://a.test", buffered=False, text="not buffered", **seen)
    held = Path(
        url="https://b.test", buffered=True, text="held whole", fix="try `proxy_buffering off`", **seen
    )
    page = page_of(*smooth(3), paths=[clean, held])
    expect(page.locator(".paths .good")).to_contain_text("https://a.test: not buffered")
    expect(page.locator(".paths .bad")).to_contain_text("https://b.test: held whole")
    expect(page.locator(".findings .bad").first).to_contain_text(re.compile("b.test.*proxy_buffering off"))


def test_a_part_that_cannot_be_loaded_is_marked_where_it_stands_and_recovers(page_of):
    page = page_of(*smooth(30))
    expect(page.locator(ROWS)).to_have_count(25)
    expect(page.locator(".goodput")).to_contain_text("30 of 30")
    page.route("**/api/summary*", lambda route: route.fulfill(status=500))
    page.admin.feed(newest := smooth(1)[0])
    expect(page.locator(".goodput")).to_have_attribute("data-stale", re.compile("Stale since"))
    expect(page.locator(ROWS).first).to_contain_text(newest.id)
    assert page.locator(".summary .card:not([data-stale]), .requests[data-stale]").count() == 0
    page.locator(ROWS).last.scroll_into_view_if_needed()
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.locator("#pause")).to_have_text("Retrying")
    expect(page).to_have_title("(down) tokengap")
    page.unroute("**/api/summary*")
    expect(page.locator(".goodput")).to_contain_text("31 of 31")
    expect(page.locator("[data-stale]")).to_have_count(0)
    expect(page).to_have_title("tokengap")
    page.get_by_role("button", name="Live").click()
    expect(page.locator("#age")).to_have_text(re.compile(r"as of \d+ s ago"))
    expect(page).to_have_title("(paused) tokengap")


def test_no_percentile_of_a_few_samples_is_above_the_largest_and_their_number_is_shown(page_of):
    page = page_of(
        *(stream(paced(3, first, gap=21), model=model) for first, model in ((260, "a"), (270, "b")))
    )
    expect(page.locator("[data-budget=ttft_p99]")).to_contain_text(re.compile("270 ms.* of 2 streams"))
    expect(page.locator("[data-budget=tbt_p99]")).to_contain_text(re.compile("21 ms.* of 4 gaps"))
    expect(page.locator(".models [title^='1 sample;']")).to_have_text(["260 ms"] * 2 + ["270 ms"] * 2)


def test_an_id_finds_its_request_in_any_case_or_in_a_traceparent_whatever_the_filters(page_of):
    old = stream(paced(5), ago=600, request_id="Order-1", trace_id=TRACE)
    page = page_of(old, *stalled(2, model="big"), route="?window=1m&model=big&verdict=model&list=worst")
    for typed in (old.id, old.id.upper(), "order-1", f"00-{TRACE.upper()}-00f067aa0ba902b7-01"):
        page.get_by_role("searchbox").fill("")
        expect(page.locator(ROWS)).to_have_count(2)
        page.get_by_role("searchbox").fill(typed)
        expect(page.locator(ROWS)).to_have_text([re.compile(old.id)])
    page.locator(ROWS).locator(".verdict").click()
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("searchbox")).to_have_value(typed)


def test_the_running_requests_are_the_chosen_models(page_of):
    page = page_of(hung(model="a"), hung(model="b"), hung(model="b"), route="?model=a")
    expect(page.locator(".tallies a").last).to_have_text("1running")


def test_a_model_past_the_label_limit_can_be_chosen(page_of):
    labelled = [stream(paced(3), model=f"model-{number}") for number in range(40)]
    page = page_of(*labelled, late := stalled(1, model="late", ago=30)[0])
    expect(page.locator(".models tbody tr").first).to_contain_text("late0%")
    page.get_by_label("Model").select_option("late")
    expect(page.locator(ROWS)).to_have_text([re.compile(late.id)])
    expect(page.locator(".goodput")).to_contain_text("0 of 1 request")


def test_recent_follows_the_window_and_back_undoes_each_choice(page_of):
    page = page_of(*smooth(1, ago=120), *smooth(1), request(outcome="upstream_error", status=500))
    expect(page.locator(ROWS)).to_have_count(3)
    page.get_by_role("button", name="1 min", exact=True).click()
    expect(page.locator(ROWS)).to_have_count(2)
    page.get_by_label("Result").select_option("failed")
    expect(page.locator(ROWS)).to_have_count(1)
    page.go_back()
    expect(page.locator(ROWS)).to_have_count(2)
    expect(page.get_by_label("Result")).to_have_value("")
    page.go_back()
    expect(page.locator(ROWS)).to_have_count(3)


def test_and_more_leads_to_the_rest(page_of):
    page = page_of(*smooth(130), *(hung() for _ in range(12)))
    page.locator(".requests a", has_text="and 105 more").click()
    page.locator(".requests a", has_text="and 5 more").click()
    expect(page.locator(ROWS)).to_have_count(5)
    page.locator(".silent a", has_text="and 7 more").click()
    expect(page.locator(ROWS)).to_contain_text(["stalled for 60 s"] * 12)
    expect(page.locator(".requests tbody")).not_to_contain_text("smooth")


def test_the_focus_stays_while_the_figures_around_it_are_refreshed(page_of):
    page = page_of(*stalled(1, model="a"), *smooth(1, model="b"))
    (link := page.locator(".models a", has_text="b")).focus()
    for record in stalled(2, model="b"):
        page.admin.feed(record)
    expect(page.locator(".models tbody tr")).to_contain_text(["b33%", "a0%"])
    expect(link).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(ROWS)).to_have_count(3)
    expect(link).to_be_focused()


def test_on_a_phone_every_figure_is_in_reach(page_of):
    record = stalled(1, trace_id=TRACE, hold_ms={"max": 1})[0]
    page = page_of(record, *smooth(1, model="b"), viewport={"width": 360, "height": 700}, color_scheme="dark")
    outside = (
        "cells => cells.filter(c => (box = c.getBoundingClientRect(), !box.width || box.right > 360)).length"
    )
    for route, last in (("", ".models"), (f"streams/{record.id}", ".facts"), (f"traces/{TRACE}", ".run")):
        page.goto(f"{page.admin.url}/#/{route}")
        expect(page.locator(last)).to_be_visible()
        expect(page.locator("td[data-label=TTFT], td[data-label=Gap]").first).to_be_visible()
        assert page.locator("td.number").evaluate_all(outside) == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator(".bar")).to_have_css("background-color", "rgb(22, 27, 36)")
    page.get_by_role("button", name="light and dark").click()
    expect(page.locator(".bar")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_list_holds_only_what_its_figure_counts_and_says_what_memory_has_dropped(page_of, monkeypatch):
    monkeypatch.setitem(store.RING_BYTES, "failed", 20_000)
    refused = [request(status=429, stream=False, chunks=0) for _ in range(30)]
    page = page_of(*refused, hung(), hung(), *(hung(10, overdue=False) for _ in range(6)))
    page.locator(".harm", has_text="hanging now").click()
    expect(page.locator(ROWS)).to_have_count(2)
    page.locator(".finding", has_text="refused with 429").get_by_text("List them").click()
    expect(page.locator(".requests")).to_contain_text("Not listed: 21 requests, dropped from memory")
    expect(page.locator(".total")).to_have_text("30 requests in all. 9 are shown.")


def test_a_shared_address_shows_its_filters_and_back_from_a_request_keeps_the_place(page_of):
    page = page_of(*stalled(25), *smooth(5), route="?list=harm&cause=model")
    expect(page.locator(ROWS)).to_have_count(25)
    expect(page.locator(".filtered")).to_contain_text("cause: model")
    expect(page.locator(".filtered")).to_be_in_viewport()
    expect(page.locator(".requests .onward")).to_have_count(0)
    page.get_by_role("button", name="Go to the list").click()
    expect(page.locator(".requests")).to_be_focused()
    (row := page.locator(f"{ROWS} a.opens").nth(22)).click()
    expect(page.locator(".crumbs")).to_be_visible()
    page.go_back()
    expect(row).to_be_in_viewport()
    expect(row).to_be_focused()


def test_a_search_says_that_the_model_hides_a_match_and_offers_the_run_of_a_part_of_a_trace_id(page_of):
    wanted = stream(paced(5), model="a", trace_id=TRACE)
    page = page_of(wanted, *smooth(1, model="b"), route=f"?model=b&q={TRACE[4:14]}")
    expect(page.locator(".requests .empty")).to_contain_text("No request matches among those for b.")
    page.get_by_role("link", name="Clear filters").click()
    expect(page.locator(ROWS)).to_have_text([re.compile(wanted.id)])
    expect(page.get_by_role("link", name="as one run")).to_have_attribute("href", f"#/traces/{TRACE}")


def test_a_mistake_in_the_address_is_named_and_not_asked_for_again(page_of):
    page = page_of(*smooth(1), route="?result=foo")
    expect(page.get_by_role("alert")).to_contain_text('result "foo" must be one of')
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.admin.feed(smooth(1)[0])
    expect(page.locator(".goodput")).to_contain_text("2 of 2")
    assert [url for url in asked if "foo" in url] == []
    expect(page.locator("#pause")).to_have_text("Live")
    page.get_by_role("link", name="Clear the address").click()
    expect(page.locator(ROWS)).to_have_count(2)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_in_the_morning_the_page_leads_to_the_outage_of_the_night(page_of, tmp_path):
    page = page_of(*smooth(3), log=day_log(tmp_path / "log", model=ODD))
    expect(page.locator(".goodput.good")).to_contain_text("3 of 3")
    expect(page.locator(".earlier")).to_be_in_viewport()
    page.get_by_role("link", name="See the whole day").click()
    expect(page.locator(".periods .finding")).to_contain_text([re.compile("20 .100%. of the 20 .* 6 h ago")])
    expect(page.locator(".reach")).to_contain_text(re.compile("can see back 10 h.*has nothing older"))
    expect(page.locator(".goodput .marked").first).to_be_visible()
    page.locator(".day a").click()
    expect(page.locator(".total")).to_have_text("20 requests in all.")
    page.locator(f"{ROWS} a.opens").first.click()
    expect(page.locator(".story")).to_contain_text("503")
    assert page.locator("#odd").count() == 0


def test_the_first_screen_says_how_much_room_is_left(page_of):
    lines = moved(sorted(lines_of("light"), key=began)[:90], time.time() - 200)
    records = [msgspec.convert(each, Record, str_keys=True) for each in lines]
    page = page_of(*records, viewport={"width": 1280, "height": 720})
    expect(page.locator(".room-left")).to_have_text(re.compile(r"Room left: \d+%.* can take about \d"))
    expect(page.locator(".room-left")).to_be_in_viewport(ratio=1)
