"""A stall counts the same whether or not it was packed."""

import pytest

from tests.support.events import WORD, new_meter
from tokengap.config.settings import Settings
from tokengap.timing.rows import Notes
from tokengap.worker.tally import Tally

GAPS = [0.02, 0.02, 0.02, 0.3, 0.02, 0.18, 0.02, 3.0, 0.31, 0.02, 0.02]


def traffic(packed):
    tally, at, reads = Tally(Settings(upstream=None).edges), 0.0, []
    for number, gap in enumerate(GAPS):
        at += gap
        reads.append((WORD, (at, at + 0.001 * (number % 3), None)))
    for id in "ab":
        meter = new_meter()
        if packed:
            meter.add(Notes.of(reads))
        else:
            for data, stamp in reads:
                meter.feed(data, *stamp)
        samples = meter.finish(at, complete=True)
        assert bool(samples.plain_stalls) == packed
        tally.add_samples(samples, {"id": id}, sentences=False)
    return tally.traffic()


def test_packed_stalls_give_the_same_sums_buckets_and_exemplars():
    packed, unpacked = traffic(True), traffic(False)
    assert packed.sums == pytest.approx(unpacked.sums)
    assert packed.sums["stalls", "model"] == 8
    assert packed.histograms.keys() == unpacked.histograms.keys()
    for key, histogram in packed.histograms.items():
        other = unpacked.histograms[key]
        assert histogram.counts == other.counts
        assert (histogram.sum, histogram.max) == pytest.approx((other.sum, other.max))
        examples = [{edge: each[:2] for edge, each in own.exemplars.items()} for own in (histogram, other)]
        assert examples[0] == examples[1]
