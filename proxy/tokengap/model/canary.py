"""The canary: a paced stream that the proxy answers itself, to show what lies between it and its clients.

Each chunk's text is the time at which it was written. So the clock survives a gateway that rebuilds
events, and a proxy that falls behind does not pass for a buffer.
"""

import re
from dataclasses import dataclass, field

HEADER = "X-Tokengap-Canary"
HINT_HEADER = "X-Tokengap-Canary-Headers"

# The pace and size of a real answer, for long enough to fill a buffer of 16 KB twice.
CHUNKS = 150
CADENCE_SECONDS = 0.02
EVENT_BYTES = 250
FIRST_EVENT_BYTES = 1024  # Caddy 2.6 compresses only if the first read is large, as a real server's often is

# A proxy written in Go, such as Caddy, may cut an answer that begins before it has finished with the request.
ANSWER_AFTER_SECONDS = 0.1

MARK = re.compile(rb"canary@(\d{1,6}\.\d{4})s")


@dataclass
class StreamHeaders:
    """It has the headers of an upstream's latest real stream in each format. The very latest is last."""

    upstream: str
    by_format: dict[str, dict[str, str]] = field(default_factory=dict)


def mark(seconds: float) -> str:
    """Return the text of a chunk that is written this long after the answer began."""
    return f" canary@{seconds:.4f}s"
