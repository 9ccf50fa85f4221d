"""Build the record of a request that has ended, or that is still running."""

from tokengap.ipc.messages import Finished
from tokengap.model.record import LOG_VERSION, Record
from tokengap.model.terms import Api, Outcome
from tokengap.model.units import iso_time, ms
from tokengap.worker.observation import Observation

MAX_PATH_CHARS = 1024
SLOW_UPLOAD_SECONDS = 0.1


def describe(observed: Observation, outcome: Outcome | None, until: float) -> Finished:
    request, meter, target = observed.request, observed.meter, observed.target()
    record = Record(
        v=LOG_VERSION,
        id=observed.id,
        request_id=request.request_id,
        trace_id=request.trace_id,
        upstream_tap_id=observed.upstream_tap_id,
        connection_id=observed.connection.id if observed.connection else None,
        instance=observed.owner.settings.instance,
        upstream_address=observed.upstream_address,
        served_by=observed.served_by,
        time=iso_time(observed.started, "milliseconds"),
        method=request.method,
        path=request.path[:MAX_PATH_CHARS] or None,
        status=observed.status,
        outcome=outcome,
        error=observed.error,
        setup_fault=observed.setup_fault,
        model=target.model,
        api=target.api,
        tags=observed.tags or None,
        concurrency=observed.concurrency,
        duration_ms=ms(until - observed.received_at),
        request_bytes=request.stated_bytes or request.body_bytes or None,
        retry=request.retry,
        stream=False,
    )
    if meter:
        meter.fill(record)
    else:
        record.chunks = 0
        record.unmeasured = observed.conversation.unmeasured if observed.conversation else None
    if outcome is Outcome.OK and _is_empty(observed, record):
        record.empty = request.peek.expects_output
    record.stream_asked = not record.stream and request.peek.asks_for_stream
    upload_seconds = (observed.uploaded_at or 0) - observed.received_at
    if not record.chunks and upload_seconds > SLOW_UPLOAD_SECONDS:
        record.upload_ms = ms(upload_seconds)
    timeline = meter.timeline if meter and record.chunks else None
    return Finished(record, target, observed.started, observed.received_at, timeline, request.trace_context)


def _is_empty(observed: Observation, record: Record) -> bool:
    meter = observed.meter
    if observed.bodiless or (meter and meter.reader.bodiless and not meter.unmeasured):
        # Other successes, such as 202, have no body by design.
        return record.status == 200 and record.method == "POST" and record.api is not Api.OTHER
    return meter is not None and meter.empty


def describe_running(observed: Observation, now: float, *, with_timeline: bool) -> Finished:
    if observed.meter:  # or the silence would be as old as the last visit
        if observed.flow:
            observed.flow.collect()
        observed.meter.step()
    described = describe(observed, None, now)
    record, budgets = described.record, observed.budgets()
    record.live, record.waiting = True, observed.waiting
    if since := observed.quiet_since():
        record.silent_ms, record.silent_for = ms(max(0.0, now - since)), observed.excuse()
        limit = budgets.ttft_p99_budget if observed.waiting else budgets.stall_threshold
        record.overdue = now - since > limit and record.meant_as_stream
    if not with_timeline:
        described.timeline = None
    return described
