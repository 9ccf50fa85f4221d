from tokengap.admin.history import History
from tokengap.model.summary import Traffic


def test_a_window_holds_only_what_happened_in_it():
    history = History(0)
    for now, model, asked in ((100, "a", 1), (1300, "a", 2), (1780, "b", 4)):
        history.add(model, Traffic(asked=asked), now)

    def asked(now, seconds):
        return {name: traffic.asked for name, traffic in history.models(now, seconds).items()}

    assert (asked(1802, 60), asked(1802, 900)) == ({"b": 4}, {"a": 2, "b": 4})
    history.add("b", Traffic(asked=8), 1803)
    assert asked(1804, 60) == {"b": 12}
    spans = list(history.spans(1804, 900, None))
    assert (sum(span.traffic.asked for span in spans), len(spans) <= 62) == (14, True)
    assert 900 <= 1804 - spans[0].began_at <= 915
