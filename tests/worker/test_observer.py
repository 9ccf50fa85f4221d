"""Visits take turns with the sockets, and anything can happen to a request between them."""

import asyncio
import os
import time
from time import monotonic
from types import SimpleNamespace

import pytest

from tests.support.events import DONE, WORD
from tests.support.sockets import STREAM_HEAD, UPGRADE, UPGRADED, post
from tokengap.config.settings import Settings
from tokengap.http import heads
from tokengap.ipc import request_counts
from tokengap.ipc.messages import Query
from tokengap.model.terms import Outcome
from tokengap.model.traffic import Traffic
from tokengap.timing.meter import Meter
from tokengap.worker.observer import BUSY_REQUESTS, PILED_UP_RECORDS, Observer

MANY = 200  # events, which take several visits


def observe(reports, can_send=True, **settings):
    fd = request_counts.create(1)
    counts = request_counts.RequestCounts(fd)
    os.close(fd)
    return Observer(Settings(upstream=None, **settings), counts, 0, lambda: can_send, reports.append)


def begin(observer):
    observation = observer.begin(heads.parse_request(heads.HeadBuffer().feed(post())[0]), monotonic())
    observation.respond(heads.parse_response(STREAM_HEAD), has_body=True)
    return observation


def see(observation, *events):
    now = monotonic()
    observation.see([(event, (now, now, None)) for event in events])


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def reports_of_one_stream(turns_before_end=0, turns_before_stop=0):
    reports = []
    observer = observe(reports)
    observation = begin(observer)
    see(observation, *[WORD] * MANY)
    observer.visit_soon(observation, at_once=True)
    await turns(turns_before_end)
    see(observation, WORD, WORD, DONE)
    observation.end(Outcome.OK, monotonic(), None)
    observer.visit_soon(observation, at_once=True)
    await turns(turns_before_stop)
    await observer.finish()
    return reports


def records(reports):
    return [finished.record for report in reports for finished in report.finished]


@pytest.mark.parametrize("turns_before_end", range(5))
def test_wherever_the_end_and_the_stop_fall_there_is_one_whole_record(turns_before_end):
    for turns_before_stop in range(5):
        reports = asyncio.run(reports_of_one_stream(turns_before_end, turns_before_stop))
        assert [(record.outcome, record.chunks) for record in records(reports)] == [("ok", MANY + 2)]
        total = Traffic.sum(traffic for report in reports for traffic in report.traffic.values())
        assert total.figure("tbt").samples == MANY + 1


@pytest.mark.parametrize("turns_after_end", range(5))
def test_a_request_that_just_ended_is_either_running_or_reported(turns_after_end):
    async def times_found():
        reports = []
        observer = observe(reports)
        observation = begin(observer)
        see(observation, WORD, DONE)
        observation.end(Outcome.OK, monotonic(), None)
        observer.visit_soon(observation, at_once=True)
        await turns(turns_after_end)
        running = observer.answer(Query(id=observation.id))
        return len(running) + len(records(reports))

    assert asyncio.run(times_found()) == 1


@pytest.mark.parametrize("step", ["step", "settle", "finish", "fill"])
def test_a_step_that_raises_leaves_a_record_or_counts_its_loss(monkeypatch, caplog, step):
    def fail(*_, **__):
        raise RuntimeError("a secret of the stream")

    monkeypatch.setattr(Meter, step, fail)
    reports = asyncio.run(reports_of_one_stream(turns_before_end=5))
    assert len(records(reports)) + sum(report.dropped_records for report in reports) == 1
    assert "measuring failed with RuntimeError" in caplog.text
    assert "secret" not in caplog.text


def test_a_stream_may_go_to_the_core_once_its_first_chunk_is_found():
    async def flowing_after(*events):
        observer = observe([])
        observation = begin(observer)
        see(observation, *events)
        observer.visit_soon(observation, at_once=True)
        await turns(1)
        return observation.may_go_to_core

    assert not asyncio.run(flowing_after(b": ping\n\n"))
    assert asyncio.run(flowing_after(WORD))


def test_a_long_round_of_visits_does_not_delay_a_first_chunk(monkeypatch):
    async def run():
        observer, visited = observe([]), []
        *running, new = [begin(observer) for _ in range(100)]
        monkeypatch.setattr(observer, "_visit", lambda observation, now: visited.append(observation))
        for observation in running:
            observation.stop_waiting()
            observer.visit_soon(observation)
        see(new, WORD)
        await observer.finish()
        return visited.index(new)

    assert asyncio.run(run()) <= 1


@pytest.mark.parametrize("behind", [False, True])
def test_a_worker_that_is_behind_gives_a_stream_to_the_core_before_its_first_visit(behind):
    async def run():
        observer = observe([])
        observation, observer.behind = begin(observer), behind
        see(observation, WORD)
        see(observation, WORD)
        return observation.may_go_to_core

    assert asyncio.run(run()) == behind


def test_records_keep_up_even_if_they_cost_more_than_relaying(monkeypatch):
    clock = SimpleNamespace(now=time.monotonic())
    fill = Meter.fill

    def costly_fill(meter, record):
        clock.now += 0.0003
        fill(meter, record)

    monkeypatch.setattr("tokengap.worker.observer.monotonic", lambda: clock.now)
    monkeypatch.setattr(Meter, "fill", costly_fill)

    async def unrecorded():
        observer, ended = observe([]), []
        for _ in range(60):
            for observation in [begin(observer) for _ in range(30)]:
                observation.end(Outcome.OK, monotonic(), None)
                observer.visit_soon(observation, at_once=True)
                ended.append(observation)
                clock.now += 0.0001
            await turns(1)
        return sum(not observation.recorded for observation in ended)

    assert asyncio.run(unrecorded()) < 3 * PILED_UP_RECORDS


@pytest.mark.parametrize(("section", "verdict"), [("m", "smooth"), ("another", "model")])
def test_a_models_own_threshold_holds_when_only_the_answer_names_it(section, verdict):
    async def run():
        observer = observe(reports := [], models={section: {"stall_threshold": 2.0}})
        observation, now = begin(observer), monotonic()
        times = [now + 0.02 * n + 0.6 * (n > 9) for n in range(20)]
        observation.see([(WORD, (at, at, None)) for at in times] + [(DONE, (times[-1], times[-1], None))])
        observation.end(Outcome.OK, times[-1], None)
        await observer.finish()
        return records(reports)

    (record,) = asyncio.run(run())
    assert (record.model, record.verdict) == ("m", verdict)


def test_a_busy_worker_that_ends_records_the_responses_on_its_websockets():
    async def run():
        observer = observe(reports := [])
        for _ in range(2 * BUSY_REQUESTS):
            observation = observer.begin(heads.parse_request(UPGRADE % b"/v1/realtime"), monotonic())
            observation.upgraded(heads.parse_response(UPGRADED))
            observation.see_client(b'\x81\x1a{"type":"response.create"}', monotonic())
            observation.see_close(Outcome.SHUTDOWN, None)
            observation.end(Outcome.SHUTDOWN, monotonic(), None)
        await observer.finish()
        return records(reports)

    assert sum(bool(record.connection_id) for record in asyncio.run(run())) == 2 * BUSY_REQUESTS
