"""The log of a proxy that stopped half an hour ago, and had an outage in the night."""

from tests.support.timed import paced, request, stream, write_log

HOUR = 3600


def failed(**fields):
    return request(status=503, outcome="upstream_error", stream=False, chunks=0, **fields)


def day_records(hours=10, **fields):
    """A request ends every 30 s. The 20 from just over six hours ago failed."""
    return [
        failed(ago=ago, **fields) if 6 * HOUR < ago <= 6 * HOUR + 600 else stream(paced(5), ago=ago, **fields)
        for ago in range(hours * HOUR + 30, HOUR // 2, -30)
    ]


def day_log(path, **fields):
    return write_log(path, *day_records(**fields))
