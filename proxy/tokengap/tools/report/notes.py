"""What a reader must know about the logs behind a report. The text and the HTML page both show this."""

from collections.abc import Iterator

from tokengap.model.units import count, duration
from tokengap.tools.report.document import Document


def unread(report: Document) -> Iterator[str]:
    """Say what could not be read as the proxy wrote it."""
    for log in report.logs:
        name = log["name"]
        for skipped in log["skipped"]:
            lines, numbers = skipped["count"], skipped["first_lines"]
            where = ", ".join(map(str, numbers)) + (", ..." if lines > len(numbers) else "")
            noun = "line" if lines == 1 else "lines"
            yield f"{name}: skipped {lines:,} {noun} ({skipped['reason']}): {noun} {where}"
        if "damage" in log:
            yield f"{name}: stopped after line {log['lines']}: {log['damage']}"
        if terms := log.get("unknown_terms"):
            yield f"{name}: this version does not know {', '.join(terms)}; upgrade tokengap"
        for assumed in log.get("assumed", ()):
            yield f"{name}, {count(assumed['records'], 'record')}: {assumed['text']}"


def during(since: str, until: str) -> str:
    """For example: 2026-12-25 10:00:00 to 10:05:00 UTC."""
    (day, start), (last_day, end) = (each.removesuffix("Z").split("T") for each in (since, until))
    return f"{day} {start} to {end if day == last_day else f'{last_day} {end}'} UTC"


def _no_records(report: Document) -> Iterator[str]:
    if not report.no_records:
        return
    longest, *shorter = report.no_records
    more = f" and in {count(len(shorter), 'shorter period')} (see --json)" if shorter else ""
    yield (
        f"The log has no records from {during(longest.since, longest.until)}"
        f" ({duration(longest.seconds * 1000)}){more}. The proxy was down, a part of the log is missing, or"
        " no requests came. The figures leave that time out."
    )


def warnings(report: Document) -> Iterator[str]:
    """Say what may make the figures wrong, also those of the baseline."""
    yield from unread(report)
    yield from _no_records(report)
    if report.rejudged:
        yield (
            f"{count(report.rejudged, 'request')} had another result in the log. To judge by the proxy's own"
            " budgets, pass its --config."
        )
    if report.baseline:
        yield from (f"In the baseline: {each}" for each in warnings(report.baseline))


def left_out(report: Document) -> Iterator[str]:
    whole = report.all
    unjudged = whole.requests - whole.goodput.callers
    for number, noun, figures, why in (
        (report.left_out, "request", "the report", f"not matching {' '.join(report.chosen)}"),
        (report.other_requests, "request", "all figures", "not for generation, such as health checks"),
        (unjudged, "request", "goodput", "with a 4xx other than 429, or whose client left early"),
        (whole.unmeasured_streams, "stream", "TTFT and TBT", "that the proxy relayed but could not read"),
        (whole.ended_waiting, "request", "TTFT", "that ended before any output"),
        (whole.sentence_streams, "stream", "TBT", "of an API that sends whole sentences"),
    ):
        if number:
            yield f"Left out of {figures}: {count(number, noun)} {why}."
