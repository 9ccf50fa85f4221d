"""Each harm in words, and what to do about it. `Backticks` mark names and what to type.

Advice serves one request and a finding about many alike. It gives the likeliest fix first, and says so where
the evidence does not show the cause.
"""

from typing import NamedTuple

from tokengap.model.circumstance import Circumstance
from tokengap.model.judgement import WORKER_DIED, Harm
from tokengap.model.terms import Cause, Outcome, Reason, Result, SetupFault, TtftPart
from tokengap.wording import buffers


class Words(NamedTuple):
    says: str  # follows "20 of 40 callers", with verbs in braces; for a reason or a part, follows "mostly"
    advice: str


CULPRITS = {
    Cause.MODEL: "the model",
    Cause.UPSTREAM_BUFFER: "a buffer before this proxy",
    Cause.PROXY: "this proxy",
    Cause.CLIENT: "the client",
}
AFTER_THE_PROXY = (
    "If users still see stutter, look for a buffer after this proxy: run `tokengap probe URL` from their"
    " side."
)
CUT_PROMPT = (
    "If the request was only text, raise the server's context length. Past that length Ollama drops the start"
    " of a conversation, and reports no error: set `OLLAMA_CONTEXT_LENGTH`, or `num_ctx` in the request."
)
_ERROR_BODY = "Read the error that a caller got, since this proxy does not keep it."
_CLIENT_ERRORS = {
    400: f"{_ERROR_BODY} Look for a model that was withdrawn, a parameter that it does not take, or a prompt"
    " over its context length. Some providers also answer 400 to a bad key, or to an account without credit.",
    401: "Check the key that callers or the gateway send: it may have expired or been rotated.",
    402: "Check the account's credit with the provider.",
    403: "Check that the key may still use this model, from this place.",
    404: "Check that the model is loaded under this name, and that the path is right.",
    405: "Check the callers' base URL, and `--upstream`: this path does not take their method.",
    408: "Look for a slow upload, or for a timeout in a gateway upstream. LiteLLM answers 408 when the model"
    " takes too long.",
    410: "The model or this API was withdrawn. Move callers to the one that replaces it.",
    413: "The body is too large for upstream or for a hop. Raise that limit (`client_max_body_size` in"
    " nginx), or send less.",
    415: "Check the `Content-Type` and `Content-Encoding` that callers send.",
    422: f"{_ERROR_BODY} It names the field that upstream does not accept. TGI also answers 422 to a prompt"
    " that is too long.",
    424: "Read the model server's log. TGI and Bedrock answer 424 when the model itself fails.",
    431: "The headers are too large. Look for large cookies or tokens.",
}
SETUP_FAULTS = {  # `says` follows "20 connections" for a protocol, and "20 of 40 callers" otherwise
    SetupFault.HTTP2: Words(
        "spoke HTTP/2",
        "Have the mesh or gateway speak HTTP/1.1 to this proxy. In Envoy, give the cluster"
        " `explicit_http_config: {http_protocol_options: {}}`. In Istio, name the Service's port `http`, and"
        " set `h2UpgradePolicy: DO_NOT_UPGRADE`.",
    ),
    SetupFault.PROXY_PROTOCOL: Words(
        "spoke the PROXY protocol", "Turn the PROXY protocol off in the load balancer, for this backend."
    ),
    SetupFault.TLS: Words(
        "spoke TLS to a plain port", "Have callers use `http://`, or start this proxy with `--tls-cert`."
    ),
    SetupFault.PLAIN_HTTP: Words(
        "did not speak TLS",
        "This proxy has `--tls-cert`. Have callers use `https://`, without the PROXY protocol.",
    ),
    SetupFault.CLIENT_CERTIFICATE: Words(
        "failed because upstream wants a client certificate that it trusts",
        "Give this proxy one with `--upstream-cert` and `--upstream-key`. If it has one, check its expiry,"
        " and that upstream trusts its issuer.",
    ),
    SetupFault.SIGNED_HOST: Words(
        "on signed requests whose Host header this proxy replaced",
        "AWS SigV4 signs Host, so that is the likely cause. Have the SDK sign for upstream's own address and"
        " then send to this proxy, or use a Bedrock API key: docs/deploy.md shows both. If the SDK does that"
        " already, check its secret key and its clock.",
    ),
}

