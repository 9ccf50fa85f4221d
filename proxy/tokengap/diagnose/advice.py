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
