"""--html: the file, and what a browser makes of it."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.engine_logs import lines_of, path_of
from tests.tools.report.logs import REQUEST, SAMPLE, answered, as_log, at, invoke, stalled, stream

ODD = "</script><img src=x onerror=alert(1)><!-- $text"
INCIDENT = as_log(
    *(stream(id=f"g{n}", time=at(n * 10), tags={"team": "chat"}) for n in range(360)),
    stream(id="big", time=at(600), input_tokens=90_000, upstream_id="chatcmpl-big"),
    *(stalled(blocked_by="big", id=f"s{n}", time=at(600 + n * 10), tags={"team": ODD}) for n in range(60)),
    *(answered(429, id=ODD, model=ODD, upstream_id=ODD, time=at(3000 + n)) for n in range(9)),
)


def test_the_file_needs_nothing_else_and_reads_without_scripts(tmp_path):
    result = invoke(INCIDENT, "--html", tmp_path / "report.html", "--check")
    written = (tmp_path / "report.html").read_text()
    assert (result.exit_code, "From 10:10" in result.stdout) == (1, True)
    assert {url.partition(":")[0] for url in re.findall(r'(?:src|href)="([^"]*)', written)} == {"data"}
    assert "requests for `m` were stalled by the model" in written.partition("<pre>")[2]
    assert "<img" not in written
    data = json.loads(re.search(r'id="data">(.*?)</script>', written)[1])
    assert [each["id"] for each in data["pictured"]] == ["s9", ODD]


def test_a_log_is_never_written_over(tmp_path):
    (log := tmp_path / "first.jsonl").write_bytes(INCIDENT)
    result = invoke(INCIDENT, "--html", log)
    assert (result.exit_code, log.read_bytes()) == (2, INCIDENT)
    assert "exists and is not an HTML file" in result.stderr


@pytest.mark.slow
def test_the_page_tells_the_incident(page_of):
    page = page_of(INCIDENT, "--by", "team")
    expect(page.locator(".goodput .value")).to_contain_text("84%")
    expect(page.locator(".bad-periods li").first).to_contain_text("were stalled by the model, behind another")
    expect(page.locator(".bad-periods tbody tr")).to_contain_text(["chatcmpl-big"])
    expect(page.locator(".over-time:visible")).to_have_count(7)
    expect(page.locator(".over-time").first.locator(".marked")).to_have_count(11)
    expect(page.locator("article .story")).to_have_count(2)
    expect(page.locator(".split td.name").first).to_have_text(ODD)
    expect(page.locator("img")).to_have_count(0)

    page.get_by_label("Model").select_option(index=2)
    expect(page.locator(".over-time").first.locator(".marked")).to_have_count(1)
    page.locator(".requests a").first.click()
    expect(page.locator("article:target")).to_contain_text("s9")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.slow
def test_any_log_makes_a_page(page_of):
    old = page_of(SAMPLE.read_bytes(), "--baseline", SAMPLE, "--list", "--max-gap-budget", "100ms")
    expect(old.locator(".comparison").first).to_contain_text("TTFT p99")
    expect(old.locator(".requests tbody tr")).to_have_count(25)
    expect(page_of(as_log(stream())).locator(".findings")).to_contain_text("1 of 1 request was served well")
    idle = page_of(as_log(REQUEST | {"api": "other"}))
    expect(idle.locator("footer")).to_contain_text("1 request not for generation")


def test_the_page_plots_an_engine_and_says_how_it_compares(page_of):
    name = "<b>a</b>"
    lines = [each | {"tags": {"replica": name}} for each in lines_of("deploy")]
    page = page_of(as_log(*lines), "--baseline", path_of("light"))
    expect(page.locator(".verdicts")).to_contain_text("slower for the same work")
    expect(page.locator(".room h3").first).to_have_text(f"llama-70b-sim on {name}")
    expect(page.locator(".room .curve .today")).to_have_text(["average 2.4"] * 2)
    expect(page.locator(".room .curve .capacity")).to_have_count(2)
    assert "NaN" not in page.locator(".room").inner_html()
