"""The words that records, metrics and views share. Each value is public: add freely, and rename nothing."""

from enum import StrEnum, auto


class Api(StrEnum):
    CHAT = auto()
    COMPLETIONS = auto()
    RESPONSES = auto()
    MESSAGES = auto()
    GENERATE = auto()
    REALTIME = auto()
    SPEECH = auto()
    OTHER = auto()


class Outcome(StrEnum):
    """This is how a request ended, and on whose side."""

    OK = auto()
    UPSTREAM_ERROR = auto()
    UPSTREAM_CUT = auto()
    UPSTREAM_TIMEOUT = auto()
    UPSTREAM_UNREACHABLE = auto()
    CLIENT_ABORT = auto()
    CLIENT_TIMEOUT = auto()
    REJECTED = auto()
    SHUTDOWN = auto()
    PROXY_ERROR = auto()


class Result(StrEnum):
    """This is how a request was served. It gets the first value that matches."""

    FAILED = auto()
    REFUSED = auto()
    ABANDONED = auto()
    BUFFERED = auto()
    STALLED = auto()
    SLOW_START = auto()
    EMPTY = auto()
    SLOW = auto()
    GOOD = auto()


class Cause(StrEnum):
    """This is who made a stall, from the model outwards."""

    MODEL = auto()
    UPSTREAM_BUFFER = auto()
    PROXY = auto()
    CLIENT = auto()


class Verdict(StrEnum):
    """This is the cause that did a stream the most harm, if any did."""

    SMOOTH = auto()
    MODEL = auto()
    UPSTREAM_BUFFER = auto()
    PROXY = auto()
    CLIENT = auto()


class Reason(StrEnum):
    """This is why a stall's cause made it."""

    PREFILL = auto()
    ENGINE = auto()
    ALONE = auto()
    TOOL = auto()
    REASONING = auto()
    MERGED = auto()
    SIZE = auto()
    TIMER = auto()
    WHOLE = auto()
    SETUP = auto()
    FIRST_GAP = auto()


class TtftPart(StrEnum):
    UPLOAD = auto()
    CONNECT = auto()
    QUEUE = auto()
    PREFILL = auto()
    SERVER = auto()  # upstream's wait, where nothing explains it
    HOLD = auto()


class Kind(StrEnum):
    """This is what a chunk of output carries."""

    TEXT = auto()
    REASONING = auto()
    TOOL_CALL = auto()
    AUDIO = auto()


class Basis(StrEnum):
    """This is how it is known when the model produced a stream's chunks."""

    SERVER_CLOCK = auto()
    INFERRED = auto()


class Unmeasured(StrEnum):
    """This is why a stream was relayed without being read to its end."""

    ENCODING = auto()
    FORMAT = auto()
    TOO_LARGE = auto()
    OVERLOAD = auto()
    INTERNAL = auto()


class SetupFault(StrEnum):
    """A request failed because of how this proxy was set up."""

    HTTP2 = auto()  # the first four are protocols that a client used, and the port refuses
    PROXY_PROTOCOL = auto()
    TLS = auto()
    PLAIN_HTTP = auto()
    CLIENT_CERTIFICATE = auto()  # upstream wants one, or another one
    SIGNED_HOST = auto()  # the client signed the Host header that we replace


REFUSED_PROTOCOLS = (SetupFault.HTTP2, SetupFault.PROXY_PROTOCOL, SetupFault.TLS, SetupFault.PLAIN_HTTP)
REASONS = {
    Cause.MODEL: (
        Reason.PREFILL,
        Reason.ENGINE,
        Reason.ALONE,
        Reason.TOOL,
        Reason.REASONING,
        Reason.SETUP,
        Reason.FIRST_GAP,
    ),
    Cause.UPSTREAM_BUFFER: (Reason.MERGED, Reason.SIZE, Reason.TIMER, Reason.WHOLE),
}
BLOCKING = (Reason.PREFILL, Reason.SETUP)  # these name the request that is to blame
UPSTREAM_FAULTS = frozenset(outcome for outcome in Outcome if outcome.startswith("upstream_"))
UNKNOWN_MODEL = "unknown"  # neither the request nor the answer named one
OTHER = "other"  # the label of every model, or value of a tag, that has no series of its own