_SERVER_LOG = "Read the model server's log for this time, and that of any hop in between."
_ASK_DIRECTLY = "Ask the model server directly, with `tokengap probe MODEL_URL`."
_NO_START = (
    f"{_ASK_DIRECTLY} If that waits too, look at its queue and its log: it may be full, loading a model, or"
    " hung. If it answers, look at the hops in between."
)
_NO_MORE = (
    f"{_ASK_DIRECTLY} If that gets no tokens, read its log and restart it. If it answers, look for one bad"
    " replica, or for a hop that lost the connection."
)
_LATE = (
    "Upstream does not say where the wait went. Look at the model server's queue, and then at prompt lengths."
    " Reasoning that the model does not send looks the same."
)
_MODEL = (
    "The cause is not certain. Look at the model server for long prompts that arrive, and for preemptions by"
    " a full KV cache."
)
_PROXY = (
    "Check this proxy's CPU limit and throttling, and `tokengap_loop_lag_seconds`."
    " If a worker fills its core, raise `--workers`."
)
_SHAPES = {
    Reason.MERGED: "with many tokens merged into one event",
    Reason.SIZE: "in bursts of one size",
    Reason.TIMER: "in bursts at a fixed interval",
    Reason.WHOLE: "until the answer was whole",
}

_KINDS = {
    Harm(when="start"): Words("{are} waiting for a first token now, past the budget", _NO_START),
    Harm(when="midway"): Words("{are} hanging now, in the middle of an answer", _NO_MORE),
    Harm(when="whole"): Words(
        "{are} waiting far longer than usual for an answer that is not streamed",
        f"{_NO_START} Answers that have become much longer look the same.",
    ),
    Harm(Result.FAILED): Words("got no whole answer", _SERVER_LOG),
    Harm(Result.FAILED, Outcome.UPSTREAM_ERROR): Words("got an error from upstream", _SERVER_LOG),
    Harm(Result.FAILED, Outcome.UPSTREAM_ERROR, "start"): Words(
        "waited too long for a first token, and then got an error", _NO_START
    ),
    Harm(Result.FAILED, Outcome.UPSTREAM_ERROR, "midway"): Words(
        "got an error after upstream fell silent in their answer", _NO_MORE
    ),
    Harm(Result.FAILED, Outcome.UPSTREAM_CUT): Words(
        "had the answer cut off by upstream",
        "Look for a crash or restart of the model server, or a timeout in a hop before this proxy.",
    ),
    Harm(Result.FAILED, Outcome.UPSTREAM_CUT, "start"): Words(
        "waited too long for a first token, and then {were} cut off", _NO_START
    ),
    Harm(Result.FAILED, Outcome.UPSTREAM_CUT, "midway"): Words(
        "{were} cut off after upstream fell silent in their answer", _NO_MORE
    ),
    Harm(Result.FAILED, Outcome.UPSTREAM_TIMEOUT): Words(
        "failed because upstream timed out",
        f"{_SERVER_LOG} If such waits are normal, raise this proxy's `--first-byte-timeout` or"
        " `--silence-timeout`.",
    ),
    Harm(Result.FAILED, Outcome.UPSTREAM_UNREACHABLE): Words(
        "failed because upstream could not be reached",
        "Check that the model server is running, and that `--upstream` names it.",
    ),
    Harm(Result.FAILED, SetupFault.CLIENT_CERTIFICATE): SETUP_FAULTS[SetupFault.CLIENT_CERTIFICATE],
    Harm(Result.FAILED, Outcome.REJECTED): Words(
        "{were} turned away by this proxy",
        "Raise the limit that the error names: `--max-requests`, `ulimit -n` or `--workers`. Or add replicas"
        " of the proxy.",
    ),
    Harm(Result.FAILED, Outcome.SHUTDOWN): Words(
        "{were} cut off as this proxy stopped", "Raise `--drain-timeout` if this is common."
    ),
    Harm(Result.FAILED, Outcome.PROXY_ERROR): Words(
        "failed through a fault of this proxy", "Read the proxy's standard error, and report it as a bug."
    ),
    Harm(Result.FAILED, WORKER_DIED): Words(
        "{were} cut off when a worker of this proxy died",
        "Read the proxy's standard error, and look for a memory limit or a freeze.",
    ),
    Harm(Result.REFUSED): Words(
        "{were} refused with 429",
        f"{_ERROR_BODY} It tells whether capacity or quota ran out. Then raise the rate limit, add credit or"
        " replicas, or slow the busiest caller.",
    ),
    Harm(Result.ABANDONED, when="start"): Words(
        "gave up after upstream had sent them nothing for too long", _NO_START
    ),
    Harm(Result.ABANDONED, when="midway"): Words(
        "gave up after upstream fell silent in their answer", _NO_MORE
    ),
    Harm(Result.BUFFERED): Words("had the answer held by a buffer before this proxy", buffers.advice()),
    Harm(Result.STALLED): Words(
        "saw a gap over the budget",
        "A gap under `--stall-threshold` gets no cause. Lower that to the budget, to see who makes these.",
    ),
    Harm(Result.STALLED, cause=Cause.MODEL): Words("{were} stalled by the model", _MODEL),
    Harm(Result.STALLED, cause=Cause.UPSTREAM_BUFFER): Words(
        "{were} stalled by a buffer before this proxy", buffers.advice()
    ),
    Harm(Result.STALLED, cause=Cause.PROXY): Words("{were} stalled by this proxy", _PROXY),
    Harm(Result.STALLED, cause=Cause.CLIENT): Words(
        "did not keep up", "Look at the caller: slow work inside its read loop, or a slow link to it."
    ),
    Harm(Result.SLOW_START): Words("waited too long for the first token", _LATE),
    Harm(Result.EMPTY): Words(
        "got an empty answer",
        "Upstream reported success, so its log may show no error. Send such a request straight to the model"
        " server. If that is empty too, check its chat template, stop words and parsers. If not, look at the"
        " gateway in between.",
    ),
    Harm(Result.SLOW): Words(
        "got their tokens too slowly",
        "Compare the time per token with the load. If both rise together, add replicas or admit fewer"
        " requests at once. If not, look for longer contexts, a new model or server version, or a throttled"
        " GPU.",
    ),
}
_REASONS = {
    Reason.PREFILL: Words(
        "behind another request's prefill",
        "Make the steps of chunked prefill smaller, or send long prompts to another replica. In vLLM, lower"
        " `--max-num-batched-tokens`. In SGLang, set `--enable-mixed-chunk` and lower"
        " `--chunked-prefill-size`. In llama.cpp, lower `--batch-size`.",
    ),
    Reason.ENGINE: Words(
        "with all its streams pausing together",
        "The whole engine paused, or the link to it. Look for garbage collection, CPU throttling, swapping,"
        " a GPU fault, or a long prompt that did not pass through this proxy.",
    ),
    Reason.SETUP: Words(
        "while it prepared for one small request",
        "That request's prompt is too small to explain the pause. Look at what else it asks for: a JSON"
        " schema or grammar to compile, a LoRA adapter to load, or an image. Send each schema or adapter once"
        " before the traffic comes, or give such requests a replica of their own.",
    ),
    Reason.FIRST_GAP: Words(
        "right after their first token",
        "Nearly every stream waits for its second token. If prefill and decoding run on separate servers,"
        " look at the transfer of the KV cache between them, and at the queue of the decoding server. If not,"
        " look for a parser or a filter that holds back the start of each answer.",
    ),
    Reason.ALONE: Words(
        "while its other streams kept flowing",
        "This may be preemption by a full KV cache. If `vllm:num_preemptions_total` rises, lower"
        " `--max-num-seqs` or add replicas. Behind a balancer it may be one replica: name each with `--tag`.",
    ),
    Reason.TOOL: Words(
        "in a tool call",
        "Check whether the server's tool-call parser streams arguments as it goes. If the server runs the"
        " tool itself, look at that tool.",
    ),
    Reason.REASONING: Words(
        "in hidden reasoning", "Lower the reasoning effort, or have the server stream its reasoning."
    ),
    **{shape: Words(says, buffers.advice(shape)) for shape, says in _SHAPES.items()},
}
_PARTS = {
    TtftPart.UPLOAD: Words(
        "while their own request was uploading", "Look at the caller's link, and at the size of its requests."
    ),
    TtftPart.CONNECT: Words(
        "while this proxy connected to upstream", "Look at DNS, TLS and the listen queue of upstream."
    ),
    TtftPart.QUEUE: Words(
        "in the server's queue", "The server is full: add replicas, or send it fewer requests at once."
    ),
    TtftPart.PREFILL: Words(
        "in prefill",
        "Shorten the prompts, or keep their start the same so that the prefix cache hits. With several"
        " replicas, route by prefix.",
    ),
    TtftPart.HOLD: Words("in this proxy", _PROXY),
}

