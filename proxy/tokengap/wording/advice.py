"""The words for each harm, and what to do about it. `Backticks` mark names and what to type.

The same advice is shown for one request and for a finding about many. It gives the likeliest fix first. If
the evidence does not show the cause, the advice says so.
"""

from typing import NamedTuple

from tokengap.model.circumstance import Circumstance
from tokengap.model.judgement import ON_FROZEN_WORKER, WORKER_DIED, Harm
from tokengap.model.terms import Cause, Outcome, Reason, Result, SetupFault, TtftPart, Unmeasured
from tokengap.wording import buffers


class Words(NamedTuple):
    says: str  # follows "20 of 40 requests", with verbs in braces; for a reason or a part, follows "mostly"
    advice: str


CULPRITS = {
    Cause.MODEL: "the model",
    Cause.UPSTREAM_BUFFER: "a buffer between the model and this proxy",
    Cause.PROXY: "this proxy",
    Cause.CLIENT: "the client",
}
AFTER_THE_PROXY = (
    "If users still see pauses, a hop between this proxy and the clients may buffer. To check, run"
    " `tokengap probe URL` with the URL that the clients use."
)
CUT_PROMPT = (
    "If the request was only text, raise the server's context length. Past that length Ollama drops the start"
    " of a conversation, and reports no error: set `OLLAMA_CONTEXT_LENGTH`, or `num_ctx` in the request."
)
_ERROR_BODY = "Read the error message in a client's log, because this proxy does not keep it."
_CLIENT_ERRORS = {
    400: f"{_ERROR_BODY} Look for a model that was withdrawn, an unsupported parameter, or a prompt over the"
    " context length. Some providers also answer 400 to a bad key, or to an account without credit.",
    401: "Check the API key that the clients or the gateway send. It may have expired or been replaced.",
    402: "Check the account's credit with the provider.",
    403: "Check that the API key may still use this model, and from this address or region.",
    404: "Check that the model is loaded under this name, and that the URL's path is right.",
    405: "This path does not accept the request's method. Check the clients' base URL, and `--upstream`.",
    408: "Look for a slow upload, or for a timeout in a gateway upstream. LiteLLM answers 408 when the model"
    " takes too long.",
    410: "The model or this API was withdrawn. Move the clients to its replacement.",
    413: "The request's body is too large for the model server or for a hop. Raise that limit"
    " (`client_max_body_size` in nginx), or send less.",
    415: "Check the `Content-Type` and `Content-Encoding` that the clients send.",
    422: f"{_ERROR_BODY} The message names the field that upstream does not accept. TGI also answers 422 to a"
    " prompt that is too long.",
    424: "Read the model server's log. TGI and Bedrock answer 424 when the model itself fails.",
    431: "The request's headers are too large. Look for large cookies or access tokens.",
}
SETUP_FAULTS = {  # `says` follows "20 connections that" for a protocol, and "20 of 40 requests" otherwise
    SetupFault.HTTP2: Words(
        "used HTTP/2",
        "Set the mesh or gateway to use HTTP/1.1 to this proxy. In Envoy, give the cluster"
        " `explicit_http_config: {http_protocol_options: {}}`. In Istio, name the Service's port `http`, and"
        " set `h2UpgradePolicy: DO_NOT_UPGRADE`.",
    ),
    SetupFault.PROXY_PROTOCOL: Words(
        "used the PROXY protocol", "Turn the PROXY protocol off in the load balancer, for this backend."
    ),
    SetupFault.TLS: Words(
        "used TLS on a plain HTTP port",
        "Use `http://` in the clients, or start this proxy with `--tls-cert`.",
    ),
    SetupFault.PLAIN_HTTP: Words(
        "did not use TLS",
        "This proxy runs with `--tls-cert`. Use `https://` in the clients, without the PROXY protocol.",
    ),
    SetupFault.CLIENT_CERTIFICATE: Words(
        "failed because upstream wants a client certificate that it trusts",
        "Give this proxy a certificate with `--upstream-cert` and `--upstream-key`. If the proxy has one,"
        " check that the certificate has not expired, and that upstream trusts its issuer.",
    ),
    SetupFault.SIGNED_HOST: Words(
        "after this proxy replaced the Host header that the client had signed",
        "AWS SigV4 signs the Host header, so this is the likely cause. Make the SDK sign for upstream's own"
        " address and then send to this proxy, or use a Bedrock API key: docs/deploy.md shows both. If the"
        " SDK already signs that way, check its secret key and its clock.",
    ),
}
UNMEASURED = {  # `says` follows "because"
    Unmeasured.ENCODING: Words(
        "this proxy could not read the compression",
        "Install `tokengap[compression]`, or set `--unbuffer` to ask upstream for no compression.",
    ),
    Unmeasured.FORMAT: Words(
        "this proxy does not know the format of the events", "docs/apis.md lists the APIs that it can read."
    ),
    Unmeasured.TOO_LARGE: Words(
        "an event was too large to read", "Look for large data in one event, such as an image."
    ),
    Unmeasured.OVERLOAD: Words(
        "a worker of this proxy was too busy", "Raise `--workers`, or give the proxy more CPU."
    ),
    Unmeasured.INTERNAL: Words(
        "of an error in this proxy", "Report this as a bug, with the proxy's standard error."
    ),
}

