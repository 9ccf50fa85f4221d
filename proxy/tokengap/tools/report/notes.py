"""What a reader must know about the logs behind a report, in sentences for the text and the page."""

from collections.abc import Iterator

from tokengap.model.units import count
from tokengap.tools.report.document import Document


def unread(report: Document) -> Iterator[str]:
    """Return what could not be read as it was written."""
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


def troubles(report: Document) -> Iterator[str]:
    yield from unread(report)
    if report.rejudged:
        yield (
            f"{count(report.rejudged, 'request')} had another result in the log. To judge by the proxy's own"
            " budgets, pass its --config."
        )


def left_out(report: Document) -> Iterator[str]:
    whole = report.all
    for number, noun, why in (
        (report.left_out, "request", f"outside {' '.join(report.chosen)}"),
        (report.other_requests, "request", "not for generation, such as health checks and embeddings"),
        (
            whole.requests - whole.goodput.callers,
            "request",
            "from goodput: another 4xx, or the client left early",
        ),
        (whole.unmeasured_streams, "stream", "relayed but not understood, so with no TTFT or gaps"),
        (whole.ended_waiting, "request", "given up before any output, which TTFT cannot count"),
        (whole.sentence_streams, "stream", "from TBT, as their API sends whole sentences"),
    ):
        if number:
            yield f"Left out: {count(number, noun)} {why}"
