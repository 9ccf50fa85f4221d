from hypothesis import given
from hypothesis import strategies as st

from tokengap.model.histogram import Histogram, nearest_rank

EDGES = (0.01, 0.1, 1.0)
SAMPLES = st.lists(st.floats(0, 5), min_size=1, max_size=30)


def of(samples, edges=EDGES):
    histogram = Histogram(edges)
    histogram.add_all(samples)
    return histogram


@given(SAMPLES, st.sampled_from([50, 95, 99]))
def test_an_estimate_lies_in_the_true_values_bucket_and_not_above_the_largest(samples, percent):
    true, estimate = sorted(samples)[nearest_rank(percent, len(samples)) - 1], of(samples).estimate(percent)
    assert max((edge for edge in EDGES if edge < true), default=0) <= estimate <= max(samples)
    assert estimate <= min((edge for edge in EDGES if edge >= true), default=5)


@given(SAMPLES, SAMPLES)
def test_histograms_with_other_edges_merge_exactly_at_the_edges_they_share(ours, theirs):
    merged = of(ours)
    merged.merge(of(theirs, (0.1, 0.5)))
    assert (merged.samples, merged.over(0.1)) == (
        len(ours + theirs),
        sum(each > 0.1 for each in ours + theirs),
    )
