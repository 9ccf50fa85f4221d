"""Draw one request for `show`, as the page draws it in a browser."""

from collections import Counter
from itertools import pairwise

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokengap.model.record import Record, Timeline
from tokengap.model.summary import Explained
from tokengap.model.terms import Basis, Cause, TtftPart, Verdict
from tokengap.model.units import count, duration, percent
from tokengap.tools.terminal import parts
from tokengap.tools.terminal.output import VERDICT_STYLES, safe
from tokengap.tools.terminal.sentences import Sentences
from tokengap.tools.terminal.taps import Hops, Party

MAX_COLUMNS = 120
_LABEL_COLUMNS = 10
_UNKNOWN = "?"


class Shown(Explained, kw_only=True):
    """This is the JSON of `show`. If the request passed two proxies, it is the outer one's record."""

    hops: Hops | None = None
    inner: Explained | None = None
    not_joined: str | None = None  # why not, if several sources were given


def _unknown_ms(record: Record) -> list[tuple[float, float]]:
    """Find where an empty lane says nothing of upstream. A chunk is in the timeline only once it is sent."""
    stalls = record.stalls or ()
    unsent = [each.at_ms for each in stalls if each.open and each.cause in (Cause.CLIENT, Cause.PROXY)]
    if record.overdue and record.silent_for == Cause.CLIENT:
        unsent.append(record.duration_ms - (record.silent_ms or 0))
    unread = [(each.at_ms, each.at_ms + each.length_ms) for each in record.unread or ()]
    return unread + [(at_ms, record.duration_ms) for at_ms in unsent]


