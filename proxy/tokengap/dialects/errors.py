"""Find the HTTP status that an error inside a successful response stands for.

The APIs differ in where they put an error's number and its name, and hardly in the names. A wrong 4xx would
take a failure out of goodput, so any sign of the server's own fault outweighs the rest.
"""

import re
from typing import Any

_FIELDS = ("code", "type", "status", "error_type", "status_code", "http_status_code")
_FIELD_CHARS = 256
_NUMBER = re.compile(r"\b[45]\d\d\b")
_CALLERS_STATUSES = {400: 400, 401: 401, 402: 429, 403: 403, 404: 404, 413: 413, 422: 422, 429: 429}

# These match an error's names in lower case, without their underscores.
_SERVERS_FAULT = re.compile(
    r"overload|capacity|servererror|internal|unavailable|timeout"
    r"|toolusefailed|jsonvalidatefailed|outputparsefailed"  # Groq gives a 400 for what the model got wrong.
)
_RATE_LIMIT = re.compile(r"ratelimit|throttl|toomanyrequests|resourceexhausted|quota|usagelimit|billing")
_MISTAKES = {
    401: re.compile(r"authenticat|invalidapikey"),
    403: re.compile(r"permission|accessdenied"),
    404: re.compile(r"notfound"),
    413: re.compile(r"toolarge"),
    400: re.compile(
        r"invalid(request|argument|prompt|param|value|input)|validation|context(length|size|window)"
        r"|contentfilter|policy|(invalid|empty|unsupported|download|base64)image|image(toosmall|parse)"
    ),
}
_FAULT_IN_MESSAGE = re.compile(
    r"overloaded|enginecore|(background|engine) loop|out of memory|cuda", re.IGNORECASE
)
# vLLM and SGLang call any exception in a stream a `BadRequestError`, so only its message can show a mistake.
_MISTAKE_IN_MESSAGE = re.compile(
    r"context length|too (long|large)|longer than|must be|not supported|invalid|max_\w*tokens", re.IGNORECASE
)


def is_error(event: dict[str, Any]) -> bool:
    return bool(event.get("error")) or event.get("type") == "error" or event.get("object") == "error"


def status_of(error: object, *, after_output: bool = False) -> int | None:
    """Take an error, or an object that contains one.

    Return 500 for the server's fault, and None if it is unclear.
    """
    if not isinstance(error, dict):
        return None
    holders = [each for each in (error.get("error"), error) if isinstance(each, dict)]
    values = [each.get(field) for each in holders for field in _FIELDS]
    said = " ".join(str(value)[:_FIELD_CHARS] for value in values if type(value) in (str, int))
    names, numbers = said.lower().replace("_", ""), [int(number) for number in _NUMBER.findall(said)]
    messages = [text[:_FIELD_CHARS] for each in holders if type(text := each.get("message")) is str]
    fault = _SERVERS_FAULT.search(names) or any(map(_FAULT_IN_MESSAGE.search, messages))
    if fault or max(numbers, default=0) >= 500:
        return 500
    if _RATE_LIMIT.search(names):
        return 429
    named = next((status for status, words in _MISTAKES.items() if words.search(names)), None)
    if "badrequesterror" in names and not (named or any(map(_MISTAKE_IN_MESSAGE.search, messages))):
        return None
    if not numbers:
        return named
    # A request that has had output was accepted. A bare 400 is then only the server's default.
    return None if after_output and numbers[0] == 400 and not named else _CALLERS_STATUSES.get(numbers[0])
