"""Visit a request: read what the relay has noted, count what is settled, and at its end make its record."""

import math

from tokengap.model.terms import Cause, Outcome, Unmeasured
from tokengap.timing.samples import Samples, Silence
from tokengap.worker.observation import Observation
from tokengap.worker.progress import report_progress
from tokengap.worker.records import describe

_MODEL = Cause.MODEL  # Looking a member up in its enum is slow.


def visit(observed: Observation, now: float, looked_at: float) -> None:
    """Do a bounded amount of measuring, and ask for another visit if there is more."""
    owner, meter, ended_at, more = observed.owner, observed.meter, observed.ended_at, False
    if observed.fixed_target is None:
        choices = observed.request.peek.choices  # this frees the piece of the body that it keeps
        if meter is not None:
            meter.reader.choices, meter.reader.asked_api = choices, observed.request.peek.api
    if meter is not None:
        if observed.flow:
            looked_at = observed.flow.collect()
        more = meter.step()
        owner.note_held_bytes(observed, meter.backlog_bytes + meter.reader.held_bytes)
        if observed.waiting and (meter.unmeasured or not meter.reader.expects_chunks):
            observed.stop_waiting()
    elif observed.conversation:
        more = observed.conversation.step()
        owner.note_held_bytes(observed, observed.conversation.held_bytes)
    if ended_at is not None and not more:
        _finish(observed, ended_at)
        return
    if meter is not None and meter.reader.stream:
        meter.note_load(owner.load, now)
        _count(observed, meter.settle(min(looked_at, observed.blocked_since or math.inf)))
        if observed.waiting and meter.last_sent_at is not None:
            observed.stop_waiting()
            observed.fix_target()
    observed.may_go_to_core = not observed.waiting and observed.stream
    if more:
        owner.visit_soon(observed)
    else:
        since = observed.quiet_since()
        observed.stalled = not observed.waiting and now - (since or now) > observed.budgets().stall_threshold
        report_progress(observed, now, since)


def abandon(observed: Observation) -> None:
    """A visit raised. Go on without measuring, so that the request still gets its record."""
    if (measuring := observed.meter or observed.conversation) and not measuring.unmeasured:
        observed.give_up(Unmeasured.INTERNAL)
    else:
        observed.meter = observed.conversation = None
    observed.request.peek.close()


def _count(observed: Observation, samples: Samples) -> None:
    silences = observed.unreported_silences
    silences += samples.silences
    for stall in samples.stalls:
        if stall.cause is not _MODEL:
            silences.append(Silence(stall.began_at, stall.began_at + stall.seconds, upstreams=False))
    if (samples.table or samples.stalls) and (meter := observed.meter):
        tally = observed.owner.tally(observed.fix_target())
        tally.add_samples(samples, observed.exemplar, sentences=meter.reader.dialect.sentences)


def _finish(observed: Observation, ended_at: float) -> None:
    observed.recorded = True
    owner, meter, outcome = observed.owner, observed.meter, observed.outcome
    if meter:
        complete = outcome is Outcome.OK
        _count(observed, meter.finish(ended_at, complete=complete, blocked_seconds=observed.blocked_seconds))
        outcome, why = meter.judge(outcome)
        observed.error = why or observed.error
    elif outcome is Outcome.OK and (observed.status or 0) >= 500:
        outcome = Outcome.UPSTREAM_ERROR
    mostly_blocked = 2 * observed.blocked_seconds > ended_at - observed.received_at
    if outcome is Outcome.CLIENT_ABORT and mostly_blocked and not (meter and meter.last_sent_at):
        # It did not wait for upstream: its first output was behind what it would not take.
        outcome, observed.error = Outcome.CLIENT_TIMEOUT, "the client had stopped reading, and then left"
    observed.fix_target()
    finished = describe(observed, outcome, ended_at)
    record = finished.record
    owner.tally(finished.target).add_record(record, observed.exemplar)
    last_at = meter.last_arrived_at if meter else None
    if (
        last_at
        and record.stalls
        and any(stall.open and stall.cause is Cause.MODEL for stall in record.stalls)
    ):
        observed.unreported_silences.append(Silence(last_at, ended_at))
    lasted_long = record.duration_ms > observed.budgets().stall_threshold * 1000
    if observed.progress_reported or record.stream or lasted_long:
        report_progress(observed, ended_at, None)
    observed.meter = observed.conversation = observed.upgrade = None
    owner.record(observed, finished)
