"""`report --suggest-budgets`, and the finding that leads to it."""

import tomllib
from random import Random

import pytest

from tests.tools.report.logs import answered, as_log, at, invoke, report, stalled, stream
from tokengap.config.values import duration
from tokengap.tools.report import usual

TOKENS = (20,) * 29


def thinker(number=60, start=0):
    random = Random(number)
    return [stream(TOKENS, random.uniform(5000, 20_000), time=at(start + 10 * n)) for n in range(number)]


def steady(number, start=0, apart=10, gaps=TOKENS, **fields):
    return [stream(gaps, time=at(start + apart * n), **fields) for n in range(number)]


def suggested(*records, flags=()):
    done = invoke(as_log(*records), "--suggest-budgets", *flags)
    assert done.exit_code == 0, done.output
    sections = tomllib.loads(done.stdout).get("models", {})
    seconds = {name: {key: duration(value) for key, value in own.items()} for name, own in sections.items()}
    return seconds, done.stdout


def evidence(text):
    return " ".join(line[2:] for line in text.splitlines() if line.startswith("#"))


def test_a_reasoning_model_goes_from_red_to_budgets_that_still_catch_an_outage(tmp_path):
    first = report(as_log(*thinker()))["diagnosis"]["findings"][0]
    assert first["text"].startswith("`m` has never met the default budget of 2 s for the first token")
    assert "--suggest-budgets" in first["advice"].partition("Otherwise")[0]

    budgets, text = suggested(*thinker())
    assert 20 < budgets["m"]["ttft_p99_budget"] <= 50
    assert "would have been 100% over the whole log" in evidence(text)
    assert "by today's budgets it is 0%" in evidence(text)
    assert "There are too few streams" in evidence(text)

    (config := tmp_path / "budgets.toml").write_text(text)
    assert invoke(as_log(*thinker(200)), "--check", "--config", config).exit_code == 0
    queued = report(as_log(*steady(20, ttft_ms=90_000)), "--config", config)["diagnosis"]["findings"][0]
    assert queued["text"].startswith("20 of 20 requests for `m` waited too long")
    assert queued["text"].endswith(" The budget for the first token is 40 s (`--ttft-p99-budget`).")


@pytest.mark.parametrize(
    ("log", "flags"),
    [
        (steady(10) + thinker(start=100), []),
        (steady(10) + thinker(start=100), ["--since", at(100)]),
        (thinker(), ["--ttft-p99-budget=2s", "--ttft-p50-budget=1s"]),
        ([stalled(blocked_by="b", time=at(n)) for n in range(20)], []),
    ],
    ids=["it met it before", "also outside the chosen time", "someone set it", "a prefill is a fault"],
)
def test_no_doubt_is_cast_on_a_budget_that_fits(log, flags):
    done = report(as_log(*log), *flags)
    assert done["result"] == "fail"
    assert not [each for each in done["diagnosis"]["findings"] + done["periods"] if "never" in each["text"]]


BUFFERED = {"verdict": "upstream_buffer", "buffer_reason": "whole", "ttft_ms": 30_000}
DEPARTURES = {
    "an overload with most of the requests": steady(600, 3000, 1, (150,) * 29, ttft_ms=9000),
    "a tenth that stall, all the time": [stalled(3000, time=at(100 * n + 5)) for n in range(30)],
    "a few late first tokens": steady(6, 5, 500, ttft_ms=30_000),
    "a buffer that holds most": steady(900, 1, 3, **BUFFERED),
    "failures": [stream((900,) * 29, 50_000, outcome="upstream_cut", time=at(7 * n)) for n in range(400)],
}


@pytest.mark.parametrize("departure", DEPARTURES.values(), ids=DEPARTURES)
def test_what_departs_from_the_norm_loosens_no_budget(departure):
    budgets, text = suggested(*steady(300), *departure)
    assert budgets == suggested(*steady(300))[0]
    assert "100% over the whole log" not in evidence(text)


def test_long_prompts_that_come_all_day_are_usual():
    budgets, _ = suggested(*steady(900, apart=4), *steady(120, 1, 30, ttft_ms=4000))
    assert budgets["m"]["ttft_p99_budget"] == 6


def test_late_first_tokens_are_usual_if_the_record_explains_them_and_else_the_user_is_asked():
    def with_late(**fields):
        return suggested(*steady(900, apart=4), *steady(20, 1, 170, ttft_ms=40_000, **fields))

    assert with_late(reasoning_tokens=2000)[0]["m"]["ttft_p99_budget"] == 60
    assert 'use "60s" if the slower streams were healthy too' in with_late()[1]


def test_a_few_streams_of_a_model_that_sometimes_thinks():
    budgets, _ = suggested(*steady(17), *steady(3, 5, 70, ttft_ms=30_000))
    assert budgets["m"]["ttft_p99_budget"] == 60


def test_a_section_keeps_what_a_glob_had_set(tmp_path):
    (config := tmp_path / "now.toml").write_text(
        '[models."m*"]\ngood_objective = 0.5\nstall_threshold = "1s"'
    )
    own = tomllib.loads(invoke(as_log(*thinker()), "--suggest-budgets", "--config", config).stdout)["models"][
        "m"
    ]
    assert (own["good_objective"], own["stall_threshold"]) == (0.5, "1s")


def test_a_slow_models_usual_gaps_are_no_stalls():
    budgets, _ = suggested(*steady(30, gaps=(400,) * 29))
    assert budgets["m"]["stall_threshold"] == budgets["m"]["tpot_budget"] == 0.8


@pytest.mark.parametrize("name", ["llama-3.1:8b", 'a"b\\c', "x\n[models.y]\x1b\x7f", "gpt[1m]*", "模型"])
def test_any_name_gets_its_own_section_and_no_other_models(tmp_path, name):
    log = [each | {"model": name} for each in thinker()]
    budgets, text = suggested(*log)
    assert len(budgets) == 1
    assert text.replace("\n", "").isprintable()
    (config := tmp_path / "budgets.toml").write_text(text, "utf-8")
    assert report(as_log(*log), "--config", config)["result"] == "pass"
    assert report(as_log(*(each | {"model": "gpt1"} for each in log)), "--config", config)["result"] == "fail"


def test_a_model_without_streams_gets_a_comment_and_a_bad_line_goes_to_standard_error():
    done = invoke(as_log(answered(200), answered(500)) + b"{oops\n", "--suggest-budgets")
    assert tomllib.loads(done.stdout) == {}
    assert 'Nothing is suggested for "m"' in done.stdout
    assert "skipped 1 line" in done.stderr


def test_a_long_log_is_sampled_and_a_quiet_model_is_kept_whole(monkeypatch):
    monkeypatch.setattr(usual, "MAX_RECORDS", 200)
    _, text = suggested(*steady(20, model="quiet"), *steady(600))
    assert "in a random 25% of the log" in evidence(text)
    assert "From 20 usual streams in 3 min. " in evidence(text)


def test_it_prints_nothing_else():
    done = invoke(as_log(stream()), "--suggest-budgets", "--json")
    assert (done.exit_code, "only TOML" in done.stderr) == (2, True)
