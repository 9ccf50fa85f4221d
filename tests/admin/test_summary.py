import pytest

from tokengap.admin.history import History
from tokengap.admin.summary import against_budget
from tokengap.config.settings import Settings
from tokengap.export.totals import Totals
from tokengap.model.metrics import Tally

EDGES = (0.1, 0.15, 0.2)


@pytest.mark.parametrize(("over", "met"), [(1, True), (2, False)])
def test_a_budget_is_judged_exactly(over, met):
    figure = against_budget(EDGES, [100 - over, 0, over, 0], 99, 0.15)
    assert (figure["met"], figure["over"], figure["value_ms"] <= 150) == (met, over, met)


def test_no_samples_give_no_value():
    assert against_budget(EDGES, [0, 0, 0, 0], 50, 0.15) == {"budget_ms": 150, "samples": 0}


def test_a_value_beyond_the_last_edge_says_so():
    figure = against_budget(EDGES, [0, 0, 0, 3], 50, 0.15)
    assert (figure["value_ms"], figure["beyond_buckets"]) == (200, True)


def test_a_window_holds_only_what_happened_in_it():
    totals = Totals(Settings())
    history = History(totals, 0)
    stalls = {100: ("a", 1.0), 1300: ("a", 2.0), 1780: ("b", 4.0)}
    for now in range(5, 1801, 5):
        if now in stalls:
            model, seconds = stalls[now]
            tally = totals.tallies.setdefault((model, "chat"), Tally(totals.edges))
            tally.histogram("stall_seconds", "model").add(seconds)
        history.take(now)
    minute, quarter = history.window(1802, 60), history.window(1802, 900)
    assert (minute.whole.counts["stall_seconds"][0], list(minute.models)) == (4, ["b"])
    assert quarter.whole.counts["stall_seconds"][0] == 6
    assert sum(step.counts["stall_seconds"][0] for step in quarter.steps) == 6
    assert 900 <= 1802 - quarter.whole.began_at <= 915
    assert history.window(1802, 900, "a").whole.counts["stall_seconds"][0] == 2
