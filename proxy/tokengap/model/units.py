"""Numbers as the log holds them, and as people read them. The page's format.js writes them alike."""

from datetime import UTC, datetime
from functools import lru_cache
from math import inf, nextafter
from typing import Literal

_UNITS = ((5970e3, 3600e3, "h"), (99_950.0, 60e3, "min"), (999.5, 1e3, "s"))  # threshold and size, in ms


def ms(seconds: float) -> float:
    return round(seconds * 1000, 3)


def duration(milliseconds: float | None) -> str:
    """Write it to at most three significant digits: 0.12 ms, 20.1 ms, 1.5 s, 10 min."""
    if milliseconds is None:
        return "-"
    size, unit = next(((size, unit) for least, size, unit in _UNITS if milliseconds >= least), (1, "ms"))
    value = nextafter(milliseconds / size, inf)  # a half rounds up, as on the page
    return f"{round(value, 2 if value < 10 else 1 if value < 100 else 0):g} {unit}"


def span(seconds: float) -> str:
    """Return a length of time rounded down to its largest unit, for a window or an age."""
    for least, unit, name in ((2 * 86400, 86400, "d"), (2 * 3600, 3600, "h"), (60, 60, "min")):
        if seconds >= least:
            return f"{seconds // unit:.0f} {name}"
    return f"{max(0, seconds) // 1:.0f} s"


@lru_cache(maxsize=16)
def _iso_second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat().removesuffix("+00:00")


def iso_time(unix_time: float, precision: Literal["seconds", "milliseconds"] = "seconds") -> str:
    second, milliseconds = divmod(round(unix_time * 1e6) // 1000, 1000)
    return _iso_second(second) + ("Z" if precision == "seconds" else f".{milliseconds:03}Z")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rate(per_second: float) -> str:
    """Write it to two significant digits, or as a whole number: 0.41, 3.2, 120."""
    value = nextafter(per_second, inf) if per_second else 0  # a half rounds up, as on the page
    return f"{value:,.0f}" if value >= 9.95 else f"{float(f'{value:.2g}'):g}"


def percent(part: float, whole: float = 1) -> str:
    """Write a share as a percentage. Only none is 0%, and only all is 100%."""
    share = 100 * part / whole
    if 0 < share < 0.1:
        return "<0.1%"
    fine = share < 9.95 or share >= 90  # objectives lie there
    return f"{min(round(nextafter(share, inf), 1 if fine else 0), 99.9 if part < whole else 100):g}%"
