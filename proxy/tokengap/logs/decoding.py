"""Decode one record's JSON. The checks here make sure that adding records up cannot fail or mislead."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, inspect

from tokengap.logs.shippers import NO_TIME, Assumption, Shipper
from tokengap.model.record import LOG_VERSION, Record, Statistics
from tokengap.model.terms import UNKNOWN_MODEL, Api, Cause, Outcome, Reason, TtftPart, Unmeasured

FOREIGN = "not a tokengap record"
CUT = "cut short or damaged"

Amount = Annotated[float, Meta(ge=0, lt=1e12)]
Count = Annotated[int, Meta(ge=0, lt=10**12)]
Name = Annotated[str, Meta(max_length=1024)]
Gaps = list[tuple[Annotated[float, Meta(gt=0, lt=1e12)], Annotated[int, Meta(gt=0, lt=10**12)]]]


class NotARecord(Exception):
    """The text of this error is the reason, from a small fixed set."""


class Parsed(NamedTuple):
    record: Record
    unknown_terms: list[str]  # values that a later version added
    assumptions: list[Assumption]


def moment(text: str) -> datetime:
    """Parse an ISO 8601 time, which is in UTC unless it says otherwise. Raise ValueError for other text."""
    at = datetime.fromisoformat(text)
    if not 1970 <= at.year < 9000:
        raise ValueError(text)
    return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)


def _usually(value: object) -> Any:
    """Return a default for a field that log stores drop when it is empty. It is written out again."""
    return msgspec.field(default_factory=lambda: value)


class _Gap(Statistics, kw_only=True):
    mean: Amount | None = None
    max: Amount


class _Logged(Record, kw_only=True):
    """A record as it is read from a log, with limits on the fields that are added up."""

    v: Annotated[int, Meta(ge=LOG_VERSION, le=LOG_VERSION)]
    id: Name
    outcome: Outcome
    model: Name = _usually(UNKNOWN_MODEL)
    api: Api = _usually(Api.OTHER)
    tags: dict[Name, Name] | None = None
    status: Count | None = None
    concurrency: Count = _usually(0)
    duration_ms: Amount = _usually(0.0)
    stream: bool = _usually(False)
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    chunks: Count | None = None
    ttft_ms: Amount | None = None
    ttft_parts_ms: dict[TtftPart, Amount] | None = None
    tpot_ms: Amount | None = None
    fluidity: Amount | None = None
    gap_ms: _Gap | None = None
    gap_buckets_ms: Gaps | None = None
    gap_buckets_by_load_ms: dict[Count, Gaps] | None = None
    buffer_held_ms: Amount | None = None
    stall_count: Count | None = None
    stall_ms: dict[Cause, Amount] | None = None
    stall_reason_ms: dict[Reason, Amount] | None = None

    def __post_init__(self) -> None:
        try:
            at = datetime.fromisoformat(self.time)
            if self.time[23:24].isdigit():  # finer than milliseconds, so `shippers.py` must look at it
                raise ValueError(self.time)
            if at.tzinfo is not UTC or not 1970 <= at.year < 9000:
                self.time = moment(self.time).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        except ValueError:
            raise ValueError("at `$.time`") from None


# Log stores write 12 as 12.0 or "12", which only the lax mode takes.
_decode = msgspec.json.Decoder(_Logged, strict=False).decode
_DECLARED = inspect.type_info(_Logged)
_STAND_INS = {
    (Outcome, "upstream"): Outcome.UPSTREAM_ERROR,
    (Outcome, "client"): Outcome.CLIENT_ABORT,
    (Unmeasured, ""): Unmeasured.INTERNAL,
}


def _known(value: Any, declared: inspect.Type, unknown: list[str]) -> Any:
    """Drop nulls, and move the terms that a later version added to `unknown`."""
    match declared, value:
        case inspect.UnionType(), _:
            return _known(value, declared.types[0], unknown)
        case inspect.EnumType(cls=terms), str() if value not in map(str, terms):
            unknown.append(f'{terms.__name__.lower()} "{value[:40]}"')
            near = (
                term for (of, start), term in _STAND_INS.items() if of is terms and value.startswith(start)
            )
            return next(near, None)
        case inspect.StructType(fields=fields), dict():
            kept = {each.name: _known(value.get(each.name), each.type, unknown) for each in fields}
            if declared is not _DECLARED and any(
                e.required and e.name in value and kept[e.name] is None for e in fields
            ):
                return None
            return {name: each for name, each in kept.items() if each is not None}
        case inspect.DictType(key_type=keys), dict():
            return {key: each for key, each in value.items() if _known(key, keys, unknown) is not None}
        case inspect.ListType(item_type=inspect.StructType() as item), list():
            return [kept for each in value if (kept := _known(each, item, unknown)) is not None]
    return value


def _fault(error: msgspec.ValidationError) -> str:
    if place := re.search(r"`\$\.(\w+)[^`]*`$", str(error)):
        return f'bad value in "{place[1]}"'
    missing = next(iter(re.findall(r"`(\w+)`", str(error))), None)
    return NO_TIME if missing == "time" else f'no "{missing}"' if missing else 'bad value in "time"'


def as_written(text: str) -> Record | None:
    """Return the record if the text is valid and has one `time`. This is the fast way, for most lines."""
    if text.count('"time"') != 1:
        return None
    try:
        return _decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def parse(text: str, line: str, shipper: Shipper) -> Parsed:
    """Decode a text that was found in `line`, or raise NotARecord."""
    if record := as_written(text):
        return Parsed(record, [], [])
    try:
        fields = msgspec.json.decode(text)
    except UnicodeError:
        raise NotARecord("not UTF-8") from None
    except (msgspec.DecodeError, RecursionError):
        raise NotARecord(CUT) from None
    if "outcome" not in fields:
        raise NotARecord(FOREIGN)
    if fields["v"] not in (LOG_VERSION, str(LOG_VERSION)):
        raise NotARecord("written in another log format; upgrade tokengap")
    unknown: list[str] = []
    assumptions = shipper.restore(fields, text, line)
    known = _known(fields, _DECLARED, unknown)
    if "outcome" not in known and unknown:
        raise NotARecord("its outcome is unknown to this version; upgrade tokengap")
    try:
        return Parsed(msgspec.convert(known, _Logged, strict=False, str_keys=True), unknown, assumptions)
    except msgspec.ValidationError as error:
        raise NotARecord(_fault(error)) from None
