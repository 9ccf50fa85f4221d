"""What one request showed: its figures, whether its chunks were held, or why it shows nothing."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
import orjson

from tokengap.model.record import Record
from tokengap.model.terms import Api
from tokengap.timing.bursts import TOGETHER_SECONDS
from tokengap.timing.meter import Meter
from tokengap.timing.moments import Delay
from tokengap.timing.track import Thresholds
from tokengap.tools.probe import holds
from tokengap.tools.probe.holds import MIN_ARRIVALS, Hold
from tokengap.tools.probe.recording import Recording
from tokengap.tools.probe.sides import Sides, compare

_STATUS_HINTS = {
    (301, 302, 303, 307, 308): "redirects are not followed, so give the final URL",
    (400, 422): "check --model, --api and --body, and http:// against https://",
    (401, 403): "give a key that it accepts, with --api-key-env or --header",
    (404, 405): "check the URL, --api and --model",
    (429,): "it is limiting requests, so try again later",
    (502, 503, 504): "it, or the server behind it, is down or overloaded",
}
_UNMEASURED = {
    "encoding": "its Content-Encoding cannot be decoded",
    "format": "its stream is in a format that tokengap does not read",
    "too_large": "one of its events is too large to read",
}


@dataclass
class Run:
    recording: Recording
    stall_ms: float
    fields: dict[str, Any] = field(default_factory=dict)
    timeline: dict[str, Any] = field(default_factory=dict)  # `sent_ms` is when the probe read each chunk
    seen: Hold | None = None  # by the probe alone
    flaw: str | None = None  # why seeing no hold proves nothing
    sides: Sides | None = None

    def add_proxy_record(self, record: Mapping[str, Any]) -> None:
        if self.seen and record.get("timeline") and "verdict" in record:
            chunks = self.fields["chunks"]
            self.sides = compare(record, chunks, self.timeline, self.recording, self.stall_ms)

    @property
    def held_sides(self) -> list[str]:
        """From the model outwards, with a buffer ahead of a hiccup."""
        found = self.sides.holds if self.sides else {}
        return sorted((side for side in found if found[side].held), key=lambda s: not found[s].throughout)

    @property
    def hold(self) -> Hold | None:
        """The best evidence that chunks were held, if there is any."""
        if self.sides and self.held_sides:
            return self.sides.holds[self.held_sides[0]]
        return self.seen if self.seen and self.seen.held else None

    @property
    def longest_hold(self) -> Hold | None:
        """Where there are two buffers, `hold` is the first one's."""
        found = [self.sides.holds[side] for side in self.held_sides] if self.sides else []
        return max(found, key=lambda hold: hold.longest_ms, default=self.hold)

    @property
    def problem(self) -> str | None:
        return None if self.hold else self.flaw

    @property
    def through_proxy(self) -> bool:
        return bool(self.sides or self.recording.header("x-tokengap-id"))

    @property
    def longest_gap_ms(self) -> float:
        return float(self.fields.get("gap_ms", {}).get("max", 0.0))

    @property
    def mostly_stalled(self) -> bool:
        read = self.timeline["sent_ms"]
        return bool(2 * self.fields["stall_ms"].get("model", 0.0) > read[-1] - read[0] > 0)


def measure(recording: Recording, stall_seconds: float) -> Run:
    run = Run(recording, stall_seconds * 1000)
    if recording.status is None:
        run.flaw = recording.failure
        return run
    if not 200 <= recording.status < 300:
        run.flaw = _refusal(recording, recording.status)
        return run
    content = recording.header("content-type"), recording.header("content-encoding")
    meter = Meter(recording.path, *content, received_at=0.0, thresholds=Thresholds(stall=stall_seconds))
    for at, data in recording.reads:
        # The meter charges these waits to `proxy`, which here is the probe itself.
        since = recording.unread_since(at)
        meter.feed(data, at, at, None if since is None else Delay(unread_since=since))
    meter.finish(recording.ended_at, complete=not (recording.failure or recording.stopped))
    record = Record(v=1, id="", time="", model="", api=Api.OTHER, concurrency=1, duration_ms=0, stream=False)
    meter.fill(record)
    run.fields = msgspec.to_builtins(record)
    for name in ("v", "id", "time", "model", "api", "concurrency", "duration_ms"):
        del run.fields[name]
    if "verdict" in run.fields:
        run.timeline = meter.timing.timeline.fields()
        run.seen = holds.on_arrival(run.fields, run.timeline, run.stall_ms)
    run.flaw = _flaw(run, meter)
    return run


def _refusal(recording: Recording, status: int) -> str:
    """Only the error's code is quoted. Its message can repeat the key or the prompt."""
    code = ""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        error = orjson.loads(b"".join(data for _, data in recording.reads))["error"]
        words = (str(error.get(name)) for name in ("code", "type"))
        code = next(
            (f" ({word})" for word in words if re.fullmatch(r"[a-z]{1,14}(_[a-z]{1,14}){1,4}", word)), ""
        )
    hint = next((f"; {hint}" for statuses, hint in _STATUS_HINTS.items() if status in statuses), "")
    return f"it answered {status}{code}{hint}"


def _flaw(run: Run, meter: Meter) -> str | None:
    recording, chunks = run.recording, run.fields.get("chunks", 0)
    count = f"{chunks} chunk{'s' * (chunks != 1)}"
    if meter.unmeasured:
        return _UNMEASURED.get(meter.unmeasured, "its stream could not be read")
    if meter.reader.dialect.failed:
        return f"the server sent an error after {count}"
    if recording.failure and not meter.answered:
        return f"{recording.failure} after {count}"
    if not run.fields["stream"] and not recording.stopped:
        return "its answer is not a stream; check the URL and --api, and that this hop allows streaming"
    if run.fields.get("verdict") == "proxy":
        return "the probe itself was kept from running; try from a machine that is less busy"
    if run.seen and run.fields["verdict"] != "upstream_buffer" and _trickled(run.timeline["sent_ms"]):
        return None
    if recording.stopped:
        return f"only {count} came in the time allowed; try a longer --timeout"
    if not chunks:
        return "its stream held no generated output; check --model and --body"
    return f"the answer ({count}) was too short or too quick to judge; ask for more with --tokens or --body"


def _trickled(read_ms: list[float]) -> bool:
    """A very fast model's chunks follow each other too closely to count as separate arrivals."""
    ticks = {int(at / (TOGETHER_SECONDS * 1000)) for at in read_ms}
    return holds.arrivals(read_ms) >= MIN_ARRIVALS or len(ticks) >= 5 * MIN_ARRIVALS
