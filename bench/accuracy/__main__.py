"""Verdicts against ground truth. No stream here carries the server's clock, so all of it is inference."""

import argparse
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from bench.accuracy.families import BUFFERED, HEALTHY, Stream
from bench.table import print_table
from tokengap.timing.meter import Meter
from tokengap.timing.samples import Thresholds

THRESHOLD = Thresholds().stall
TEXT = b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n'
TOOL_CALL = b'data: {"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"a"}}]}}]}\n\n'
FIRST_REPORTED_SEED = 1_000_000  # tune on seeds below this, so that the reported ones stay unseen

Judgement = tuple[str, float]  # the verdict, and the seconds of buffering within stalls


def truth(stream: Stream) -> Judgement:
    """Of each stall, the model owns its longest silence before the chunks that the stall kept waiting."""
    produced, arrived = stream.produced, stream.arrived
    seconds, buffering = {"model": 0.0, "upstream_buffer": 0.0}, 0.0
    for number in range(1, len(arrived)):
        gap = arrived[number] - arrived[number - 1]
        if gap > THRESHOLD:
            kept = itertools.takewhile(
                lambda n, at=arrived[number]: produced[n] <= at, range(number, len(arrived))
            )
            model = min(gap, max(produced[n] - produced[n - 1] for n in kept))
            seconds["model" if model >= gap / 2 else "upstream_buffer"] += gap
            buffering += gap - model
    if any(seconds.values()):
        return max(seconds, key=seconds.__getitem__), buffering
    held_whole = arrived[0] - produced[0] > THRESHOLD and arrived[0] >= produced[len(produced) // 2]
    return "upstream_buffer" if held_whole else "smooth", 0.0


def tokengap(stream: Stream) -> Judgement:
    meter, buffering = Meter("/v1/chat/completions", "text/event-stream", received_at=0.0), 0.0
    for number, at in enumerate(stream.arrived):
        buffering += sum(stall.shares.upstream_buffer for stall in meter.settle(at).stalls)
        meter.feed(TOOL_CALL if number in stream.tool_calls else TEXT, at, at)
    last = meter.finish(stream.arrived[-1], complete=True)
    return meter.fields()["verdict"], buffering + sum(stall.shares.upstream_buffer for stall in last.stalls)


def baseline(stream: Stream) -> Judgement:
    """Every upstream gap is the model's."""
    stalled = any(after - before > THRESHOLD for before, after in itertools.pairwise(stream.arrived))
    return "model" if stalled else "smooth", 0.0


@dataclass
class Score:
    streams: int = 0
    right: int = 0
    alarms: int = 0
    error_seconds: float = 0.0

    def add(self, found: Judgement, true: Judgement) -> None:
        self.streams += 1
        self.right += found[0] == true[0]
        self.alarms += found[0] == "upstream_buffer" != true[0]
        self.error_seconds += abs(found[1] - true[1])

    def cells(self) -> list[str]:
        shares = [f"{100 * count / self.streams:.1f}%" for count in (self.right, self.alarms)]
        return [*shares, f"{self.error_seconds / self.streams:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=1000, help="in each family")
    parser.add_argument("--first-seed", type=int, default=FIRST_REPORTED_SEED)
    args = parser.parse_args()
    judges: list[Callable[[Stream], Judgement]] = [tokengap, baseline]
    scores: dict[str, list[Score]] = {}
    for group, families in (("**all healthy**", HEALTHY), ("**all buffered**", BUFFERED)):
        for family in families:
            for seed in range(args.first_seed, args.first_seed + args.streams):
                stream = family(Random(f"{family.__name__} {seed}"))
                true, found = truth(stream), [judge(stream) for judge in judges]
                for row in (family.__name__.replace("_", " "), group, "**all**"):
                    for score, judgement in zip(
                        scores.setdefault(row, [Score(), Score()]), found, strict=True
                    ):
                        score.add(judgement, true)
        scores[group] = scores.pop(group)
    scores["**all**"] = scores.pop("**all**")
    print_table(
        ["Family", "Right", "False `upstream_buffer`", "Error, s", "Baseline right", "Baseline error, s"],
        [[name, *ours.cells(), *theirs.cells()[::2]] for name, (ours, theirs) in scores.items()],
    )


if __name__ == "__main__":
    main()
