"""Lay the proxy's timeline of a request beside the probe's, to see on which side chunks were held.

The two clocks need not agree. The chunk that came fastest from the proxy is taken not to have been held.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokengap.tools.probe import holds
from tokengap.tools.probe.holds import Hold
from tokengap.tools.probe.recording import Recording

BEFORE, INSIDE, AFTER = "before_proxy", "proxy", "after_proxy"
WORDS = {BEFORE: "before the proxy", INSIDE: "in the proxy", AFTER: "after the proxy"}


@dataclass(frozen=True)
class Sides:
    record: Mapping[str, Any]
    holds: dict[str, Hold]  # from the model outwards; AFTER is absent if the chunks could not be paired
    after_ms: dict[int, float]  # by chunk
    transit_ms: float | None  # what even the fastest chunk took: a round trip, and any constant delay


def compare(
    record: Mapping[str, Any], chunks: int, ours: Mapping[str, Any], recording: Recording, stall_ms: float
) -> Sides:
    theirs = record["timeline"]
    inside = [sent - at for at, sent in zip(theirs["arrived_ms"], theirs["sent_ms"], strict=True)]
    found = {BEFORE: holds.on_arrival(record, theirs, stall_ms)}
    # A proxy that waits for its client to take a chunk is not the one holding it.
    waited = "client" in record.get("stall_ms", ())
    found[INSIDE] = holds.of_delays(
        [] if waited else inside, stall_ms, measured=True, stalled="proxy" in record.get("stall_ms", ())
    )
    # A gateway that merges or splits events leaves no chunk to pair with its original.
    if not (record["chunks"] == chunks or (recording.stopped and record["chunks"] > chunks)):
        return Sides(record, found, {}, None)

    left = dict(zip(theirs["chunk"], theirs["arrived_ms" if waited else "sent_ms"], strict=True))
    read = {chunk: at for chunk, at in zip(ours["chunk"], ours["sent_ms"], strict=True) if chunk in left}
    transit = min(at - left[chunk] for chunk, at in read.items())
    after = {}
    for chunk, at in read.items():
        since = recording.unread_since(at / 1000)
        after[chunk] = round(max(0.0, (at if since is None else since * 1000) - left[chunk] - transit), 3)
    found[AFTER] = holds.of_delays(list(after.values()), stall_ms, measured=True)
    return Sides(record, found, after, max(0.0, transit))
