"""The known buffers, and what to do about each. Every view takes its advice about a buffer from here.

A fix is a clause, to follow a semicolon. `Backticks` mark what to type.
"""

from typing import NamedTuple

from tokengap.model.terms import Reason


class Buffer(NamedTuple):
    product: str  # as `probe --json` has it
    name: str
    shapes: tuple[Reason, ...]
    sign: str  # how it shows
    fix: str

    @property
    def hint(self) -> str:
        """Return the fix, worded for a buffer that is only suspected."""
        return f"if it is {self.name}, {self.fix}"


NGINX = Buffer(
    "nginx",
    "nginx",
    (Reason.SIZE, Reason.WHOLE),
    "Bursts of 4096 bytes, or 16 KB with TLS. With `gzip on`, the whole answer at once.",
    "try `proxy_buffering off`",
)
SECOND_NGINX = Buffer(
    "nginx",
    "a second nginx",
    (),
    "Like nginx, although the server sends `X-Accel-Buffering: no`. The first nginx drops that header.",
    f"{NGINX.fix} on that nginx, or `proxy_pass_header X-Accel-Buffering` on the first one",
)
HAPROXY = Buffer(
    "haproxy", "HAProxy", (Reason.TIMER,), "A burst every 220 ms or so.", "try `option http-no-delay`"
)
CADDY = Buffer(
    "caddy",
    "Caddy",
    (Reason.WHOLE,),
    "With `encode` in Caddy 2.6, the whole answer at once, compressed, if the first read is over 512 bytes.",
    "remove `encode` from this route, or try Caddy 2.11.2 or later",
)
TRAEFIK = Buffer(
    "traefik",
    "Traefik",
    (Reason.WHOLE,),
    "The headers and the whole answer at once. No header shows that it is Traefik.",
    "remove the `buffering` middleware from this route",
)
ENVOY = Buffer(
    "envoy",
    "Envoy",
    (Reason.WHOLE,),
    "The headers and the whole answer at once. Envoy streams by default, so a filter is the cause.",
    "remove the filter that reads the whole body: ext_proc with `response_body_mode: BUFFERED`, Lua's"
    " `body()`, or a Wasm plugin",
)
STARLETTE = Buffer(
    "starlette",
    "Starlette",
    (Reason.WHOLE,),
    "The whole answer at once, compressed.",
    "remove `GZipMiddleware`, or try Starlette 0.46 or later (1.11.2 for NDJSON)",
)
STREAM_INTERVAL = Buffer(
    "vllm",
    "a server that is set to merge tokens",
    (Reason.MERGED,),
    "The same number of tokens in every event.",
    "set vLLM's or SGLang's `--stream-interval` to 1",
)
FRONT_END = Buffer(
    "vllm",
    "an API server that cannot keep up with its engine",
    (Reason.MERGED,),
    "An occasional stall, and then all the waiting tokens in one event.",
    "give the API process more CPU, or raise vLLM's `--api-server-count`",
)
GATEWAY = Buffer(
    "gateway",
    "a gateway that merges events",
    (Reason.MERGED,),
    "Fewer and longer events than the server sent, or only one.",
    "turn off its output filter or guardrail, or set the filter to stream",
)
IN_FRONT = (NGINX, SECOND_NGINX, HAPROXY, CADDY, TRAEFIK, ENVOY, GATEWAY)  # can be on either side of us
KNOWN = (STREAM_INTERVAL, FRONT_END, *IN_FRONT, STARLETTE)

COMPRESSION_FIX = "turn off that hop's compression for text/event-stream and application/x-ndjson"
_SUSPECTS = {
    Reason.SIZE: "a response buffer of a fixed size",
    Reason.TIMER: "a flush interval, or something that batches chunks",
    Reason.WHOLE: "something that reads a response to its end, such as compression, a filter or a cache",
    Reason.MERGED: "something that puts many tokens into one event",
    None: "response buffering, compression, a content filter or a link that loses packets",
}


def fix_for(shape: Reason | None) -> str:
    """Return a fix that names no product. It depends only on the shape of the bursts, if that is known."""
    return f"check that hop for {_SUSPECTS[shape]}"


def usual_fixes(shape: Reason | None = None, among: tuple[Buffer, ...] = KNOWN) -> str:
    """Return sentences with the fixes of the buffers that have this shape, or of the commonest ones."""
    known = [each for each in among if shape in each.shapes] or [NGINX, HAPROXY, CADDY, TRAEFIK, ENVOY]
    return " ".join(f"For {each.name}, {each.fix}." for each in known)


def advice(shape: Reason | None = None) -> str:
    """Return sentences about a buffer between the model and the proxy."""
    find = "To find the hop that buffers, run `tokengap probe` with the URLs of the model and each hop."
    return f"{find} Then {fix_for(shape)}. {usual_fixes(shape)}"
