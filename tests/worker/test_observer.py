"""A visit goes in steps, and anything can happen to its request between them."""

import asyncio
import gc
import os
from time import monotonic

import pytest

from tests.support.events import DONE, WORD
from tests.support.sockets import STREAM_HEAD, post
from tokengap.config.settings import Settings
from tokengap.http import heads
from tokengap.ipc import request_counts as board
from tokengap.timing.meter import Meter
from tokengap.worker import observer as module


@pytest.fixture(autouse=True)
def one_step_a_turn(monkeypatch):
    monkeypatch.setattr(module, "MAX_SLICE_SECONDS", -1)
    thresholds = gc.get_threshold()
    yield
    gc.set_threshold(*thresholds)
    gc.unfreeze()


def head(raw):
    buffer = heads.HeadBuffer()
    buffer.data += raw
    return buffer.take()[0]


def see(observation, *events):
    now = monotonic()
    observation.see([(event, (now, now, None)) for event in events])


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def reports_of_one_stream(turns_before_end=0, turns_before_stop=0):
    reports, fd = [], board.create(1)
    observer = module.Observer(Settings(upstream=None), board.Board(fd), 0, lambda: True, reports.append)
    os.close(fd)
    observation = observer.begin(heads.parse_request(head(post())), monotonic())
    observation.respond(heads.parse_response(head(STREAM_HEAD)), has_body=True)
    see(observation, *[WORD] * 5)
    observer.hurry(observation, at_once=True)
    await turns(turns_before_end)
    see(observation, WORD, WORD, DONE)
    observation.end("ok", monotonic(), None)
    observer.hurry(observation, at_once=True)
    await turns(turns_before_stop)
    await observer.finish()
    return reports


def records(reports):
    return [finished.record for report in reports for finished in report.finished]


@pytest.mark.parametrize("turns_before_end", range(5))
def test_wherever_the_end_and_the_stop_fall_there_is_one_whole_record(turns_before_end):
    for turns_before_stop in range(9):
        reports = asyncio.run(reports_of_one_stream(turns_before_end, turns_before_stop))
        assert [(record["outcome"], record["chunks"]) for record in records(reports)] == [("ok", 7)]
        tallies = [tally for report in reports for tally in report.tallies.values()]
        assert sum(sum(tally.histogram("tbt_seconds").counts) for tally in tallies) == 6


@pytest.mark.parametrize("step", ["step", "settle", "finish", "fill"])
def test_a_step_that_raises_leaves_a_record_or_counts_its_loss(monkeypatch, caplog, step):
    def fail(*_, **__):
        raise RuntimeError("a secret of the stream")

    monkeypatch.setattr(Meter, step, fail)
    reports = asyncio.run(reports_of_one_stream(turns_before_end=5))
    assert len(records(reports)) + sum(report.dropped_records for report in reports) == 1
    assert not any(report.gauges for report in reports[-1:])
    assert "measuring failed with RuntimeError" in caplog.text
    assert "secret" not in caplog.text
