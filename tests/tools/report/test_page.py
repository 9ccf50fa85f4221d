"""The HTML report of a log that has all that the demo's has, and more: on a screen, a phone and paper."""

import re
from datetime import datetime
from itertools import accumulate

import pytest
from playwright.sync_api import expect

from tests.support.engine_logs import lines_of, moved
from tests.tools.report.logs import REQUEST, answered, as_log, at, stalled, stream
from tests.tools.report.paper import assert_prints_whole

pytestmark = pytest.mark.slow

START = datetime.fromisoformat(REQUEST["time"]).timestamp()
LLAMA = "meta-llama/Meta-Llama-3.1-70B-Instruct"
MODELS = [LLAMA, f"{LLAMA}-FP8", *(f"small-{n}" for n in range(6))]
CHAT = {"team": "chat", "replica": "gpu-1"}


def with_timeline(record, gaps_ms):
    sent = list(accumulate(gaps_ms, initial=record["ttft_ms"]))
    times = dict.fromkeys(("produced_ms", "arrived_ms", "sent_ms"), sent)
    return record | {"timeline": {"chunk": list(range(1, len(sent) + 1)), **times}}


def request(record, number, second, **fields):
    ids = {"id": f"{number:016x}", "upstream_id": f"chatcmpl-{number:032x}"}
    return record | ids | {"time": at(second), "model": LLAMA, "tags": CHAT} | fields


def everything():
    behind = with_timeline(stalled(1500, blocked_by=f"{9999:016x}"), [1500] + [20] * 138)
    late = with_timeline(stream(ttft_ms=3500, ttft_parts_ms={"queue": 3000, "server": 500}), [20] * 9)
    slow = with_timeline(stream([130] * 40), [130] * 40)
    seconds = [*range(100), *range(125, 200)]  # the proxy was down in between
    return as_log(
        *moved(lines_of("light")[:120], START),
        *(request(stream(), 1000 + n, n, model=MODELS[n % 8], tags={"team": f"t{n % 9}"}) for n in seconds),
        request(stream(input_tokens=90_000), 9999, 20),
        *(request(behind, 2000 + n, 20 + n % 4) for n in range(16)),
        *(request(late, 3000 + n, 60 + n, model=MODELS[1]) for n in range(12)),
        *(request(slow, 4000 + n, 150 + n) for n in range(8)),
        *(request(answered(401), 5000 + n, 20 + n % 4, tags={"team": "expired"}) for n in range(7)),
    )


@pytest.fixture(scope="module")
def page(page_of, tmp_path_factory):
    before = [stream(time=at(n), model=model) for n in range(20) for model in MODELS[:2]]
    (baseline := tmp_path_factory.mktemp("logs") / "before").write_bytes(as_log(*before) + b'{"v": 1, "id')
    return page_of(everything(), "--by", "team", "--baseline", baseline)


def bottom(locator):
    box = locator.bounding_box()
    return box["y"] + box["height"]


def test_the_first_screen_says_whether_why_what_to_do_and_how_much_room_is_left(page):
    answer = page.locator(".answer")
    expect(answer.locator(".goodput.bad")).to_contain_text("of 332 requests")
    expect(answer.locator(".finding strong")).to_contain_text("stalled by the model")
    expect(answer.locator(".advised")).to_contain_text("chunked prefill")
    expect(answer.locator(".room-left")).to_contain_text(re.compile(r"used \d+% of its capacity"))
    assert bottom(answer) < 600


def test_it_prints_whole_on_a4(page, tmp_path):
    expect(page.locator(".plot:visible")).to_have_count(3)
    on_screen = page.locator(".canvas svg").first.get_attribute("width")
    printed = assert_prints_whole(page, tmp_path)
    assert [model for model in MODELS if model.replace("-", "") not in printed] == []
    expect(page.locator("details:not([open])")).to_have_count(0)
    expect(page.locator(".canvas svg").first).to_have_attribute("width", on_screen)


def test_no_name_is_cut(page):
    names = page.locator("td.name > *")
    assert f"{LLAMA}-FP8" in names.all_inner_texts()
    assert names.evaluate_all("all => all.filter(e => e.scrollWidth > e.clientWidth).length") == 0


def cells(page, table, name):
    row = page.locator(f"{table} tr", has=page.locator("td.name", has_text=re.compile(f"{name}$")))
    return dict(row.locator("td").evaluate_all("all => all.map(e => [e.dataset.label, e.innerText])"))


def test_denied_requests_are_in_every_table(page):
    tag = cells(page, ".tags", "team=expired")
    assert (tag["Served well"], tag["Judged"], tag["Denied"]) == ("denied", "0", "7")
    assert cells(page, ".split", "expired")["Denied"] == "7"
    assert cells(page, ".models", "Instruct")["Denied"] == "7"
    expect(page.locator(".goodput .harms")).to_contain_text("denied, not judged7")


def test_the_tables_have_the_commonest_harm_and_the_servers_id(page):
    assert cells(page, ".split", "chat")["Commonest harm"] == "stalled, model, prefill"
    expect(page.locator(".requests .server-id").first).to_have_text(re.compile("chatcmpl-0+7d"))


def test_a_time_without_records_and_a_damaged_baseline_draw_warnings(page):
    expect(page.locator(".warnings")).to_contain_text("no records from 2026-12-25 10:01:39 to 10:02:05 UTC")
    expect(page.locator(".warnings")).to_contain_text(re.compile("In the baseline: .*skipped 1 line"))
    expect(page.locator(".over-time").first.locator(".no-records")).to_have_count(1)


def test_a_phone_shows_all_of_each_comparison(page):
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator(".comparison h2")).to_have_text([*MODELS[:2], "All models together"])
    expect(page.locator(".comparison tbody tr").first).to_contain_text(re.compile("goodput.*points, worse"))
    assert page.locator(".comparison .scroll").evaluate_all("all => all.every(e => e.scrollWidth <= 336)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 1280, "height": 720})


def test_a_time_label_begins_at_its_time_and_a_healthy_week_speaks_of_no_harm(page_of):
    page = page_of(as_log(*(stream(time=at(n * 600)) for n in range(7 * 144))))
    plot = page.locator(".over-time").first
    labels = plot.locator(".axis span").all()
    assert [label.inner_text() for label in labels] == ["12-27", "12-29", "12-31"]
    for label in labels:
        column = plot.locator(f'.bars [title^="2026-{label.inner_text()} 00:00:00"]')
        assert label.bounding_box()["x"] == pytest.approx(column.bounding_box()["x"], abs=2)
    headings = " ".join(page.locator("h1, h2").all_inner_texts())
    assert not re.search("hit|worst|[Bb]ad", headings)


def test_a_finished_report_waits_for_nothing(page_of):
    page = page_of(as_log(answered(400)))
    expect(page.locator(".goodput")).to_contain_text("No request was judged")
    assert " yet" not in page.locator("main").inner_text()
