"""The certificates that the supervisor's own requests trust."""

import ssl
from functools import cache


@cache
def system_trust() -> ssl.SSLContext:
    """In this process, aiohttp's own context lacks the system's certificates."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context
