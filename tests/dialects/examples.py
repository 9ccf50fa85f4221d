"""One answer in each dialect, with what must be read from it."""

import json
from dataclasses import dataclass

from tests.support.events import CHAT, DONE, SSE, WORD, delta, ndjson, sse

NDJSON, JSON = "application/x-ndjson", "application/json; charset=utf-8"
GEMINI = "/v1beta/models/gemini:streamGenerateContent"
USAGE = {"prompt_tokens": 7, "completion_tokens": 9}


@dataclass
class Example:
    path: str
    body: bytes
    kinds: str  # each chunk's, in order
    api: str
    model: str | None = "m"
    tokens: tuple = (None, None)
    end: str = "normal"  # or "error", or "none"
    content_type: str = SSE
    stream: bool = True


def named(*events):
    return b"".join(b"event: " + event["type"].encode() + b"\n" + sse(event) for event in events)


def block(kind, **fields):
    return {"type": "content_block_delta", "index": 0, "delta": {"type": kind, **fields}}


def candidate(*parts, **more):
    return {"candidates": [{"content": {"parts": list(parts)}, **more}], "modelVersion": "models/m"}


def ollama(done=False, **fields):
    return {"model": "m", "created_at": "2026-01-01T00:00:00.123456789Z", "done": done, **fields}


def token(index, text, special=False, **more):
    return {"index": index, "token": {"id": 1, "text": text, "logprob": -1, "special": special}, **more}


def meta(text, tokens, index=0, finish=None):
    info = {"prompt_tokens": 7, "completion_tokens": tokens, "finish_reason": finish}
    return {"text": text, "index": index, "meta_info": info}


def whole(path, answer, api, model="m", end="none", tokens=(7, 9)):
    return Example(path, json.dumps(answer).encode(), "", api, model, tokens, end, JSON, stream=False)


