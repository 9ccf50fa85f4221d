"""Our lines read back as the same samples as prometheus-client's own, in both formats."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import exposition, parser
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.openmetrics import exposition as open_exposition
from prometheus_client.openmetrics import parser as open_parser
from prometheus_client.samples import Exemplar
from prometheus_client.utils import floatToGoString

from tokengap.export import prometheus
from tokengap.model.histogram import BEYOND, Histogram

EDGES = {"0.0001": 0.0001, "0.15": 0.15, "1.0": 1, "1e+06": 1e6}
NAMES = st.text('a é"\\n\n{},=#', max_size=8)
LABELS = st.just({}) | st.fixed_dictionaries({"model": NAMES, "api": st.just("chat")})


def samples(module, text):
    (family,) = module.text_string_to_metric_families(text.decode())
    return family.samples


@given(LABELS, st.lists(st.floats(0, 1e9), max_size=20))
def test_a_histogram(labels, values):
    histogram = Histogram(tuple(EDGES.values()))
    for value in values:
        histogram.add(value, {"id": "a1"}, 1798192032.724)
    counts = [sum(value <= edge for value in values) for edge in (*EDGES.values(), BEYOND)]
    buckets = [
        (name, total, *([Exemplar(*histogram.exemplars[edge])] if edge in histogram.exemplars else []))
        for (name, edge), total in zip((EDGES | {"+Inf": BEYOND}).items(), counts, strict=True)
    ]
    family = HistogramMetricFamily("h", "", labels=list(labels))
    family.add_metric(list(labels.values()), buckets, histogram.sum)
    theirs = SimpleNamespace(collect=lambda: [family])

    ours = b"# TYPE h histogram\n" + prometheus.of_histogram("h", labels, histogram, exemplars=False)
    assert samples(parser, ours) == samples(parser, exposition.generate_latest(theirs))
    ours = b"# TYPE h histogram\n" + prometheus.of_histogram("h", labels, histogram, exemplars=True)
    expected = samples(open_parser, open_exposition.generate_latest(theirs))
    assert samples(open_parser, ours + b"# EOF\n") == expected


@given(st.floats(0, 1e18) | st.integers(0, 10**12))
def test_an_edge(edge):
    assert prometheus.as_in_go(edge) == floatToGoString(edge)


@given(NAMES, st.integers(0, 2**53) | st.floats(0, 1e18))
def test_a_value(model, value):
    (sample,) = samples(open_parser, prometheus.of_value("v", {"model": model}, value) + b"# EOF\n")
    assert (sample.labels, sample.value) == ({"model": model}, value)
