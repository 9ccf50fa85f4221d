"""Series as text, in Prometheus's format or in OpenMetrics.

At the label cap there are some 20,000 lines. prometheus-client checks, sorts and escapes the labels of each
one, which takes a tenth of a second or more. Here that is done once for each series.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cache
from itertools import accumulate

from tokengap.export.series import Family
from tokengap.model.histogram import Histogram

PREFIX = "tokengap_"
TEXT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
OPENMETRICS_TYPE = "application/openmetrics-text; version=1.0.0; charset=utf-8"


def content_type(accept: str) -> str:
    """A scraper that names only a version which we do not speak gets the older format."""
    for offer in accept.replace(" ", "").split(","):
        kind, *parameters = offer.split(";")
        versions = {each.removeprefix("version=") for each in parameters if each.startswith("version=")}
        if kind == "application/openmetrics-text" and versions <= {"1.0.0", "0.0.1"}:
            return OPENMETRICS_TYPE
    return TEXT_TYPE


def text(families: Iterable[Family], *, openmetrics: bool) -> Iterator[bytes]:
    """Write the series in small pieces. Only OpenMetrics has exemplars."""
    for family in families:
        name = PREFIX + family.name
        heading = name.removesuffix("_total") if openmetrics else name
        help = _escape(family.help) if openmetrics else family.help
        yield f"# HELP {heading} {help}\n# TYPE {heading} {family.kind}\n".encode()
        for labels, value in family.series:
            if isinstance(value, Histogram):
                yield of_histogram(name, labels, value, exemplars=openmetrics)
            else:
                yield of_value(name, labels, value)
    if openmetrics:
        yield b"# EOF\n"


def of_value(name: str, labels: dict[str, str], value: float) -> bytes:
    return (
        f"{name}{{{_pairs(labels)}}} {value + 0!r}\n".encode()
        if labels
        else f"{name} {float(value)}\n".encode()
    )


def of_histogram(name: str, labels: dict[str, str], histogram: Histogram, *, exemplars: bool) -> bytes:
    pairs, totals = _pairs(labels), list(accumulate(histogram.by_bucket()))
    start = f"{name}_bucket{{{pairs}," if pairs else f"{name}_bucket{{"
    rows = [f"{start}{edge}{total}" for edge, total in zip(_edges(histogram.edges), totals, strict=True)]
    if exemplars:
        by_bucket = {bisect_left(histogram.edges, each[1]): each for each in histogram.exemplars.values()}
        for bucket, (ids, value, time) in by_bucket.items():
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
    return [f'le="{edge}"}} ' for edge in (*map(as_in_go, edges), "+Inf")]


def as_in_go(edge: float) -> str:
    """Write an edge as prometheus-client does, and as Prometheus 3 stores it: 1.0, and 1.048576e+06."""
    if edge < 1e6:
        return repr(float(edge))
    digits, exponent = f"{Decimal(repr(edge)).normalize():e}".split("e+")
    return f"{digits}e+{exponent:0>2}"
