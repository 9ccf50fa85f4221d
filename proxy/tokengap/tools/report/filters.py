"""Choose the requests of a report, and give each request's value for `--by` and `--where`."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from math import inf

from tokengap.judge.selection import FILTERS, checked, wanted_values
from tokengap.model.judgement import Judged
from tokengap.model.record import Record
from tokengap.model.units import iso_time

_RANGE = re.compile(r"(\d+(?:\.\d+)?)?\.\.(\d+(?:\.\d+)?)?")
# 0.2.0 allowed tags with these names. A command that names one must still find the tag, and not the field.
_TAG_FIRST = (
    *("instance", "upstream_address", "setup_fault", "harm", "timeout", "timeout_ms", "error_status"),
    *("empty", "retry", "request_bytes", "first_answer_ms", "served_by"),
)
_WITHIN_HARM = ("result", "outcome", "cause", "setup_fault", "status")
_FILTERS = {name: each for name, each in FILTERS.items() if name != "models"}  # repeat `model` instead


def is_tag(name: str) -> bool:
    return name not in _FILTERS and name.partition(".")[0] not in Record.__struct_fields__


def _text(value: object) -> str:
    """Write a value as the log does, but without quotes, and as empty if it is absent."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _field(record: Record | None, name: str) -> object:
    """`gap_ms.max` looks inside a field. `tags.NAME` reaches a tag that has the name of a field."""
    outer, _, inner = name.partition(".")
    value = getattr(record, outer)
    if not inner:
        return value
    return value.get(inner) if isinstance(value, dict) else getattr(value, inner, None)


def values_of(name: str, *, choosing: bool = False) -> Callable[[Judged], Iterable[str]]:
    """A request has one value of a tag or a field, but may have several causes, reasons or blockers.

    For `choosing`, a field's values include the words for groups of them, such as `harmed`.
    """
    tagged, is_field = is_tag(name), name.partition(".")[0] in Record.__struct_fields__

    def values(request: Judged) -> Iterable[str]:
        tags = (request.record and request.record.tags) or {}
        if tagged or (name in _TAG_FIRST and name in tags and not (choosing and name in _FILTERS)):
            return [tags.get(name, "")]
        if is_field and not (choosing and name in _FILTERS):
            return [_text(_field(request.record, name))]
        also = tags.get(name) if name in _TAG_FIRST else None
        return {str(value) for value in (*_FILTERS[name].values(request), also) if value} or [""]

    return values


def _test(name: str, wanted: str) -> Callable[[Judged], bool]:
    """Make the test for one `--where`, or raise ValueError."""
    values = values_of(name, choosing=bool(wanted))
    if (bounds := _RANGE.fullmatch(wanted)) and any(bounds.groups()) and not is_tag(name):
        least, most = float(bounds[1] or 0), float(bounds[2] or "inf")
        return lambda request: any(
            _is_number(each) and least <= float(each) <= most for each in values(request)
        )
    if name in _FILTERS and name not in _TAG_FIRST and wanted:
        checked(name, wanted)
    return lambda request: wanted in values(request)


def _is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()


def _option(name: str, value: str) -> str:
    pair = value if name == "tag" and is_tag(value.partition("=")[0]) else f"{name}={value}"
    return f"--where {shlex.quote(pair)}"


def options(where: Mapping[str, str]) -> str:
    """Return a finding's `where`, as it is typed in a shell. A log has only requests that have ended."""
    needless = ("models", "state", *(_WITHIN_HARM if "harm" in where else ()))
    pairs = [(name, value) for name, value in where.items() if name not in needless]
    pairs += (("model", model) for model in sorted(wanted_values("models", where.get("models", "[]"))))
    return " ".join(_option(*pair) for pair in pairs)


@dataclass
class Filters:
    since: datetime | None = None
    until: datetime | None = None
    where: list[tuple[str, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Raise ValueError for a value that a filter cannot have."""
        self.tests: dict[str, list[Callable[[Judged], bool]]] = {}  # by name
        for name, wanted in self.where:
            try:
                self.tests.setdefault(name, []).append(_test(name, wanted))
            except ValueError as error:
                raise ValueError(f"{name} {error}") from None
        self.period = (
            self.since.timestamp() if self.since else -inf,
            self.until.timestamp() if self.until else inf,
        )
        if self.since or self.until:
            self.tests["="] = [lambda request: bool(request.record and self.in_period(request.record))]

    def in_period(self, record: Record) -> bool:
        return not (self.since or self.until) or self.period[0] <= record.started < self.period[1]

    def take(self, request: Judged) -> bool:
        """For each name, a request must have one of the given values."""
        return all(any(test(request) for test in tests) for tests in self.tests.values())

    def options(self) -> list[str]:
        times = (("--since", self.since), ("--until", self.until))
        period = [f"{flag} {iso_time(at.timestamp())}" for flag, at in times if at]
        return period + [_option(*pair) for pair in self.where]
