"""Give three verdicts on a stream: the true one, tokengap's, and that of a client with a stopwatch."""

import itertools
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import orjson

from bench.accuracy.families import Stream
from tests.support.events import record_of
from tokengap.model.terms import Verdict
from tokengap.timing.meter import Meter
from tokengap.timing.samples import Thresholds

THRESHOLD = Thresholds().stall
# Letters, and how often a token has 1, 2, 3… of them: roughly as in the recordings, and a guess for Chinese.
ENGLISH = " lighthouses", (14, 8, 12, 19, 13, 13, 6, 7, 4, 1, 2, 1)
CHINESE = "海边灯塔", (55, 35, 6, 4)


class Assessment(NamedTuple):
    verdict: Verdict
    buffering_seconds: float = 0.0  # within stalls


def truth(stream: Stream) -> Assessment:
    """Of each stall, the model owns its longest silence before the tokens that the stall kept waiting."""
    produced, arrived = stream.produced, stream.arrived
    opening = arrived[0] - produced[0]
    seconds = {Verdict.MODEL: 0.0, Verdict.UPSTREAM_BUFFER: opening if opening > THRESHOLD else 0.0}
    buffering = 0.0
    for number in range(1, len(arrived)):
        gap = arrived[number] - arrived[number - 1]
        if gap > THRESHOLD:
            kept = itertools.takewhile(
                lambda n, at=arrived[number]: produced[n] <= at, range(number, len(arrived))
            )
            model = min(gap, max(produced[n] - produced[n - 1] for n in kept))
            seconds[Verdict.MODEL if model >= gap / 2 else Verdict.UPSTREAM_BUFFER] += gap
            buffering += gap - model
    verdict = max(seconds, key=seconds.__getitem__)
    return Assessment(verdict if seconds[verdict] else Verdict.SMOOTH, buffering)


def events_of(stream: Stream, random: Random) -> Iterator[tuple[float, bytes]]:
    """One stream in ten is Chinese, and one in five says how many tokens it has sent so far."""
    (letters, lengths), counts = CHINESE if random.random() < 0.1 else ENGLISH, random.random() < 0.2
    numbers = range(len(stream.arrived))
    for _, group in itertools.groupby(numbers, stream.arrived.__getitem__ if stream.merges else None):
        tokens = list(group)
        sizes = random.choices(range(1, len(lengths) + 1), lengths, k=len(tokens))
        text = "".join(
            stream.long_tokens.get(n, letters[:size]) for n, size in zip(tokens, sizes, strict=True)
        )
        call = {"tool_calls": [{"function": {"arguments": text}}]}
        event = {
            "model": "m",
            "choices": [{"delta": call if tokens[0] in stream.tool_calls else {"content": text}}],
        }
        usage = {"usage": {"completion_tokens": tokens[-1] + 1}} if counts else {}
        yield stream.arrived[tokens[0]], b"data: " + orjson.dumps(event | usage) + b"\n\n"


def tokengap(stream: Stream, random: Random) -> Assessment:
    meter, stalls, visited_at = Meter("/v1/chat/completions", "text/event-stream", received_at=0.0), [], 0.0
    for at, event in events_of(stream, random):
        if at > visited_at + 0.5:
            stalls += meter.settle(visited_at := at).stalls
        meter.feed(event, at, at)
    stalls += meter.finish(stream.arrived[-1], complete=True).stalls
    return Assessment(record_of(meter).verdict, sum(stall.shares.upstream_buffer for stall in stalls))


def baseline(stream: Stream) -> Assessment:
    """Every upstream gap is the model's."""
    stalled = any(after - before > THRESHOLD for before, after in itertools.pairwise(stream.arrived))
    return Assessment(Verdict.MODEL if stalled else Verdict.SMOOTH)
