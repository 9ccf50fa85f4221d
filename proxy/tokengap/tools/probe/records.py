"""Fetch the proxy's record of a request that the probe has just made."""

import asyncio
import re
from time import monotonic
from typing import Any

from tokengap.tools.probe.recording import Recording
from tokengap.tools.terminal import admin_client

_ENDING_SECONDS = 5.0  # for a live request to get its record
_REPORT_SECONDS = 0.5  # a record on its way from a worker is neither live nor stored
_POLL_SECONDS = 0.05


async def check(admin: str, token: str | None) -> None:
    """Raises AdminError before any model is put to work."""
    if await admin_client.fetch(admin, "/api/streams", token, {"q": "probe-none"}) is None:
        raise admin_client.AdminError(f"{admin} is not a tokengap admin port; that is --admin-listen")


async def find(admin: str, token: str | None, recording: Recording) -> dict[str, Any] | None:
    """None if the request did not go through this proxy."""
    began = monotonic()
    while True:
        record = await _look(admin, token, recording)
        if record and not record.get("live"):
            return record
        if monotonic() - began > (_ENDING_SECONDS if record else _REPORT_SECONDS):
            return None
        await asyncio.sleep(_POLL_SECONDS)


async def _look(admin: str, token: str | None, recording: Recording) -> dict[str, Any] | None:
    """A gateway may drop the proxy's id from the response, or ours from the request. Either will do."""
    id = recording.header("x-tokengap-id")
    record: dict[str, Any] | None = None
    if re.fullmatch(r"[0-9a-f]{1,64}", id):
        record = await admin_client.fetch(admin, f"/api/streams/{id}", token)
    if record is None:
        lists = await admin_client.fetch(admin, "/api/streams", token, {"q": recording.request_id}) or {}
        if found := [*lists.get("live", ()), *lists.get("recent", ())]:
            record = await admin_client.fetch(admin, f"/api/streams/{found[0]['id']}", token)
    return record
