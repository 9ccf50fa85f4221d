from tokengap.admin.day import RECENT_SECONDS
from tokengap.admin.window import MAX_UNSERVED_MODELS, Window
from tokengap.config.load import load
from tokengap.export.totals import Totals
from tokengap.model.judgement import Judgement
from tokengap.model.metrics import Target
from tokengap.model.terms import Api

ANY = Judgement(asked=True)


def window():
    return Window(Totals(load({"upstream": ":80", "model": "listed"}, {})), 0)


def count(past, model, now, requests=1, succeeded=True):
    for _ in range(requests):
        request = past.judged(ANY, Target(model, Api.CHAT, succeeded), None, None, now)
        past.at(request.model, now).count(ANY)
    return request.model


def asked(past, now, seconds):
    models = past.models(past.steps(now, seconds), [], now)
    return {name: each.traffic.requests[ANY] for name, each in models.items()}


def test_a_window_holds_only_what_happened_in_it():
    past = window()
    for now, model, requests in ((100, "a", 1), (1300, "a", 2), (1780, "b", 4)):
        count(past, model, now, requests)
    assert asked(past, 1802, 60) == {"b": 4}
    assert asked(past, 1802, 900) == {"a": 2, "b": 4}
    count(past, "b", 1803, 8)
    assert asked(past, 1804, 60) == {"b": 12}
    steps = past.steps(1804, 900)
    totals = [past.total("ab", start, start + steps.step, 1804) for start in steps]
    assert sum(each.requests.get(ANY, 0) for each in totals) == 14
    assert len(steps) <= 62
    assert 900 <= 1804 - steps.start <= 915


def test_a_flood_of_names_crowds_out_no_real_model_and_its_room_comes_back():
    past = window()
    names = [count(past, f"typo-{number}", 1, succeeded=False) for number in range(1000)]
    assert len(set(names)) == MAX_UNSERVED_MODELS + 1
    assert count(past, "served", 2) == "served"
    assert count(past, "served", 3, succeeded=False) == "served"
    assert count(past, "listed", 3, succeeded=False) == "listed"
    assert count(past, "new", 3, succeeded=False) == "other"
    count(past, "served", later := RECENT_SECONDS + 30)
    assert count(past, "new", later, succeeded=False) == "new"
    assert asked(past, later, RECENT_SECONDS) == {"new": 1, "served": 1}
