"""/metrics."""

import asyncio
from contextlib import suppress
from time import monotonic

from aiohttp import web

from tokengap.export import prometheus
from tokengap.export.series import Family

# Work comes in short turns, so that a worker on this core never waits out a whole time slice of ours.
TURN_SECONDS = 0.0002
PAUSE_SECONDS = 0.001
WRITE_BYTES = 16 << 10


async def respond(request: web.Request, families: list[Family]) -> web.StreamResponse:
    content_type = prometheus.content_type(request.headers.get("Accept", ""))
    response = web.StreamResponse(headers={"Content-Type": content_type, "Vary": "Accept, Accept-Encoding"})
    if request.method == "HEAD":
        return response
    offers = request.headers.get("Accept-Encoding", "").replace(" ", "").lower().split(",")
    if any(offer.partition(";")[0] == "gzip" and not offer.rstrip("0.").endswith("q=") for offer in offers):
        response.enable_compression(web.ContentCoding.gzip)
    text, pause_at = bytearray(), 0.0
    with suppress(ConnectionError):
        await response.prepare(request)
        for part in prometheus.text(families, openmetrics=content_type == prometheus.OPENMETRICS_TYPE):
            text += part
            if len(text) > WRITE_BYTES:
                await response.write(bytes(text))
                text.clear()
            if monotonic() > pause_at:
                await asyncio.sleep(PAUSE_SECONDS)
                pause_at = monotonic() + TURN_SECONDS
        await response.write_eof(bytes(text))
    return response
