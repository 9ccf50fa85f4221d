"""Measure one request: its figures, whether its chunks were held, or why it shows nothing."""

from dataclasses import dataclass, field

from tokengap.model.record import LOG_VERSION, Record, Timeline
from tokengap.model.terms import Api, Verdict
from tokengap.model.units import count, ms
from tokengap.path import words
from tokengap.path.recording import Recording
from tokengap.timing.held import MIN_ARRIVALS, TOGETHER_SECONDS, Hold, hold_on_arrival
from tokengap.timing.meter import Meter
from tokengap.timing.moments import Delay
from tokengap.timing.samples import Thresholds

MAX_BYTES = 64 << 20  # of an answer, once it is decompressed


def _blank() -> Record:
    return Record(
        v=LOG_VERSION, id="", time="", model="", api=Api.OTHER, concurrency=1, duration_ms=0, stream=False
    )


@dataclass
class Run:
    """One measured request.

    `record` and `timeline` are measured at the client, so `sent_ms` is when a chunk was read.
    """

    recording: Recording
    stall_ms: float
    record: Record = field(default_factory=_blank)
    timeline: Timeline = field(
        default_factory=lambda: Timeline(chunk=[], produced_ms=[], arrived_ms=[], sent_ms=[])
    )
    seen: Hold | None = None  # what the client's own times show
    flaw: str | None = None  # why seeing no hold proves nothing

    @property
    def hold(self) -> Hold | None:
        """Give the evidence that chunks were held, if there is any."""
        return self.seen if self.seen and self.seen.held else None

    @property
    def problem(self) -> str | None:
        return None if self.hold else self.flaw


def measure(recording: Recording, stall_seconds: float) -> Run:
    run = Run(recording, stall_seconds * 1000)
    if not recording.accepted:
        run.flaw = words.refusal(recording) if recording.status else recording.failure
        return run
    if recording.is_larger_than(MAX_BYTES):
        run.flaw = words.TOO_LARGE.format(mebibytes=MAX_BYTES >> 20)
        return run
    content = recording.header("content-type"), recording.encoding
    meter = Meter(recording.path, *content, received_at=0.0, thresholds=Thresholds(stall=stall_seconds))
    for at, data in recording.reads:
        # The meter charges these waits to `proxy`, which here is the probe itself.
        since = recording.unread_since(at)
        meter.feed(data, at, at, None if since is None else Delay(unread_since=since))
    meter.finish(recording.ended_at, complete=not (recording.failure or recording.stopped))
    meter.fill(run.record)
    if run.record.verdict:
        run.timeline = meter.timeline.columns()
        run.seen = hold_on_arrival(run.record, run.timeline, run.stall_ms)
    if flaw := _flaw(run, meter):
        chunks = count(run.record.chunks or 0, "chunk")
        run.flaw = flaw.format(chunks=chunks, reason=meter.unmeasured, failure=recording.failure)
    return run


def _flaw(run: Run, meter: Meter) -> str | None:
    recording, record = run.recording, run.record
    if meter.unmeasured:
        return words.UNREADABLE
    if meter.reader.dialect.failed:
        return words.SENT_AN_ERROR
    if recording.failure and not meter.answered:
        return words.CUT
    if not record.stream and not recording.stopped:
        return words.NOT_A_STREAM
    if record.verdict is Verdict.PROXY:
        return words.KEPT_FROM_RUNNING
    arrivals = {at // ms(TOGETHER_SECONDS) for at in run.timeline.sent_ms}
    if len(arrivals) >= MIN_ARRIVALS:
        return None
    if recording.stopped:
        return words.TIMED_OUT
    return words.TOO_SHORT if record.chunks else words.NO_OUTPUT