_SERVER_LOG = "Read the model server's log, and the log of each hop between that server and this proxy."
_ASK_DIRECTLY = "Test the model server directly, with `tokengap probe MODEL_URL`."
_NO_START = (
    f"{_ASK_DIRECTLY} If the probe waits too, check the server's queue and log: it may be full, loading a"
    " model, or not responding. If the probe gets an answer, check the hops between the server and this"
    " proxy."
)
_NO_MORE = (
    f"{_ASK_DIRECTLY} If the probe gets no tokens, read the server's log and restart the server. If the probe"
    " gets an answer, look for one bad replica, or for a hop that lost the connection."
)
_LATE = (
    "Upstream does not report where this time went. Check the model server's queue first, and then the"
    " lengths of the prompts. The model may also be reasoning without streaming its reasoning."
)
_MODEL = (
    "This proxy found no clear reason for the stalls. Check the model server for long prompts, and for"
    " preemptions because the KV cache is full."
)
_PROXY = (
    "Check this proxy's CPU limit and throttling. The metric `tokengap_loop_lag_seconds` shows how late its"
    " workers run. If a worker uses a whole core, raise `--workers`."
)
_SHAPES = {
    Reason.MERGED: "with many tokens merged into one event",
    Reason.SIZE: "in bursts of a fixed size",
    Reason.TIMER: "in bursts at a fixed interval",
    Reason.WHOLE: "until the answer was complete",
}
_BUFFER = CULPRITS[Cause.UPSTREAM_BUFFER]

