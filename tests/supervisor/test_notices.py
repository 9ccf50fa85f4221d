"""When a notice is sent, and what it says. Times are passed in."""

import itertools
import random
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.support.days import failed
from tests.support.timed import paced, request, stream
from tokengap.admin.store import kept_of
from tokengap.admin.window import Window
from tokengap.config.load import load
from tokengap.export.totals import Totals
from tokengap.ipc.messages import Progress
from tokengap.judge.counting import add_samples
from tokengap.judge.running import judge_running
from tokengap.model.metrics import Target
from tokengap.model.summary import Instance, Path
from tokengap.model.terms import Api
from tokengap.model.traffic import Traffic
from tokengap.supervisor.notifier import Notifier

START = 1000.0
GOOD, FAILED = stream(paced(30)), failed()
SLOW = stream(paced(30, first=5000))
CRAWLING = stream(paced(2000, gap=140))
DENIED = request(status=401, stream=False, chunks=0)
PROBLEM, WELL = "has seen a problem", "served well again"


class Night:
    """A proxy's window and its notifier. `sent` has the second and the text of each notice."""

    def __init__(self, **settings):
        self.settings = load({"upstream": ":80", "notify_url": "http://127.0.0.1/", **settings}, {})
        self.window, self.now = Window(Totals(self.settings), START), START
        self.sent, self.waiting_since, self.paths = [], [], []
        self._notifier = Notifier(self.window, self._status, START)

    def _status(self):
        fields = {"version": "0", "upstream": "", "uptime_seconds": 0, "stall_threshold_ms": 150, "log": None}
        own = {"target": Target("m", Api.CHAT, True), "stream": True, "waiting": True, "seen_at": self.now}
        running = [
            Progress(id=str(n), received_at=at, quiet_since=at, **own)
            for n, at in enumerate(self.waiting_since)
        ]
        return SimpleNamespace(
            instance=Instance(host="box", stopping=True, workers=[], **fields),
            running=[judge_running(each, self.settings.budgets, self.now, None) for each in running],
            paths=self.paths,
            engines=lambda window: [],
        )

    def add(self, *records):
        for record in records:
            kept, samples = kept_of(record, self.settings.budgets), Traffic()
            self.window.totals.label(kept.target)
            self.window.count(kept.judged, self.now, self.now)
            self.window.remember(kept.judged, self.now, self.settings.budgets)
            add_samples(samples, record, self.settings.edges)
            self.window.add_samples(kept.target, samples, self.now)
        return self

    def run(self, seconds, *records, every=1):
        """The records take turns, one in so many seconds."""
        turns = itertools.cycle(records)
        for second in range(seconds):
            self.now += 1
            if records and second % every == 0:
                self.add(next(turns))
            if self.now % 5 == 0:
                self.sent += [(self.now - START, text) for text in self._notifier.notices(self.now)]
        return self

    @property
    def kinds(self):
        return [PROBLEM if PROBLEM in text else WELL if WELL in text else text for _, text in self.sent]


def of(model, record):
    return replace(record, model=model)


def test_an_outage_gets_one_notice_on_time_and_one_when_it_is_over():
    night = Night().run(400, GOOD).run(115, FAILED)
    assert night.sent == []
    night.run(900, FAILED)
    ((at, text),) = night.sent
    assert 520 <= at <= 535
    assert text.startswith("tokengap on `box` has seen a problem for 2 min.\n")
    assert "requests for `m` got an error from upstream" in text
    night.run(110, GOOD)
    assert night.kinds == [PROBLEM]
    night.run(600, GOOD)
    assert night.kinds == [PROBLEM, WELL]
    assert night.sent[1][1].endswith(
        "requests for `m` are served well again. The problem lasted about 17 min."
    )
    assert night.run(140, FAILED).kinds == [PROBLEM, WELL, PROBLEM]


@pytest.mark.parametrize("every", [1, 10, 40])
def test_a_short_outage_is_not_told_though_the_page_stays_red_for_minutes(every):
    assert Night().run(60, GOOD).run(60, FAILED).run(600, GOOD, every=every).sent == []


def test_a_failure_and_its_end_within_one_step_are_not_told_when_the_traffic_then_stops():
    night = Night().run(61, GOOD).add(*[FAILED] * 6, *[GOOD] * 30).run(600)
    assert night.add(FAILED).run(600).sent == []
    assert night.run(140, FAILED).add(*[GOOD] * 30).run(140).kinds == [PROBLEM, WELL]


def test_an_outage_that_began_without_a_url_is_told_once_there_is_one():
    night = Night()
    night.window.totals.settings = load({"upstream": ":80"}, {})
    night.run(300, FAILED).window.totals.settings = night.settings
    assert night.run(140, FAILED).kinds == [PROBLEM]


