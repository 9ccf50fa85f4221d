"""The lines of /metrics that repeat for every model and API.

At the label cap there are some 20,000. prometheus-client checks, sorts and escapes the labels of each one,
which takes a tenth of a second or more. Here that is done once for each series.
"""

from functools import cache
from itertools import accumulate

from prometheus_client.utils import floatToGoString

from tokengap.model.histogram import Histogram


def of_value(name: str, labels: dict[str, str], value: float) -> bytes:
    return f"{name}{{{_pairs(labels)}}} {value!r}\n".encode()


def of_histogram(name: str, labels: dict[str, str], histogram: Histogram, *, exemplars: bool) -> bytes:
    pairs, totals = _pairs(labels), list(accumulate(histogram.counts))
    start = f"{name}_bucket{{{pairs}," if pairs else f"{name}_bucket{{"
    rows = [f"{start}{edge}{total}" for edge, total in zip(_edges(histogram.edges), totals, strict=True)]
    if exemplars:
        for bucket, (ids, value, time) in histogram.exemplars.items():
            rows[bucket] += f" # {{{_pairs(ids)}}} {value!r} {time:.3f}"
    whole = f"{{{pairs}}}" if pairs else ""
    rows += (f"{name}_count{whole} {totals[-1]}", f"{name}_sum{whole} {histogram.sum!r}\n")
    return "\n".join(rows).encode()


def _pairs(labels: dict[str, str]) -> str:
    return ",".join([f'{name}="{_escape(value)}"' for name, value in sorted(labels.items())])


def _escape(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


@cache
def _edges(edges: tuple[float, ...]) -> list[str]:
    """As prometheus-client writes them, and Prometheus 3 stores them: 1.0, not 1."""
    return [f'le="{floatToGoString(edge)}"}} ' for edge in (*edges, float("inf"))]  # type: ignore[no-untyped-call]