_KINDS = {
    Harm(when="start"): Words("{are} hanging now, with no first token yet", _NO_START),
    Harm(when="midway"): Words("{are} hanging now, in the middle of an answer", _NO_MORE),
    ON_FROZEN_WORKER: Words(
        "{are} hanging now on a frozen worker of this proxy",
        "Check this proxy's host for CPU throttling, swapping or a stopped process.",
    ),
    Harm(when="whole"): Words(
        "{are} waiting far longer than usual for an answer that is not streamed",
        f"{_NO_START} The answers may also have become much longer.",
    ),
    Harm(Result.FAILED): Words("got no complete answer", _SERVER_LOG),
    Harm(Result.FAILED, Outcome.UPSTREAM_ERROR): Words("got an error from upstream", _SERVER_LOG),
    Harm(Result.FAILED, Outcome.UPSTREAM_ERROR, "start"): Words(
        "waited too long for a first token, and then got an error", _NO_START
    ),
    Harm(Result.FAILED, Outcome.UPSTREAM_ERROR, "midway"): Words(
        "got an error after upstream went silent in the middle of the answer", _NO_MORE
    ),
    Harm(Result.FAILED, Outcome.UPSTREAM_CUT): Words(
        "had the answer cut off by upstream",
        "Look for a crash or restart of the model server, or for a timeout in a hop between the server and"
        " this proxy.",
    ),
    Harm(Result.FAILED, Outcome.UPSTREAM_CUT, "start"): Words(
        "waited too long for a first token, and then {were} cut off", _NO_START
    ),
    Harm(Result.FAILED, Outcome.UPSTREAM_CUT, "midway"): Words(
        "{were} cut off after upstream went silent in the middle of the answer", _NO_MORE
    ),
    Harm(Result.FAILED, Outcome.UPSTREAM_TIMEOUT): Words(
        "failed because upstream timed out",
        f"{_SERVER_LOG} If such waits are normal, raise this proxy's `--first-byte-timeout` or"
        " `--silence-timeout`.",
    ),
    Harm(Result.FAILED, Outcome.UPSTREAM_UNREACHABLE): Words(
        "failed because upstream could not be reached",
        "Check that the model server is running, and that `--upstream` has its address.",
    ),
    Harm(Result.FAILED, SetupFault.CLIENT_CERTIFICATE): SETUP_FAULTS[SetupFault.CLIENT_CERTIFICATE],
    Harm(Result.FAILED, Outcome.REJECTED): Words(
        "{were} rejected because this proxy was at a limit",
        "Raise the limit that the request's error names: `--max-requests`, `ulimit -n` or `--workers`. Or add"
        " replicas of the proxy.",
    ),
    Harm(Result.FAILED, Outcome.SHUTDOWN): Words(
        "{were} cut off when this proxy stopped",
        "Raise `--drain-timeout`, so that running requests have more time to end before the proxy stops.",
    ),
    Harm(Result.FAILED, Outcome.PROXY_ERROR): Words(
        "failed because of an error in this proxy", "Report this as a bug, with the proxy's standard error."
    ),
    Harm(Result.FAILED, WORKER_DIED): Words(
        "{were} cut off when a worker of this proxy died",
        "Read the proxy's standard error. The worker may have reached a memory limit, or been replaced"
        " because it was frozen.",
    ),
    Harm(Result.REFUSED): Words(
        "{were} refused with 429",
        f"{_ERROR_BODY} The message tells whether capacity or quota ran out. Then raise the rate limit, add"
        " credit or replicas, or slow down the busiest client.",
    ),
    Harm(Result.ABANDONED, when="start"): Words(
        "{were} abandoned by the client after upstream sent no output for too long", _NO_START
    ),
    Harm(Result.ABANDONED, when="midway"): Words(
        "{were} abandoned by the client after upstream went silent in the middle of the answer", _NO_MORE
    ),
    Harm(Result.BUFFERED): Words(f"had the answer held by {_BUFFER}", buffers.advice()),
    Harm(Result.STALLED): Words(
        "had a gap between tokens that was over the budget",
        "These gaps are shorter than `--stall-threshold`, so their cause was not measured. Lower that"
        " threshold to the budget, to see who causes them.",
    ),
    Harm(Result.STALLED, cause=Cause.MODEL): Words("{were} stalled by the model", _MODEL),
    Harm(Result.STALLED, cause=Cause.UPSTREAM_BUFFER): Words(
        f"{{were}} stalled by {_BUFFER}", buffers.advice()
    ),
    Harm(Result.STALLED, cause=Cause.PROXY): Words("{were} stalled by this proxy", _PROXY),
    Harm(Result.STALLED, cause=Cause.CLIENT): Words(
        "{were} stalled by a client that read too slowly",
        "Check the client for slow work inside its read loop, and for a slow network link.",
    ),
    Harm(Result.SLOW_START): Words("waited too long for the first token", _LATE),
    Harm(Result.EMPTY): Words(
        "got an empty answer",
        "Upstream reported success, so its log may show no error. Send the same request directly to the model"
        " server. If that answer is empty too, check the server's chat template, stop words and parsers. If"
        " it is not empty, check the gateway between the server and this proxy.",
    ),
    Harm(Result.SLOW): Words(
        "got tokens too slowly",
        "Check whether the time per token rises with the load: `tokengap report LOG --by concurrency`. If it"
        " does, add replicas or run fewer requests at once. If not, look for longer contexts, a new model or"
        " server version, or a throttled GPU.",
    ),
}
_REASONS = {
    Reason.PREFILL: Words(
        "behind another request's prefill",
        "Other streams wait while the server reads a long prompt. Make the steps of chunked prefill smaller,"
        " or send long prompts to another replica. In vLLM, lower `--max-num-batched-tokens`. In SGLang, set"
        " `--enable-mixed-chunk` and lower `--chunked-prefill-size`. In llama.cpp, lower `--batch-size`.",
    ),
    Reason.ENGINE: Words(
        "with all its streams pausing together",
        "The whole model server paused, or the network link to it did. Look for garbage collection, CPU"
        " throttling, swapping, a GPU fault, or a long prompt that did not pass through this proxy.",
    ),
    Reason.SETUP: Words(
        "while the server prepared for another, small request",
        "The small request's prompt is too short to explain the stall. Check what else that request needs: a"
        " JSON schema or grammar to compile, a LoRA adapter to load, or an image. Warm up the server with"
        " each schema or adapter, or give such requests a replica of their own.",
    ),
    Reason.FIRST_GAP: Words(
        "right after the first token",
        "Nearly every stream waits for its second token. If prefill and decoding run on separate servers,"
        " check the transfer of the KV cache between them, and the queue of the decoding server. If not,"
        " look for a parser or a filter that holds back the start of each answer.",
    ),
    Reason.ALONE: Words(
        "while its other streams kept flowing",
        "The server may have preempted a request because its KV cache was full. If"
        " `vllm:num_preemptions_total` rises, lower `--max-num-seqs` or add replicas. Behind a load balancer,"
        " one replica may be at fault: tell them apart with `--tag replica=response:HEADER`.",
    ),
    Reason.TOOL: Words(
        "in a tool call",
        "Check whether the server's tool-call parser streams the arguments, or waits until they are complete."
        " If the server runs the tool itself, check how long the tool takes.",
    ),
    Reason.REASONING: Words(
        "during reasoning that was not streamed",
        "Lower the reasoning effort, or make the server stream its reasoning.",
    ),
    **{shape: Words(says, buffers.advice(shape)) for shape, says in _SHAPES.items()},
}
_PARTS = {
    TtftPart.UPLOAD: Words(
        "while the client uploaded the request",
        "Check the client's network link, and the size of its requests.",
    ),
    TtftPart.CONNECT: Words(
        "while this proxy connected to upstream",
        "Check upstream's DNS lookup, TLS handshake and listen queue.",
    ),
    TtftPart.QUEUE: Words(
        "in the server's queue", "The server is full: add replicas, or send it fewer requests at once."
    ),
    TtftPart.PREFILL: Words(
        "in prefill",
        "Shorten the prompts, or keep their start the same so that the prefix cache hits. With several"
        " replicas, send prompts with the same start to the same replica.",
    ),
    TtftPart.HOLD: Words("in this proxy", _PROXY),
}

