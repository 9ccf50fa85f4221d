"""Tell the supervisor how far a request for output has got."""

from tokengap.ipc.messages import Progress
from tokengap.model.terms import UNKNOWN_MODEL, Api
from tokengap.worker.observation import Observation

_OTHER = Api.OTHER  # Looking a member up in its enum is slow.


def report_progress(observed: Observation, seen_at: float, quiet_since: float | None) -> None:
    meter, target, is_stream = observed.meter, observed.target(), observed.stream
    stream = is_stream or (observed.waiting and observed.request.peek.asks_for_stream)
    generates = target.api is not _OTHER
    if stream or observed.progress_reported or (generates and observed.request.method == "POST"):
        progress = Progress(
            id=observed.id,
            target=target,
            tags=observed.tags,
            served_by=observed.served_by,
            upstream_address=observed.upstream_address,
            body_bytes=observed.request.body_bytes,
            stream=stream,
            flowing=is_stream and (not observed.waiting or (generates and target.model != UNKNOWN_MODEL)),
            waiting=observed.waiting,
            ended=observed.recorded,
            received_at=observed.received_at,
            seen_at=seen_at,
            first_at=meter.first_arrived_at if meter else None,
            last_at=meter.last_arrived_at if meter else None,
            quiet_since=quiet_since,
            excused=observed.excuse() is not None,
            silences=observed.unreported_silences,
        )
        observed.owner.report.note(progress)
        observed.progress_reported, observed.unreported_silences = True, []
