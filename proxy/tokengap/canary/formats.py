"""Build the smallest stream that each API's clients and gateways accept. TEXT stands for a chunk's text."""

import re
from typing import Any, NamedTuple

import orjson

from tokengap.model.canary import CHUNKS

TEXT = "<text>"
_MODEL = "tokengap-canary"
_PATH_TAIL_CHARS = 64


class Format(NamedTuple):
    path: str  # a pattern for the end of the request's path
    chunk: bytes
    ending: bytes
    opening: bytes = b""
    content_type: bytes = b"text/event-stream"


def _line(**event: Any) -> bytes:
    return orjson.dumps(event) + b"\n"


def _data(**event: Any) -> bytes:
    return b"data: %b\n" % _line(**event)


def _named(name: str, **event: Any) -> bytes:
    return b"event: %b\n%b" % (name.encode(), _data(type=name, **event))


def _openai(path: str, kind: str, output: dict[str, Any], none: dict[str, Any]) -> Format:
    def event(**choice: Any) -> bytes:
        return _data(id="canary", object=kind, created=0, model=_MODEL, choices=[{"index": 0, **choice}])

    ending = event(**none, finish_reason="stop") + b"data: [DONE]\n\n"
    return Format(path, event(**output, finish_reason=None), ending)


def _responses() -> Format:
    item = {"id": "msg_canary", "type": "message", "role": "assistant", "content": []}
    response = {"id": "resp_canary", "object": "response", "created_at": 0, "model": _MODEL, "output": []}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    return Format(
        "/responses",
        opening=_named("response.created", response=response | {"status": "in_progress"})
        + _named("response.output_item.added", output_index=0, item=item)
        + _named("response.content_part.added", **place, part={"type": "output_text", "text": ""}),
        chunk=_named("response.output_text.delta", **place, delta=TEXT),
        ending=_named("response.output_item.done", output_index=0, item=item)
        + _named("response.completed", response=response | {"status": "completed"}),
    )


def _messages() -> Format:
    usage = {"input_tokens": 0, "output_tokens": 0}
    message = {"id": "msg_canary", "type": "message", "role": "assistant", "model": _MODEL, "content": []}
    return Format(
        "/messages|:streamRawPredict",
        opening=_named("message_start", message=message | {"usage": usage})
        + _named("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        chunk=_named("content_block_delta", index=0, delta={"type": "text_delta", "text": TEXT}),
        ending=_named("content_block_stop", index=0)
        + _named("message_delta", delta={"stop_reason": "end_turn"}, usage=usage)
        + _named("message_stop"),
    )


def _ollama(path: str, output: dict[str, Any], none: dict[str, Any]) -> Format:
    chunk, ending = _line(model=_MODEL, **output, done=False), _line(model=_MODEL, **none, done=True)
    return Format(path, chunk, ending, content_type=b"application/x-ndjson")


def _gemini(text: str, **more: Any) -> bytes:
    return _data(candidates=[{"content": {"role": "model", "parts": [{"text": text}]}, **more}])


def _tgi(text: str, whole: str | None) -> bytes:
    return _data(token={"id": 0, "text": text, "logprob": 0.0, "special": not text}, generated_text=whole)


def _said(text: str) -> dict[str, str]:
    return {"role": "assistant", "content": text}


_CHAT = _openai("/chat/completions", "chat.completion.chunk", {"delta": _said(TEXT)}, {"delta": {}})
_FORMATS = (  # the first that matches is used
    _CHAT,
    _openai("/completions", "text_completion", {"text": TEXT}, {"text": ""}),
    _responses(),
    _messages(),
    _ollama("/api/chat", {"message": _said(TEXT)}, {"message": _said("")}),
    _ollama("/api/generate", {"response": TEXT}, {"response": ""}),
    Format(":streamGenerateContent", _gemini(TEXT), _gemini("", finishReason="STOP")),
    Format("/generate_stream", _tgi(TEXT, None), _tgi("", "")),
    Format(
        "/completion|/infill",
        _data(content=TEXT, stop=False),
        _data(content="", stop=True, model=_MODEL, tokens_predicted=CHUNKS),
    ),
    _CHAT._replace(path=""),
)


def of_path(path: str) -> Format:
    tail = path[-_PATH_TAIL_CHARS:].rstrip("/")
    return next(each for each in _FORMATS if re.search(f"(?:{each.path})$", tail))