_UNEXPLAINED_WAITS = (
    Harm(Result.SLOW_START),
    Harm(Result.SLOW_START, part=TtftPart.SERVER),
    *(harm for harm in _KINDS if harm.when == "start"),
)
_QUEUED = Harm(Result.SLOW_START, part=TtftPart.QUEUE)
_LONE = "No other request ran through this proxy at the same time."
_OTHER_TRAFFIC = "Load can be the cause only if the server also gets traffic that bypasses this proxy."

# In each circumstance, these replace the usual words for a harm. If `says` is empty, only the advice changes.
_FITTING: dict[Circumstance | None, dict[Harm, Words]] = {
    Circumstance.UNAVAILABLE: {
        Harm(Result.FAILED, Outcome.UPSTREAM_ERROR): Words(
            "",
            "Status 503 or 529 means that upstream is full or not ready. Look for a queue at its limit, a"
            " model that is still loading, or a load balancer without a healthy replica. For a hosted API,"
            " read its status page.",
        )
    },
    Circumstance.WHITE_SPACE: {
        Harm(Result.EMPTY): Words(
            "with only white space up to the token limit",
            "JSON mode and other grammars can allow endless white space. Ask for JSON in the prompt too, or"
            " forbid white space in the grammar.",
        )
    },
    Circumstance.TOKEN_LIMIT: {
        Harm(Result.EMPTY): Words(
            "after reaching the token limit",
            "Reasoning counts against the token limit, and may have used it up. Raise `max_tokens`, or lower"
            " the reasoning effort.",
        )
    },
    Circumstance.UNSTREAMED: {
        Harm(Result.ABANDONED, when="start"): Words(
            "for an answer that was not streamed",
            "The server may still have been generating the answer. Raise the client's timeout, stream the"
            " answer, or ask for fewer tokens. If short answers do not come either, the server is full or not"
            " responding.",
        )
    },
    Circumstance.LOADING: {
        _QUEUED: Words(
            "while the model was being loaded",
            "Keep the model loaded: raise `OLLAMA_KEEP_ALIVE` in Ollama, or the idle TTL in LM Studio. If"
            " several models take turns, give the server enough memory for all of them.",
        )
    },
    Circumstance.REASONING: dict.fromkeys(
        _UNEXPLAINED_WAITS,
        Words(
            "while the model was reasoning or using a tool",
            "Lower the reasoning effort, or make the server stream its reasoning. If this wait is normal for"
            " the model, raise `--ttft-p99-budget`.",
        ),
    ),
    Circumstance.LONE: {
        **dict.fromkeys(
            _UNEXPLAINED_WAITS,
            Words(
                "",
                f"{_LONE} Look for a model that had to be loaded, a long prompt, reasoning that is not"
                f" streamed, or a server that is not responding. {_OTHER_TRAFFIC}",
            ),
        ),
        _QUEUED: Words(
            "", f"{_LONE} Look for other traffic that fills the server, or for a model that had to be loaded."
        ),
        Harm(Result.STALLED, cause=Cause.MODEL): Words(
            "",
            f"{_LONE} Check the model server for CPU throttling, swapping, or a parser that holds tokens"
            f" back. {_OTHER_TRAFFIC}",
        ),
        Harm(Result.SLOW): Words(
            "",
            f"{_LONE} Check that the whole model is on the GPU, and that the GPU is not throttled."
            f" {_OTHER_TRAFFIC} If this is the model's normal speed, raise `--tbt-p50-budget` or"
            " `--tpot-budget`.",
        ),
    },
    Circumstance.OLLAMA: dict.fromkeys(
        _UNEXPLAINED_WAITS,
        Words(
            "",
            "By default Ollama answers one request at a time for each model, and other requests were running."
            " Raise `OLLAMA_NUM_PARALLEL`, if there is enough memory. The cause can also be a long prompt, or"
            " a model that had to be loaded.",
        ),
    ),
}


def _fitting(harm: Harm, circumstance: Circumstance | None) -> Words | None:
    return _FITTING.get(circumstance, {}).get(harm)


def of_detail(harm: Harm, circumstance: Circumstance | None = None) -> Words | None:
    """Return the words for a harm's circumstance, reason or part, if one of these adds to its kind."""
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
    """Put a client's text in backticks. A backtick inside it is replaced, so it cannot end the quote."""
    return f"`{name.replace('`', chr(0x2CB))}`"


def as_sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."
