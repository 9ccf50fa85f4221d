"""Numbers and advice in words, for the sentences that the page and the terminal share.

No sentence holds text that a caller chose. `Backticks` mark what to type.
"""

CULPRITS = {
    "model": "the model",
    "upstream_buffer": "a buffer before this proxy",
    "proxy": "this proxy",
    "client": "the client",
}
ADVICE = {
    "model": "Look at the model server: its queue, preemptions and KV cache use, and long prompts arriving.",
    "upstream_buffer": (
        "Find the hop with `tokengap probe MODEL_URL HOP_URL`. Usual fixes: `proxy_buffering off`"
        " for nginx, `option http-no-delay` for HAProxy, and no compression of streams."
    ),
    "proxy": (
        "Check this proxy's CPU limit and throttling, and `tokengap_loop_lag_seconds`."
        " If a worker fills its core, raise `--workers`."
    ),
    "client": "Look at the caller: slow work inside its read loop, or a slow link to it.",
}
SLOW_START_ADVICE = (
    "Look at the model server's queue and at prompt lengths: both come before the first token."
)


def duration(milliseconds: float) -> str:
    seconds = milliseconds / 1000
    for limit, text in (
        (0.000995, f"{milliseconds:.2f} ms"),
        (0.00995, f"{milliseconds:.1f} ms"),
        (0.9995, f"{milliseconds:.0f} ms"),
        (9.995, f"{seconds:.2f} s"),
        (99.95, f"{seconds:.1f} s"),
        (5970, f"{seconds / 60:.1f} min"),
    ):
        if seconds < limit:
            return text
    return f"{seconds / 3600:.1f} h"


def span(seconds: float) -> str:
    """A round length of time, such as a window or an age."""
    for least, unit, name in ((2 * 86400, 86400, "d"), (2 * 3600, 3600, "h"), (60, 60, "min")):
        if seconds >= least:
            return f"{seconds // unit:.0f} {name}"
    return f"{max(0, seconds) // 1:.0f} s"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(part: float, whole: float) -> str:
    """Never 0% for some, nor 100% for not quite all."""
    share = 100 * part / whole
    if 0 < share < 0.1:
        return "<0.1%"
    return f"{share:.1f}%" if 0 < share < 9.95 else f"{min(share, 99 if part < whole else 100):.0f}%"