_UNEXPLAINED_WAITS = (
    Harm(Result.SLOW_START),
    Harm(Result.SLOW_START, part=TtftPart.SERVER),
    *(harm for harm in _KINDS if harm.when == "start"),
)
_QUEUED = Harm(Result.SLOW_START, part=TtftPart.QUEUE)
_LONE = "No other request ran through this proxy."
_OTHER_TRAFFIC = "Load is the cause only if other traffic reaches the server."

# These replace the words for a harm. Where `says` is empty, only the advice changes.
_FITTING: dict[Circumstance | None, dict[Harm, Words]] = {
    Circumstance.UNAVAILABLE: {
        Harm(Result.FAILED, Outcome.UPSTREAM_ERROR): Words(
            "",
            "The status says that upstream is full or not ready. Look for a queue at its limit, a model that"
            " is still loading, or a balancer without a healthy replica. For a hosted API, read its status"
            " page.",
        )
    },
    Circumstance.WHITE_SPACE: {
        Harm(Result.EMPTY): Words(
            "which ran to its token limit in white space",
            "Look at JSON mode, or another grammar that allows any amount of white space. Ask for JSON in the"
            " prompt too, or forbid white space in the grammar.",
        )
    },
    Circumstance.TOKEN_LIMIT: {
        Harm(Result.EMPTY): Words(
            "which had reached its token limit",
            "Reasoning counts against the token limit, and may have used it up. Raise `max_tokens`, or lower"
            " the reasoning effort.",
        )
    },
    Circumstance.UNSTREAMED: {
        Harm(Result.ABANDONED, when="start"): Words(
            "on a call that was not streamed",
            "Raise the caller's timeout, stream the answer, or ask for fewer tokens. The server may have been"
            " working on it all that time. If short answers do not come either, the server is full or hung.",
        )
    },
    Circumstance.LOADING: {
        _QUEUED: Words(
            "while the model was being loaded",
            "Keep the model loaded: raise `OLLAMA_KEEP_ALIVE` in Ollama, or the idle TTL in LM Studio. If"
            " several models take turns, give the server the memory to hold them all.",
        )
    },
    Circumstance.REASONING: dict.fromkeys(
        _UNEXPLAINED_WAITS,
        Words(
            "while the model was reasoning or using a tool",
            "Lower the reasoning effort, or have the server stream its reasoning. If this wait is normal for"
            " the model, give it a longer TTFT budget.",
        ),
    ),
    Circumstance.LONE: {
        **dict.fromkeys(
            _UNEXPLAINED_WAITS,
            Words(
                "",
                f"{_LONE} Look for a model that had to be loaded, a long prompt, reasoning that is not sent,"
                f" or a hung server. {_OTHER_TRAFFIC}",
            ),
        ),
        _QUEUED: Words(
            "", f"{_LONE} Look for other traffic that fills the server, or for a model that it had to load."
        ),
        Harm(Result.STALLED, cause=Cause.MODEL): Words(
            "",
            f"{_LONE} Look at the model server for CPU throttling, swapping, or a parser that holds tokens"
            f" back. {_OTHER_TRAFFIC}",
        ),
        Harm(Result.SLOW): Words(
            "",
            f"{_LONE} Check that the whole model is on the GPU, and that the GPU is not throttled."
            f" {_OTHER_TRAFFIC} If this is the model's normal speed, give it a larger budget.",
        ),
    },
    Circumstance.OLLAMA: dict.fromkeys(
        _UNEXPLAINED_WAITS,
        Words(
            "",
            "By default Ollama answers one request at a time for each model, and others were running. Raise"
            " `OLLAMA_NUM_PARALLEL`, if there is memory for it. A long prompt or the loading of a model can"
            " look the same.",
        ),
    ),
}


def _fitting(harm: Harm, circumstance: Circumstance | None) -> Words | None:
    return _FITTING.get(circumstance, {}).get(harm)


def of_detail(harm: Harm, circumstance: Circumstance | None = None) -> Words | None:
    """Return the words for a harm's circumstance, reason or part, where one says more than its kind."""
    if (fitting := _fitting(harm, circumstance)) and fitting.says:
        return fitting
    return _REASONS[harm.reason] if harm.reason else _PARTS.get(harm.part) if harm.part else None


def words(harm: Harm) -> Words:
    return of_detail(harm) or _KINDS[harm.kind]


def for_harm(harm: Harm, circumstance: Circumstance | None) -> str:
    """Return the advice for a harm, given what else its requests show."""
    return (_fitting(harm, circumstance) or words(harm)).advice


def for_client_error(status: int) -> str:
    return _CLIENT_ERRORS.get(status, _ERROR_BODY)


def quoted(name: str) -> str:
    """Return a caller's text, which cannot end the quotation itself."""
    return f"`{name.replace('`', chr(0x2CB))}`"


def as_sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."
