"""Measuring in bulk gives what measuring each read gives, with the compiled steps and with their twin."""

import json
import os
import struct
from random import Random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.accuracy.families import BUFFERED, HEALTHY
from bench.accuracy.judges import events_of
from tests.support import captures
from tests.support.events import CHAT, DONE, SSE, WORD, delta, fields_of, new_meter, paced
from tests.support.processes import missing
from tokengap.dialects.base import LONGEST_WORD_BYTES, TEXT, Output
from tokengap.dialects.template import EventTemplate
from tokengap.timing import bulk, bulk_twin, rows
from tokengap.timing.meter import Meter
from tokengap.timing.moments import Delay
from tokengap.timing.rows import Notes
from tokengap.timing.stalls import TimedStall

CASES = int(os.environ.get("TOKENGAP_TEST_SCHEDULES", 60))
COMPILED = bulk.steps


@pytest.fixture(autouse=True, scope="module")
def _both():
    if COMPILED is bulk_twin:
        missing("the compiled steps were not built")
    yield
    bulk.choose(compiled=True)


def measure(reads, visit_seconds, *, packed, head=(CHAT, SSE), complete=True):
    """All that a meter tells of a stream, at each visit and at the end. The load changes now and then."""
    meter, told, unread = (
        Meter(*head, received_at=0.0, count_waiting=lambda began, _: int(began)),
        [],
        list(reads),
    )
    meter.note_load(1, 0.0)

    def first_choice():
        return next(iter(meter._timing.choices))

    def note(samples):
        table = [rows.values(samples.table, column) for column in range(5)]
        plain = [
            TimedStall.of_plain(row, first_choice()) for row in rows.SAMPLES.iter_unpack(samples.plain_stalls)
        ]
        stalls = [
            (each.listed(0.0), round(each.shares.proxy, 9), each.shares.upstream_buffer)
            for each in sorted(samples.stalls + plain, key=lambda each: (each.began_at, each.choice))
        ]
        for listed, *_ in stalls:
            listed.waiting_requests = None  # only for those that the record lists
        told.append((table, stalls, samples.silences, samples.first, meter.last_sent_at, meter.empty))

    while unread:
        now = (unread[0][1][0] // visit_seconds + 1) * visit_seconds
        count = sum(arrived_at <= now for _, (arrived_at, _, _) in unread) or 1
        some, unread = unread[:count], unread[count:]
        if packed:
            meter.add(some if any(delay for _, (_, _, delay) in some) else Notes.of(some))
        else:
            for read in some:
                meter.feed(read[0], *read[1])
        while meter.step():
            pass
        assert meter.backlog_bytes == 0
        meter.note_load(1 + int(now) % 7, now + 0.05)
        note(meter.settle(now - 0.02))
    note(meter.finish(reads[-1][1][1] + 0.3, complete=complete))
    record = fields_of(meter)
    assert not meter.unmeasured
    return told, record, meter.timeline.columns()


def assert_alike(reads, visit_seconds=0.5, **options):
    bulk.choose(compiled=False)
    expected = measure(reads, visit_seconds, packed=False, **options)
    for compiled in (False, True):
        bulk.choose(compiled=compiled)
        told, record, timeline = measure(reads, visit_seconds, packed=True, **options)
        assert told == expected[0]
        assert record == expected[1]
        assert timeline == expected[2]


@pytest.mark.parametrize("path", captures.CAPTURES, ids=lambda path: path.stem)
def test_a_recording(path):
    capture, response, reads = captures.load(path)
    content = response.text(b"content-type"), response.text(b"content-encoding")
    head = capture["request"]["path"].partition("?")[0], *content
    assert_alike([(data, (at, at + 2e-5, None)) for at, data in reads if data], head=head)


@pytest.mark.parametrize("family", [*HEALTHY, *BUFFERED])
def test_a_simulated_family(family):
    for seed in range(max(1, CASES // 30)):
        random = Random(f"{family.__name__} {seed}")
        assert_alike([(event, (at, at + 3e-5, None)) for at, event in events_of(family(random), random)])


def padded(text, padding):
    return delta(content=text, extra={"obfuscation": padding})


texts = st.sampled_from([" word"] * 6 + [" ", "\n", "海边", 'a"b', "x" * 24, "many words " * 5, "\u3000", ""])
shapes = st.sampled_from(
    [lambda text: delta(content=text)] * 6
    + [
        lambda text: delta(reasoning=text),
        lambda text: delta(tool_calls=[{"function": {"arguments": text}}]),
        lambda text: delta(1, content=text),
        lambda text: delta(content=text) * 2,
        lambda text: padded(text, "aZ09"[: len(text) % 5]),
        lambda text: padded(text, text[::-1]),
        lambda text: delta(content=text, extra={"sequence_number": len(text)}),
        lambda text: delta(content=text, extra={"usage": {"completion_tokens": len(text)}}),
        lambda text: b": ping\n\n",
    ]
)
gaps = st.sampled_from([0.02] * 6 + [0.0, 0.001, 0.0021, 0.005, 0.14, 0.16, 0.3, 0.7, 2.5])
holds = st.sampled_from([3e-5] * 20 + [0.0, 0.02, 0.2, "blocked", "unread"])


@st.composite
def streams(draw):
    """Each stretch has events of one shape, since only those make a run."""
    reads, at, sent_at, jitter = (
        [],
        0.1,
        0.0,
        draw(st.randoms(use_true_random=False, note_method_calls=False)),
    )
    noise = Random(jitter.random())
    stretches = st.tuples(
        shapes, gaps, st.lists(st.tuples(texts, st.none() | gaps, holds), min_size=1, max_size=40)
    )
    for shape, pace, events in draw(st.lists(stretches, min_size=1, max_size=5)):
        for text, gap, hold in events:
            at += (pace if gap is None else gap) * noise.uniform(0.99, 1.01)
            delay = {"blocked": Delay(0.2), "unread": Delay(unread_since=at - 0.1)}.get(hold)
            sent_at = max(sent_at, at + (0.2 if delay else hold))
            reads.append((shape(text), (at, sent_at, delay)))
    return reads + [(delta(finish="length") + DONE, (at + 0.01, sent_at + 0.01, None))] * draw(st.booleans())


@settings(max_examples=CASES)
@given(streams(), st.sampled_from([0.05, 0.5, 3.0]), st.booleans())
def test_any_stream(reads, visit_seconds, complete):
    assert_alike(reads, visit_seconds, complete=complete)


def test_an_answer_that_ends_in_white_space_is_empty():
    reads = [(delta(content="a" if at < 0.5 else " \n"), (at, at, None)) for at in paced(200)]
    reads.append((delta(finish="length") + DONE, reads[-1][1]))
    told, _, _ = measure(reads, 0.5, packed=True)
    assert told[-1][-1] is True


@pytest.mark.parametrize("event", [lambda _: WORD, lambda at: padded("word", f"x{at * 1000:.0f}")])
@pytest.mark.parametrize("cadence", [0.025, 0.2])
def test_a_steady_stream_is_not_read_one_event_at_a_time(monkeypatch, cadence, event):
    meter, fed = new_meter(), []
    feed = meter.reader.feed
    monkeypatch.setattr(meter.reader, "feed", lambda *read: (fed.append(read), feed(*read)))
    meter.add(Notes.of([(event(at), (at, at, None)) for at in paced(1000, cadence=cadence)]))
    meter.finish(1000, complete=True)
    assert fields_of(meter)["chunks"] == 1000
    assert len(fed) < 10


@pytest.mark.parametrize("text", ["word", "many words " * 50])
@pytest.mark.parametrize("arrived_at", [0.2, 2.5])
@pytest.mark.parametrize("wait", [None, 0.0, 0.1, 0.4])
def test_an_only_chunk_gives_the_same_whether_or_not_it_was_settled_before_the_end(text, arrived_at, wait):
    def measured(settled):
        meter = new_meter(load=3)
        meter.feed(delta(content=text), arrived_at, arrived_at + 0.001)
        table = meter.settle(arrived_at + 5).table if settled else b""
        if wait is not None:
            meter.feed(DONE, arrived_at + wait, arrived_at + wait + 0.001)
        samples = meter.finish(arrived_at + 1, complete=True)
        return fields_of(meter), meter.timeline.columns(), table + samples.table, samples.stalls

    assert measured(settled=False) == measured(settled=True)


def same(step, *arguments):
    results = [getattr(steps, step)(*arguments) for steps in (COMPILED, bulk_twin)]
    compiled, twin = msgspec.to_builtins(results, builtin_types=[bytes])
    if step in ("narrow", "count"):  # From Python 3.12 on, `sum` rounds better than a plain loop does.
        twin = (twin[0], pytest.approx(twin[1], abs=1e-5), twin[2])
    return compiled == twin


PADDED = padded("word", "Zq7")
TEMPLATE, PADDED_TEMPLATE = (
    EventTemplate.of(each, "word", Output(0, TEXT, chars=4)) for each in (WORD, PADDED)
)
seconds = st.floats(0, 1e6) | st.sampled_from([0.0, 0.002, 0.15])
in_place = st.binary(max_size=30) | st.text(max_size=30).map(lambda text: json.dumps(text)[1:-1].encode())
events = st.one_of(
    in_place.map(lambda text: WORD.replace(b"word", text)),
    st.builds(lambda text, pad: PADDED.replace(b"Zq7", pad).replace(b"word", text), in_place, in_place),
    st.sampled_from([WORD[:-1], WORD + b"da", PADDED, PADDED[:-4], PADDED + b"da"]),
    st.binary(),
)
some_rows = st.lists(st.tuples(*[seconds] * 5, *[st.integers(0, 40)] * 3)).map(
    lambda each: b"".join(rows.ROW.pack(*row) for row in each)
)


@settings(max_examples=CASES)
@given(st.lists(st.tuples(events, st.tuples(seconds, seconds, st.none()))), st.integers(0, 2000), seconds)
def test_both_match_the_same_events(reads, stop, last_at):
    for template in (TEMPLATE, PADDED_TEMPLATE):
        for first in range(len(reads)):
            notes = Notes.of(reads[first:]).packed
            assert same("match", notes, 0, stop, last_at, *template.parts, LONGEST_WORD_BYTES, template.read)


@pytest.mark.parametrize(
    ("event", "fits"),
    [
        (padded("other", "aZ09"), True),
        (padded("other", ""), True),
        (PADDED.replace(b"Zq7", b'x","error":"y'), False),
        (PADDED.replace(b"Zq7", b"x\\"), False),
        (PADDED.replace(b"null", b'"stop"'), False),
        (PADDED[:-4], False),
        (PADDED + b"da", False),
        (PADDED * 2, False),
        (WORD, False),
    ],
)
def test_only_letters_and_digits_pass_for_padding(event, fits):
    notes = Notes.of([(event, (1, 1, None))]).packed
    for steps in (COMPILED, bulk_twin):
        found, *_ = steps.match(
            notes, 0, 1, 0.0, *PADDED_TEMPLATE.parts, LONGEST_WORD_BYTES, PADDED_TEMPLATE.read
        )
        assert bool(found) == fits


@settings(max_examples=CASES)
@given(some_rows, seconds, st.integers(0, 2), st.lists(seconds, unique=True).map(sorted).map(tuple))
def test_both_reduce_rows_alike(packed, at, chunks, edges):
    assert same("lone", packed, at, 0.15, LONGEST_WORD_BYTES, 0.002, 0.25, 0.15)
    assert same("gaps", packed, 0.0, at, at, chunks, 7)
    assert same("stalls", packed, 0.15, at, chunks, 7)
    table = bulk_twin.gaps(packed, 0.0, at, at, chunks, 7)[0]
    for column in range(5):
        assert same("narrow", table, column)
        assert same("count", table, column, edges)


def test_the_compiled_steps_pass_an_error_on_and_stay_within_damaged_notes():
    def fail(event):
        raise MemoryError

    notes, rest = Notes.of([(b"other", (1, 1, None))]).packed, (0.0, *TEMPLATE.parts, LONGEST_WORD_BYTES)
    with pytest.raises(MemoryError):
        COMPILED.match(notes, 0, 100, *rest, fail)
    for damaged in (notes[:-1], notes[:5], struct.pack("=ddQ", 1, 1, 2**64 - 1)):
        assert COMPILED.match(damaged, 0, 100, *rest, fail) == (b"", 0, 0.0, 0)