GEMINI_EVENTS = [
    candidate({"text": "hm", "thought": True}),
    candidate({"thoughtSignature": "abc"}, {"text": ""}),
    candidate({"text": 'a } " \\ ] { b'}),
    candidate({"codeExecutionResult": {"output": "1"}}),
    candidate({"functionCall": {"name": "f"}}, finishReason="STOP")
    | {"usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 5, "thoughtsTokenCount": 4}},
]
MESSAGE_START = {
    "type": "message_start",
    "message": {"model": "m", "usage": {"input_tokens": 3, "cache_read_input_tokens": 4, "output_tokens": 1}},
}
RESPONSE_START = {"type": "response.created", "response": {"model": "m", "error": None, "usage": None}}
LONG = "x" * 100_000

EXAMPLES = {
    "vllm": Example(
        CHAT,
        delta(role="assistant", content="")
        + b": keep-alive\n\n"
        + delta(reasoning="hm")
        + delta()
        + delta(content=" ")
        + delta(tool_calls=[{"id": "c", "function": {"name": "f", "arguments": ""}}])
        + delta(tool_calls=[{"function": {"arguments": "{}"}}], finish="tool_calls")
        + sse({"choices": [], "usage": USAGE})
        + DONE,
        "reasoning text tool_call tool_call",
        "chat",
        tokens=(7, 9),
    ),
    "sglang chat": Example(
        CHAT,
        delta(role="assistant", content=None, tool_calls=None, reasoning_content=None)
        + delta(reasoning_content="hm", content=None)
        + delta(hidden_states=[1.0])
        + b"event: sglext_ids\n"
        + sse({"choices": [], "sglext": {}})
        + delta(finish="length")
        + DONE,
        "reasoning",
        "chat",
    ),
    "openai refusal, audio and old functions": Example(
        CHAT,
        delta(refusal="no")
        + delta(audio={"data": "AA"})
        + delta(audio={"id": "a"})
        + delta(tool_calls=[])
        + delta(function_call={"arguments": "{"})
        + DONE,
        "text audio tool_call",
        "chat",
    ),
    "azure": Example(
        "/openai/deployments/d/chat/completions",
        sse({"model": "", "choices": [], "prompt_filter_results": []})
        + WORD
        + delta(finish="stop")
        + sse({"model": "", "choices": [{"index": 0, "content_filter_results": {}}]})
        + DONE,
        "text",
        "chat",
    ),
    "openrouter": Example(
        "/api/v1/chat/completions",
        b": OPENROUTER PROCESSING\n\n"
        + delta(reasoning_details=[{"type": "reasoning.encrypted", "data": "x"}])
        + delta(reasoning_details=[{"type": "reasoning.summary", "summary": "s"}])
        + delta(finish="error", extra={"error": {"message": "no"}}),
        "reasoning",
        "chat",
        end="error",
    ),
    "an error and then [DONE]": Example(
        CHAT, WORD + sse({"error": {"code": 500}}) + DONE, "text", "chat", end="error"
    ),
    "old llama.cpp error field": Example(
        CHAT, WORD + b'error: {"code":500}\n\n' + DONE, "text", "chat", end="error"
    ),
    "[DONE] with no blank line": Example(CHAT, WORD + b"data: [DONE]", "text", "chat"),
    "an unfinished event": Example(CHAT, WORD + WORD[:-1], "text", "chat", end="none"),
    "every line ending, a BOM, and a value over two lines": Example(
        CHAT,
        b"\xef\xbb\xbf"
        + WORD.replace(b"\n", b"\r\n")
        + WORD.replace(b"\n", b"\r")
        + WORD.replace(b'"choices"', b'\n: a comment\ndata:"choices"')
        + b"data:\n\nid: 1\n\n"
        + delta(content="é\u2028\u0085")
        + DONE,
        "text text text text",
        "chat",
    ),
    "what strict JSON forbids": Example(
        CHAT,
        WORD.replace(b"word", b"\xff")
        + WORD.replace(b"word", b"\\ud83d")
        + WORD.replace(b"null", b'null,"logprobs":-Infinity')
        + DONE,
        "text text text",
        "chat",
    ),
    "events of the wrong shape are skipped": Example(
        CHAT,
        WORD + sse({"choices": [1]}, {"choices": 3}, [], "x") + b"data: {\n\n" + WORD + DONE,
        "text text",
        "chat",
    ),
    "chat under any path": Example("/llm", sse({"type": "hello"}) + WORD + DONE, "text", "chat"),
    "SSE with the wrong content type": Example(
        CHAT, WORD + WORD + DONE, "text text", "chat", content_type="text/plain"
    ),
    "legacy completions": Example(
        "/x",
        sse(*({"model": "m", "choices": [{"index": 0, "text": text}]} for text in ("a", "", "b"))) + DONE,
        "text text",
        "completions",
    ),
    "responses": Example(
        "/v1/responses",
        named(
            RESPONSE_START,
            {"type": "keepalive"},
            {"type": "response.reasoning_summary_text.delta", "delta": "hm"},
            {"type": "response.mcp_call.failed"},
            {"type": "response.shell_call_output_content.delta", "delta": {"stdout": "x"}},
            {"type": "response.output_text.delta", "delta": "a"},
            {"type": "response.output_text.done", "text": "a"},
            {"type": "response.function_call_arguments.delta", "delta": "{"},
            {"type": "response.incomplete", "response": {"usage": {"input_tokens": 7, "output_tokens": 9}}},
        ),
        "reasoning text tool_call",
        "responses",
        tokens=(7, 9),
    ),
    "responses failed": Example(
        "/r", named(RESPONSE_START, {"type": "response.failed", "response": {}}), "", "responses", end="error"
    ),
    "responses error": Example(
        "/r", named(RESPONSE_START, {"type": "error", "code": "x"}), "", "responses", end="error"
    ),
    "anthropic": Example(
        "/v1/messages",
        named(
            MESSAGE_START,
            {"type": "content_block_start", "content_block": {"type": "thinking"}},
            {"type": "ping"},
            block("thinking_delta", thinking="hm"),
            block("signature_delta", signature="s"),
            block("text_delta", text="a"),
            {"type": "content_block_start", "content_block": {"type": "tool_use", "name": "f"}},
            block("input_json_delta", partial_json=""),
            block("input_json_delta", partial_json="{"),
            {"type": "something_new"},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}},
            {"type": "message_stop"},
        ),
        "reasoning text tool_call tool_call",
        "messages",
        tokens=(7, 9),
    ),
    "anthropic overloaded": Example(
        "/m",
        named(MESSAGE_START, {"type": "error", "error": {"type": "overloaded_error"}}),
        "",
        "messages",
        tokens=(7, None),
        end="error",
    ),
    "gemini sse": Example(
        GEMINI,
        sse(*GEMINI_EVENTS).replace(b"\n", b"\r\n"),
        "reasoning text tool_call",
        "generate",
        tokens=(7, 9),
    ),
    "gemini array": Example(
        GEMINI,
        json.dumps(GEMINI_EVENTS, indent=2).encode(),
        "reasoning text tool_call",
        "generate",
        tokens=(7, 9),
        content_type=JSON,
    ),
    "gemini array under any path": Example(
        "/g",
        json.dumps(GEMINI_EVENTS).encode(),
        "reasoning text tool_call",
        "generate",
        tokens=(7, 9),
        content_type=JSON,
    ),
    "gemini bare error": Example(
        GEMINI,
        sse(GEMINI_EVENTS[0]) + json.dumps({"error": {"code": 503}}, indent=2).encode(),
        "reasoning",
        "generate",
        end="error",
    ),
    "ollama chat": Example(
        "/api/chat",
        ndjson(
            ollama(message={"content": "", "thinking": "hm"}),
            ollama(message={"content": "", "tool_calls": [{"function": {}}]}),
            ollama(True, message={"content": "a"}, prompt_eval_count=7, eval_count=9),
        )[:-1],
        "reasoning tool_call text",
        "chat",
        tokens=(7, 9),
        content_type=NDJSON,
    ),
    "ollama generate fails": Example(
        "/o",
        ndjson(ollama(response="a"), {"error": "boom"}),
        "text",
        "generate",
        end="error",
        content_type=NDJSON,
    ),
    "tgi": Example(
        "/generate_stream",
        (
            b":\n\n"
            + sse(
                token(1, "a", generated_text=None), token(2, "b"), token(3, "</s>", True, generated_text="ab")
            )
        ).replace(b"data: ", b"data:"),
        "text text",
        "generate",
        None,
        (None, 3),
    ),
    "llama.cpp": Example(
        "/completion",
        sse(
            {"content": "", "stop": False, "prompt_progress": {}, "tokens_predicted": 0},
            {"content": "a", "stop": False, "tokens_predicted": 1},
            {"content": "", "stop": True, "model": "m", "tokens_predicted": 9, "tokens_evaluated": 7},
        ),
        "text",
        "generate",
        tokens=(7, 9),
    ),
    "sglang with two choices": Example(
        "/generate",
        sse(
            meta("a", 1),
            meta("b", 1, 1),
            meta("ab", 4),
            meta("ab", 4, 0, {"type": "stop"}),
            meta("bc", 5, 1, {"type": "stop"}),
        )
        + DONE,
        "text text text text",
        "generate",
        None,
        (7, 9),
    ),
    "unknown sse": Example(
        CHAT,
        b"data: a\n\n: c\n\nevent: ping\ndata: x\n\n" + sse(*[{"n": 1}] * 4, {"type": "ping"}),
        "text " * 5,
        "other",
        None,
        end="none",
    ),
    "unknown ndjson": Example(
        "/x",
        ndjson({"status": "queued"}, {"type": "run.started"}, {"piece": "a"}, {"status": "done"}),
        "text text",
        "other",
        None,
        end="none",
        content_type=NDJSON,
    ),
    "whole chat": whole(
        CHAT, {"model": "m", "choices": [{"message": {"content": "a"}}], "usage": USAGE}, "chat"
    ),
    "whole chat, too large to parse": whole(
        CHAT,
        {
            "choices": [{"message": {"content": LONG, "usage": {}, "model": "no"}}],
            "model": "m",
            "usage": USAGE,
        },
        "chat",
    ),
    "whole embeddings": whole(
        "/v1/embeddings", {"data": [], "model": "m", "usage": {"prompt_tokens": 7}}, "other", tokens=(7, None)
    ),
    "whole responses": whole(
        "/v1/responses",
        {"object": "response", "model": "m", "error": None, "usage": {"input_tokens": 7, "output_tokens": 9}},
        "responses",
        end="normal",
    ),
    "whole anthropic": whole(
        "/v1/messages",
        {"type": "message", "model": "m", "content": LONG, "usage": {"input_tokens": 7, "output_tokens": 9}},
        "messages",
    ),
    "whole gemini": whole("/models/g:generateContent", GEMINI_EVENTS[-1], "generate", end="normal"),
    "whole ollama": whole(
        "/api/generate",
        ollama(True, response=LONG, prompt_eval_count=7, eval_count=9),
        "generate",
        end="normal",
    ),
    "whole tgi": whole(
        "/",
        [{"generated_text": "a", "details": {"generated_tokens": 9}}],
        "generate",
        None,
        "normal",
        (None, 9),
    ),
    "whole llama.cpp": whole(
        "/completion",
        {"content": "a", "model": "m", "stop": True, "tokens_predicted": 9, "tokens_evaluated": 7},
        "generate",
        end="normal",
    ),
    "whole sglang": whole("/generate", meta("a", 9), "generate", None),
    "whole chat under any path": whole("/llm", {"model": "m", "choices": [], "usage": USAGE}, "chat"),
    "whole error inside a 200": whole(
        CHAT, {"error": {"message": "no"}}, "chat", None, "error", (None, None)
    ),
    "whole job with an error field": whole(
        "/jobs/1", {"error": "the job failed"}, "other", None, tokens=(None, None)
    ),
}