def test_flapping_gets_no_notice_and_does_not_end_an_incident():
    night = Night()
    for _ in range(6):
        night.run(50, FAILED).run(60, GOOD)
    assert night.sent == []
    night.run(140, FAILED)
    for _ in range(6):
        night.run(60, GOOD).run(50, FAILED)
    assert night.kinds == [PROBLEM]


def test_silence_is_neither_a_problem_nor_its_end():
    night = Night().run(60, GOOD).run(900)
    assert night.sent == []
    night.run(20, FAILED).run(4000).run(200, FAILED)
    assert night.kinds == [PROBLEM]
    assert night.run(600).run(130, GOOD, every=30).kinds == [PROBLEM, WELL]


def test_a_lone_slow_request_is_not_told():
    assert Night().add(SLOW).run(600).sent == []
    night = Night()
    for _ in range(10):
        night.add(CRAWLING).run(100, *[GOOD] * 7, every=5)
    assert night.sent == []


def test_harm_within_the_objective_is_not_told_but_a_little_more_is():
    chance = random.Random(1)
    within, beyond = (
        [FAILED if chance.random() < share else GOOD for _ in range(1500)] for share in (0.02, 0.25)
    )
    assert Night().run(1500, *within).sent == []
    assert Night().run(1500, *beyond).kinds == [PROBLEM]


@pytest.mark.parametrize(
    "record",
    [
        FAILED,
        DENIED,
        request(api="other", path="/v1/embeddings", status=500, outcome="upstream_error", stream=False),
    ],
)
def test_a_quiet_server_that_answers_nobody_is_told_at_the_fifth_request(record):
    night = Night().add(GOOD).run(70).run(2400, record, every=600)
    assert night.sent == []
    assert night.run(140, record, every=600).kinds == [PROBLEM]


def test_requests_that_hang_are_told_though_none_has_ended():
    night = Night().run(60, GOOD)
    night.waiting_since = [night.now] * 4
    assert night.run(300).sent == []
    night.waiting_since.append(night.now)
    assert night.run(135).kinds == [PROBLEM]


def test_a_busy_model_neither_hides_a_small_one_nor_ends_its_incident():
    night = Night().run(300, *[GOOD] * 19, of("small", FAILED)).run(600, GOOD)
    assert night.kinds == [PROBLEM]
    assert "`small`" in night.sent[0][1]
    assert night.run(140, FAILED).kinds == [PROBLEM, PROBLEM]


def test_a_model_that_has_failed_for_long_neither_hides_another_outage_nor_makes_one_of_a_lone_failure():
    gone = of("gone", FAILED)
    night = Night().run(900, gone).add(FAILED).run(300, gone)
    assert night.kinds == [PROBLEM]
    assert night.run(140, gone, FAILED).kinds == [PROBLEM, PROBLEM]
    assert night.run(300, gone, GOOD).kinds == [PROBLEM, PROBLEM, WELL]


def test_models_that_fail_together_share_a_notice():
    others = [of(name, FAILED) for name in "ab"]
    night = (
        Night().run(60, FAILED).run(600, FAILED, *others).run(200, GOOD, *(of(name, GOOD) for name in "ab"))
    )
    assert night.kinds == [PROBLEM, WELL]


def test_a_server_that_is_always_slow_still_gets_a_notice_of_a_later_outage():
    night = Night().run(1200, SLOW, every=5)
    assert night.kinds == [PROBLEM]
    night.run(200, FAILED, every=5).run(200, SLOW, every=5)
    assert night.kinds[:2] == [PROBLEM, PROBLEM]
    assert "got an error from upstream" in night.sent[1][1]
    assert "get answers again, but still miss their budgets" in night.sent[2][1]
    assert len(night.sent) == 3


def test_an_incident_that_gets_worse_is_still_one():
    assert Night().run(200, SLOW).run(1500, FAILED).run(200, GOOD).kinds == [PROBLEM, WELL]


def test_a_canary_that_finds_a_buffer_is_told():
    night = Night()
    night.paths = [Path(url="https://llm.test", up=True, buffered=True, unix_time=0, text="held whole")]
    assert night.run(200, GOOD).kinds == [PROBLEM]
    night.paths = []
    assert night.run(140, GOOD).kinds == [PROBLEM, WELL]


def test_what_was_read_from_the_log_is_not_told():
    night = Night()
    began = night.window.started_unix
    night.window.add_earlier(
        [kept_of(failed(began=began - 1 - n), night.settings.budgets) for n in range(200)]
    )
    assert night.run(200).add(FAILED).run(400).sent == []


def test_a_name_cannot_mention_anyone_link_or_start_a_line():
    name = "`<!channel> @here <https://evil.test|x>\n& @everyone"
    night = Night().run(140, of(name, FAILED)).run(140, of(name, GOOD))
    assert night.kinds == [PROBLEM, WELL]
    inert = "&lt;!channel&gt; @\u200bhere &lt;https:\u200b//evil.test|x&gt; &amp; @\u200beveryone"
    for _, text in night.sent:
        assert f"`\u02cb{inert}`" in text
