import random
import tracemalloc

from tokengap.admin import day as days
from tokengap.admin.day import DAY_SECONDS, Day
from tokengap.judge.history import Names
from tokengap.model.judgement import Judgement
from tokengap.model.terms import Outcome, Result
from tokengap.model.traffic import Traffic

GOOD = Judgement(Result.GOOD, asked=True, outcome=Outcome.OK)


def new_day():
    return Day(Names(3, 2, 4), {"listed"}.__contains__)


def total(day, models, since, until):
    return Traffic.sum(day.steps(models, since, until))


def test_every_window_and_each_of_its_columns_hold_exactly_what_happened_in_them():
    day, times, chance = new_day(), [], random.Random(1)
    now = 0
    while now < 30 * 3600:
        day.advance(now := now + chance.randrange(1, 240))
        day.at("listed", now).count(GOOD)
        times.append(now)
        if len(times) % 40 == 0:
            window = chance.choice([5, 60, 899, 900, 901, 3600, 3601, 21600, DAY_SECONDS])
            columns = day.columns(now, window)
            assert len(columns) <= 62
            assert min(now, window) <= now - columns.start <= window + columns.step
            for start in columns:
                counted = total(day, ["listed"], start, start + columns.step).requests.get(GOOD, 0)
                assert counted == sum(start <= at < start + columns.step for at in times)
    assert min(day.starts("listed")) > now - DAY_SECONDS - 3600


def test_the_names_that_clients_make_up_all_day_are_limited_but_their_requests_still_count():
    day = new_day()
    for minute in range(600):
        day.advance(60 * minute)
        for model in (f"model-{minute}", "listed"):
            day.at(model, 60 * minute).count(GOOD, [f"user={minute}"])
    day.advance(13 * 3600)
    names = day.models_since(0)
    assert names == {"listed", "model-0", "model-1", "model-2", "other"}
    whole = total(day, names, 0, 13 * 3600)
    assert whole.requests == {GOOD: 1200}
    assert (len(whole.tagged), sum(whole.tagged.values())) == (5, 1200)


def test_the_oldest_steps_go_when_memory_is_full(monkeypatch):
    monkeypatch.setattr(days, "MAX_OLDER_BYTES", 1 << 20)
    day = Day(Names(100, 0, 100), lambda name: False)
    tracemalloc.start()
    try:
        for now in range(0, 8 * 3600, 600):
            day.advance(now)
            for model in range(20):
                step = day.at(f"m{model}", now)
                step.count(Judgement(Result.GOOD, outcome=Outcome.OK), [f"user={n}" for n in range(10)])
                step.histogram(("tbt_seconds", ""), (1, 2, 3, 4)).add_all([1, 2, 3, 4])
        day.advance(9 * 3600)
        used = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 0.5 < used / (1 << 20) < 1.2
    assert 4 * 3600 < day.first == day.full_until < 8 * 3600
    assert day.columns(9 * 3600, DAY_SECONDS).start > 4 * 3600 - 1800
