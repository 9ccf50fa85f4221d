"""The text report: its first screen, the baseline, and what it leaves out."""

import random
import re

import pytest

from tests.support.engine_logs import path_of
from tests.tools.report.logs import answered, as_log, at, invoke, report, stalled, stream
from tokengap.tools.report import coverage


def words(text):
    return " ".join(text.split())


def test_the_first_screen_says_whether_why_what_to_do_and_how_much_room_is_left():
    first = invoke(b"", path_of("overload")).stdout.splitlines()[:20]
    labels = [line[:11].strip() for line in first[2:] if re.match(r"[A-Z][a-z ]{10}  \S", line)]
    assert labels == ["Served well", "Why not", "What to do", "List them", "Bad periods", "Room left"]
    peak = re.search(r"used \d+% of its capacity on average, and (\d+)% at its peak", words("\n".join(first)))
    assert int(peak[1]) > 100


def test_a_bad_period_in_a_good_log_is_on_the_first_screen():
    log = as_log(*(stalled(time=at(n)) if 500 <= n < 520 else stream(time=at(n)) for n in range(1000)))
    shown = words(invoke(log).stdout)
    assert "Served well Yes. Goodput is 98% of 1,000 requests" in shown
    assert "But From 10:08:20 to 10:08:40 UTC" in shown
    assert shown.count("From 10:08:20") == 1


def test_a_terminal_gets_the_answer_again_at_the_end():
    shown = invoke(as_log(stream()), env={"FORCE_COLOR": "1"}).stdout
    assert "Served well" in shown.partition("In short")[2]


def test_a_table_with_one_band_is_left_out():
    alike = as_log(*[stream(input_tokens=100)] * 9, stream())
    assert " against " not in invoke(alike).stdout
    shown = invoke(alike + as_log(stream(input_tokens=9000))).stdout
    assert re.findall(r"\w+ against \w+", shown) == ["TTFT against input"]


def compared(folder, before, after):
    (baseline := folder / "before").write_bytes(before)
    return words(invoke(after, "--baseline", baseline).stdout)


def test_one_models_regression_is_not_hidden_by_anothers_gain(tmp_path):
    def log(harmed):
        return as_log(
            *(each(model=m) for m in "ab" for each in [stream] * 3 + [(stream, stalled)[m == harmed]])
        )

    first_screen = compared(tmp_path, log("a"), log("b")).partition("By model")[0]
    worse = first_screen.index("Goodput of `b` went from 100% to 75% (-25.0 points, worse)")
    assert worse < first_screen.index("Goodput of `a` went from 75% to 100% (+25.0 points, better)")


@pytest.mark.parametrize(
    ("after", "row"),
    [
        ([stream(ttft_ms=997)], "TTFT p50 1 s 997 ms -0.3%, better"),
        ([stream(ttft_ms=1500)], "TTFT p50 1 s 1.5 s +50.0%, worse"),
        ([stream(ttft_ms=1000)], "TTFT p50 1 s 1 s same"),
        ([stalled()], "model stall time per stream 0 ms 900 ms new, worse"),
        ([stream(), answered(401)], "The denied share of `m` went from 0% to 50% (+50.0 points, worse)"),
    ],
)
def test_a_change_says_which_way_is_better(after, row, tmp_path):
    assert row in compared(tmp_path, as_log(stream(ttft_ms=1000)), as_log(*after))


def test_a_damaged_baseline_is_on_the_first_screen(tmp_path):
    shown = compared(tmp_path, as_log(stream()) + b'{"v": 1', as_log(stream()))
    assert re.search("In the baseline: .* skipped 1 line", shown.partition("Bad periods")[0])


def test_a_team_whose_key_expired_is_in_the_tables():
    teams = [stream(tags={"team": "a"}, model=model) for model in "mn" for _ in range(30)]
    log = as_log(*teams, *[answered(401, tags={"team": "b"})] * 6)
    first, second = report(log)["diagnosis"]["tags"]
    assert first == {"tag": "team", "value": "b", "callers": 0, "harmed": 0, "shut_out": 6, "denied": 6}
    assert second["value"] == "a"
    shown = words(invoke(log, "--by", "team").stdout)
    assert "judged denied m 100% 95% pass 30 6" in shown
    assert "commonest harm b 6 denied 6" in shown


def test_a_second_config_draws_a_warning(tmp_path):
    for name, budget in (("first", "1s"), ("second", "3s")):
        (tmp_path / name).write_text(f'ttft_p50_budget = "{budget}"\nttft_p99_budget = "9s"')
    done = invoke(as_log(stream()), "--config", tmp_path / "first", "--config", tmp_path / "second")
    assert f"Not read: {tmp_path / 'first'}" in done.stderr
    assert "budget 3 s 9 s" in words(done.stdout)
    assert invoke(as_log(stream()), "--config", tmp_path / "first").stderr == ""


def each_second(*ranges):
    return [stream(time=at(second)) for each in ranges for second in each]


DOWN = each_second(range(60), range(80, 140))


def test_a_time_without_records_is_named_in_logs_of_any_order():
    log = as_log(*random.Random(1).sample(DOWN, len(DOWN)))
    assert report(log)["no_records"] == [{"since": at(59), "until": at(80), "seconds": 20.62}]
    shown = words(invoke(log).stdout)
    assert "no records from 2026-12-25 10:00:59 to 10:01:20 UTC (20.6 s). The proxy was down" in shown
    assert "10:00:59 no records for 20.6 s" in shown


def test_it_is_cut_to_the_chosen_period():
    assert report(as_log(*DOWN), "--since", at(70))["no_records"][0]["seconds"] == 10
    assert "no_records" not in report(as_log(*DOWN), "--since", at(80))


def by_chance(rate, start, end):
    chance, second = random.Random(2), start
    while (second := second + chance.expovariate(rate)) < end:
        yield stream(time=at(second))


@pytest.mark.parametrize(
    ("records", "flags"),
    [
        ([*by_chance(0.05, 0, 9000)], []),
        ([*by_chance(2, 0, 100), *by_chance(0.01, 100, 9000)], []),
        ([*DOWN, stream(time=at(55), duration_ms=30_000)], []),
        ([*DOWN, *(stream(time=at(n), model="other") for n in range(60, 80))], ["--model", "m"]),
    ],
    ids=["little traffic", "a quiet night", "a request was running", "another model had records"],
)
def test_these_are_no_times_without_records(records, flags):
    assert "no_records" not in report(as_log(*records), *flags)


def test_the_longest_time_without_records_survives_the_limit_on_memory(monkeypatch):
    monkeypatch.setattr(coverage, "MAX_SPANS", 10)
    log = as_log(*each_second(range(0, 900, 10), range(2000, 2900, 10)))
    assert [each["since"] for each in report(log)["no_records"]] == [at(890)]
