"""What a request shows besides its harm, where that changes the advice."""

from enum import StrEnum, auto


class Circumstance(StrEnum):
    """A request gets the first that matches. Requests are counted by it, so there must be few."""

    UNAVAILABLE = auto()  # upstream's status says that it is full, or not ready
    WHITE_SPACE = auto()  # an empty answer had chunks
    TOKEN_LIMIT = auto()  # an empty answer ran to its limit
    UNSTREAMED = auto()  # the client left, and had not asked for a stream
    LOADING = auto()  # most of the wait for output was for the model to be loaded
    REASONING = auto()  # most of that wait was for reasoning that was not sent, or for a hosted tool
    LONE = auto()  # no other request ran through this proxy
    OLLAMA = auto()  # others ran too, and by default Ollama answers one at a time
