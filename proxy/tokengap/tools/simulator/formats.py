"""The simulator's answers in each API's own words."""

from datetime import UTC, datetime
from time import time
from typing import Any

import orjson

WORDS = "The keeper climbed the stairs at dusk and lit the lamp while the sea went on below".split()  # noqa: SIM905
INPUT_TOKENS = 12
FAULT = "a simulated fault"


def word(chunk: int) -> str:
    return " " + WORDS[(chunk - 1) % len(WORDS)]


def _sse(data: dict[str, Any], name: str = "") -> bytes:
    return (b"event: %b\n" % name.encode() if name else b"") + b"data: %b\n\n" % orjson.dumps(data)


def _named(name: str, **data: Any) -> bytes:
    return _sse({"type": name, **data}, name)


class Chat:
    content_type = "text/event-stream"
    streams_by_default = False

    def __init__(self, model: str, tokens: int, pad: int, clock: bool) -> None:
        self.model, self.tokens, self.clock = model, tokens, clock
        self.extra: dict[str, Any] = {"obfuscation": "x" * pad} if pad else {}
        self.started = time()

    def text(self) -> str:
        return "".join(word(chunk + 1) for chunk in range(self.tokens))

    def _usage(self) -> dict[str, int]:
        total = INPUT_TOKENS + self.tokens
        return {"prompt_tokens": INPUT_TOKENS, "completion_tokens": self.tokens, "total_tokens": total}

    def _event(self, delta: dict[str, str], finish: str | None = None, **more: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        head = {"id": "chatcmpl-sim", "object": "chat.completion.chunk", "created": int(self.started)}
        return _sse({**head, "model": self.model, "choices": [choice], **more})

    def opening(self) -> bytes:
        return self._event({"role": "assistant", "content": ""})

    def chunk(self, number: int, at: float) -> bytes:
        timings = (
            {"timings": {"predicted_n": number, "predicted_ms": round(at * 1000, 3)}} if self.clock else {}
        )
        return self._event({"content": word(number)}, None, **timings, **self.extra)

    def ping(self) -> bytes:
        return b": keep-alive\n\n"

    def ending(self) -> bytes:
        return self._event({}, "length", usage=self._usage()) + b"data: [DONE]\n\n"

    def error(self) -> bytes:
        return _sse({"error": {"message": FAULT, "type": "server_error"}}) + b"data: [DONE]\n\n"

    def whole(self) -> dict[str, Any]:
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": self.text()},
            "finish_reason": "length",
        }
        head = {"id": "chatcmpl-sim", "object": "chat.completion", "created": int(self.started)}
        return {**head, "model": self.model, "choices": [choice], "usage": self._usage()}


class Messages(Chat):
    def _message(self, content: list[dict[str, str]], tokens: int) -> dict[str, Any]:
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": tokens}
        head = {"id": "msg_sim", "type": "message", "role": "assistant"}
        return {**head, "model": self.model, "content": content, "usage": usage}

    def opening(self) -> bytes:
        block = _named("content_block_start", index=0, content_block={"type": "text", "text": ""})
        return _named("message_start", message=self._message([], 1)) + block

    def chunk(self, number: int, at: float) -> bytes:
        return _named(
            "content_block_delta", index=0, delta={"type": "text_delta", "text": word(number)}, **self.extra
        )

    def ping(self) -> bytes:
        return _named("ping")

    def ending(self) -> bytes:
        delta = _named(
            "message_delta", delta={"stop_reason": "max_tokens"}, usage={"output_tokens": self.tokens}
        )
        return _named("content_block_stop", index=0) + delta + _named("message_stop")

    def error(self) -> bytes:
        return _named("error", error={"type": "api_error", "message": FAULT})

    def whole(self) -> dict[str, Any]:
        return self._message([{"type": "text", "text": self.text()}], self.tokens) | {
            "stop_reason": "max_tokens"
        }


class Ollama(Chat):
    content_type = "application/x-ndjson"
    streams_by_default = True

    def _line(self, text: str, when: float, **more: Any) -> dict[str, Any]:
        created = datetime.fromtimestamp(when, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        message = {"role": "assistant", "content": text}
        return {"model": self.model, "created_at": created, "message": message, "done": False, **more}

    def _last(self, text: str) -> dict[str, Any]:
        counts = {"prompt_eval_count": INPUT_TOKENS, "eval_count": self.tokens}
        return self._line(text, time(), done=True, done_reason="length", **counts)

    def opening(self) -> bytes:
        return b""

    def chunk(self, number: int, at: float) -> bytes:
        return orjson.dumps(self._line(word(number), self.started + at, **self.extra)) + b"\n"

    def ping(self) -> bytes:
        return b""

    def ending(self) -> bytes:
        return orjson.dumps(self._last("")) + b"\n"

    def error(self) -> bytes:
        return orjson.dumps({"error": FAULT}) + b"\n"

    def whole(self) -> dict[str, Any]:
        return self._last(self.text())


BY_PATH_END: dict[str, type[Chat]] = {
    "/chat/completions": Chat,
    "/v1/messages": Messages,
    "/api/chat": Ollama,
}