def _lanes(record: Record, timeline: Timeline, out: Console) -> Group:
    """A mark's height shows the chunks in its column. A stall is drawn with its cause's first letter."""
    marks = ".:|#" if out.options.ascii_only else "▂▃▄▅▆▇█"
    columns, end = max(20, min(out.width, MAX_COLUMNS) - _LABEL_COLUMNS), max(record.duration_ms, 0.001)

    def column(at_ms: float) -> int:
        return max(0, min(columns - 1, int(at_ms / end * columns)))

    def line(label: str, *cells: str | tuple[str, str]) -> Text:
        return Text.assemble((label.ljust(_LABEL_COLUMNS), "dim"), *cells)

    times = {"produced": timeline.produced_ms, "arrived": timeline.arrived_ms, "sent": timeline.sent_ms}
    lanes = {label: Counter[int]() for label in times}
    for label, lane in lanes.items():
        for at_ms, (before, chunk) in zip(times[label], pairwise([0, *timeline.chunk]), strict=False):
            is_unread = any(each.first_chunk <= chunk <= each.last_chunk for each in record.unread or ())
            if label == "sent" or not is_unread:
                lane[column(at_ms)] += max(1, chunk - before)  # a thinned row stands for several
    most = max(max(lane.values(), default=1) for lane in lanes.values())
    unknown = {x for start, stop in _unknown_ms(record) for x in range(column(start), column(stop) + 1)}

    def cell(label: str, x: int) -> str | tuple[str, str]:
        if chunks := lanes[label][x]:
            return marks[(chunks * len(marks) - 1) // most]
        return (_UNKNOWN, "dim") if x in unknown and label != "sent" else " "

    lines = [line(label, *(cell(label, x) for x in range(columns))) for label in lanes]
    if record.stalls:
        causes = [""] * columns
        for stall in record.stalls:
            first = column(stall.at_ms)
            for x in range(first + 1, max(first + 2, column(stall.at_ms + stall.gap_ms))):
                causes[min(x, columns - 1)] = stall.cause
        lines.append(line("stalls", *((cause[:1] or " ", VERDICT_STYLES.get(cause, "")) for cause in causes)))
    basis = "come from the server's clock" if record.basis is Basis.SERVER_CLOCK else "are estimates"
    key = [f"A higher mark means more chunks. The produced times {basis}."]
    if record.choices:
        key.append(f"The lanes show one of {record.choices} choices.")
    if unknown:
        key.append(f"{_UNKNOWN} means not known: this proxy was not reading, or the chunks were not sent.")
    return Group(*lines, *(line("", (text, "dim")) for text in (parts.axis(end, columns), *key)))


def _stalls(record: Record, notes: list[str]) -> RenderableType:
    made = parts.table("STALLS", "AT", "CHUNK", "GAP", "MODEL'S", "EVIDENCE", right=(1, 2, 3, 4))
    made.columns[-1].no_wrap, made.columns[-1].overflow = False, "fold"
    for stall, note in zip(record.stalls or (), notes, strict=True):
        made.add_row(
            parts.cause(stall.cause, stall.reason),
            duration(stall.at_ms),
            f"{stall.chunk:,}",
            Text(duration(stall.gap_ms), "bold"),
            duration(stall.model_ms),
            Sentences.of(f"{note}: {stall.blocked_by}" if stall.blocked_by else note),
        )
    if (shorter := (record.stall_count or 0) - len(notes)) > 0:
        return Group(made, Text(f"and {count(shorter, 'shorter stall')}, not drawn", "dim"))
    return made


def _spreads(record: Record) -> Table | None:
    made = parts.table("PER CHUNK", "MEAN", "P50", "P95", "P99", "MAX", right=range(1, 6))
    spreads = {"gap, as sent": record.gap_ms, "gap, as produced": record.model_gap_ms}
    for label, each in (spreads | {"wait in this proxy": record.hold_ms}).items():
        if each:
            made.add_row(label, *map(duration, (each.mean, each.p50, each.p95, each.p99, each.max)))
    return made if made.rows else None


def _ttft_parts(record: Record) -> str:
    names = {TtftPart.SERVER: "server and buffer"} if record.verdict is Verdict.UPSTREAM_BUFFER else {}
    return parts.shares({names.get(part, part): ms for part, ms in (record.ttft_parts_ms or {}).items()})


def _facts(record: Record) -> Table:
    times = {
        "to the first token": record.ttft_ms,
        "to the answer after reasoning": record.first_answer_ms,
        "per token": record.tpot_ms,
        "in all": record.duration_ms,
    }
    sizes = {
        "request byte": record.request_bytes,
        "chunk": record.chunks,
        "input token": record.input_tokens,
        "cached token": record.cached_tokens,
        "output token": record.output_tokens,
        "reasoning token": record.reasoning_tokens,
    }
    facts = {
        "model": record.model,
        "tags": ", ".join(f"{tag}={value}" for tag, value in (record.tags or {}).items()),
        "call": record.path and f"{record.method} {record.path} -> {record.status or 'no status'}",
        "error inside": record.error_status and f"as status {record.error_status}",
        "attempt": record.retry and f"{record.retry + 1:,}",
        "timeout": record.timeout_ms and duration(record.timeout_ms),
        "proxy": record.instance,
        "upstream": record.upstream_address,
        "started": f"{record.time}, with {count(record.concurrency, 'request')} running",
        "time": ", ".join(f"{duration(ms)} {what}" for what, ms in times.items() if ms is not None),
        "first token": _ttft_parts(record),
        "size": ", ".join(count(size, noun) for noun, size in sizes.items() if size),
        "finish": record.finish_reason,
        "fluidity": None if record.fluidity is None else percent(record.fluidity),
        "request id": record.request_id,
        "trace id": record.trace_id,
        "server's id": record.upstream_id,
        "inner proxy's id": record.upstream_tap_id,
    }
    return parts.hanging(
        *((Text(label, "dim"), Sentences(safe(value))) for label, value in facts.items() if value)
    )


def _hops(hops: Hops, edge: Record) -> RenderableType:
    made = parts.table("WAITS", "AT", "GAP", *map(str.upper, Party), "", right=range(1, 6))
    firsts = [("first token", hops.first_token)] if hops.first_token else []
    for label, wait in firsts + [("stall", wait) for wait in hops.stalls]:
        most = max(wait.shares_ms.values())
        cells = (Text(duration(ms), "bold" if ms == most else "") for ms in wait.shares_ms.values())
        note = Text("unsure") if wait.unsure else parts.cause(wait.cause or "", wait.reason)
        made.add_row(label, duration(wait.at_ms or None), duration(wait.gap_ms), *cells, note)
    joined = safe(f"The edge's {edge.id} and the inner proxy's {hops.inner_id} match by {hops.joined_by}.")
    return parts.spaced(
        Group(Sentences(hops.headline, "bold"), Text(joined)), made, parts.advice(hops.advice)
    )


def _story(record: Explained, proxy: str = "") -> RenderableType | None:
    if not (told := record.explanation):
        return None
    title = Text.assemble((safe(proxy + told.headline), "bold"), "  ", (safe(record.id), "dim"), "  ")
    return Group(title + parts.state(record), Sentences.of(told.what))


def stream_view(out: Console, record: Shown) -> Group:
    told, inner = record.explanation, record.inner
    assert told
    if record.hops and inner and inner.explanation:
        # The edge's own advice rests on a guess. Two proxies measure each party's share, so it is left out.
        inner_advice = inner.explanation.advice if inner.stall_count else []
        opening = [
            _hops(record.hops, record),
            _story(inner, "Inner proxy: "),
            parts.advice(inner_advice),
            _story(record, "Edge: "),
        ]
    else:
        opening = [_story(record), parts.advice(told.advice)]
    return parts.spaced(
        *opening,
        _lanes(record, record.timeline, out) if record.timeline else None,
        _stalls(record, told.stalls) if record.stalls else None,
        _spreads(record),
        _facts(record),
        parts.prose(f"It cannot be joined with another source. {record.not_joined}")
        if record.not_joined
        else None,
    )
