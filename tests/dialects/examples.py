"""One answer in each dialect, with what must be read from it."""

import json
import struct
import zlib
from base64 import b64encode
from dataclasses import dataclass, field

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
    facts: dict = field(default_factory=dict)  # more of the dialect's attributes
    marks: str | None = None  # each one's sign, and how many chunks came before it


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


def whole(path, answer, api, model="m", end="none", tokens=(7, 9), **facts):
    return Example(path, json.dumps(answer).encode(), "", api, model, tokens, end, JSON, False, facts)


def frame(name, payload, kind="event"):
    """Of Amazon's event stream."""
    fields = {":message-type": kind, f":{kind}-type": name}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH", len(k), k.encode(), 7, len(v)) + v.encode() for k, v in fields.items()
    )
    body = headers + json.dumps(payload).encode()
    data = struct.pack(">II", len(body) + 16, len(headers))
    data += zlib.crc32(data).to_bytes(4) + body
    return data + zlib.crc32(data).to_bytes(4)


def invoked(*events):
    return b"".join(
        frame("chunk", {"bytes": b64encode(json.dumps(event).encode()).decode()}) for event in events
    )


def item(stage, position, kind, **fields):
    return {
        "type": f"response.output_item.{stage}",
        "output_index": position,
        "item": {"type": kind, **fields},
    }


def begin_block(kind, **fields):
    return {"type": "content_block_start", "content_block": {"type": kind, **fields}}


def step(stage, kind, **fields):
    return {"event_type": f"step.{stage}", "step" if stage == "start" else "delta": {"type": kind, **fields}}


def cohere(name, **message):
    return {"type": name, "delta": {"message": message}}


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
FRAMES = "application/vnd.amazon.eventstream"
CONVERSE, INVOKE = "/model/m/converse-stream", "/model/m/invoke-with-response-stream"
INVOCATION = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 7, "outputTokenCount": 9}}
COHERE_USAGE = {"billed_units": {"input_tokens": 1}, "tokens": {"input_tokens": 7.0, "output_tokens": 9.0}}
STUDIO_RESULT = {"model_instance_id": "m", "stats": {"input_tokens": 7, "total_output_tokens": 9}}
IN_AND_OUT = {"input_tokens": 7, "output_tokens": 9}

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
    "vllm with its own metrics": Example(
        CHAT,
        delta(content="a", finish="length", extra={"id": "c1"})
        + sse(
            {
                "choices": [],
                "usage": USAGE
                | {
                    "prompt_tokens_details": {"cached_tokens": 4},
                    "completion_tokens_details": {"reasoning_tokens": 5},
                },
                "metrics": {"queue_time_ms": 250, "time_to_first_token_ms": 500},
            }
        )
        + DONE,
        "text",
        "chat",
        tokens=(7, 9),
        facts={
            "answer_id": "c1",
            "finish_reason": "length",
            "cached_tokens": 4,
            "reasoning_tokens": 5,
            "queue_seconds": 0.25,
            "prefill_seconds": 0.5,
        },
        marks="closed 1, closed 1",
    ),
    "groq's times": Example(
        CHAT,
        delta(
            content="a",
            finish="stop",
            extra={"x_groq": {"usage": USAGE | {"queue_time": 0.25, "prompt_time": 0.5}}},
        ),
        "text",
        "chat",
        tokens=(7, 9),
        facts={"queue_seconds": 0.25, "prefill_seconds": 0.5},
    ),
    "llama.cpp's timings": Example(
        CHAT,
        WORD
        + delta(
            finish="stop",
            extra={"timings": {"prompt_n": 3, "cache_n": 4, "predicted_n": 9, "prompt_ms": 500}},
        ),
        "text",
        "chat",
        tokens=(7, 9),
        facts={"cached_tokens": 4, "prefill_seconds": 0.5},
    ),
    "ollama's durations, and a label that is wrong": Example(
        "/api/generate",
        ndjson(
            ollama(response="a"),
            ollama(True, done_reason="stop", load_duration=25 * 10**7, prompt_eval_duration=5 * 10**8),
        ),
        "text",
        "generate",
        facts={"queue_seconds": 0.25, "prefill_seconds": 0.5, "finish_reason": "stop"},
    ),
    "mistral's typed content": Example(
        CHAT,
        delta(content=[{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]) + WORD + DONE,
        "reasoning text",
        "chat",
    ),
    "gemini in openai's dialect": Example(
        CHAT,
        delta(content="a", extra={"model": "gemini-x"}) + DONE,
        "text",
        "chat",
        "gemini-x",
        facts={"sentences": True},
    ),
    "a whole answer labelled as a stream": Example(
        CHAT,
        json.dumps(
            {"model": "m", "choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]}, indent=1
        ).encode(),
        "text",
        "chat",
    ),
    "SSE labelled as lines": Example(CHAT, b": hello\n\n" + WORD + DONE, "text", "chat", content_type=NDJSON),
    "SSE labelled as JSON, after many comments": Example(
        CHAT, b": keep-alive\n\n" * 100 + b"id: 1\n" + WORD + DONE, "text", "chat", content_type=JSON
    ),
    "[DONE] and no answer": Example(CHAT, delta(role="assistant") + DONE, "", "chat", end="none"),
    "deepseek out of resources": Example(
        CHAT, WORD + delta(finish="insufficient_system_resource") + DONE, "text", "chat", end="error"
    ),
    "sglang aborts": Example(
        "/generate", sse(meta("a", 9, 0, {"type": "abort"})) + DONE, "text", "generate", None, (7, 9), "error"
    ),
    "responses aborted by vllm": Example(
        "/v1/responses",
        named(RESPONSE_START, {"type": "response.completed", "response": {"status": "cancelled"}}),
        "",
        "responses",
        end="error",
    ),
    "responses with only a gateway's [DONE]": Example(
        "/v1/responses",
        named(RESPONSE_START, {"type": "response.output_text.delta", "delta": "a"}) + DONE,
        "text",
        "responses",
        end="none",
    ),
    "responses with hidden reasoning, a hosted tool, and items without deltas": Example(
        "/v1/responses",
        named(
            RESPONSE_START,
            item("added", 0, "reasoning"),
            item("done", 0, "reasoning"),
            item("added", 1, "image_generation_call"),
            {"type": "response.image_generation_call.partial_image", "partial_image_b64": "AAAA"},
            item("done", 1, "image_generation_call"),
            item("done", 2, "message", content=[{"text": "a"}]),
            item("done", 3, "computer_call"),
            {"type": "response.completed", "response": {"output": [{"type": "computer_call"}]}},
        ),
        "text tool_call",
        "responses",
        marks="hidden_reasoning 0, wait_over 0, tool_run 0, wait_over 0, closed 2",
    ),
    "anthropic with withheld thinking and a hosted tool": Example(
        "/v1/messages",
        named(
            MESSAGE_START,
            begin_block("thinking", thinking=""),
            {"type": "content_block_stop"},
            begin_block("server_tool_use", name="web_search"),
            {"type": "content_block_stop"},
            begin_block("web_search_tool_result"),
            {"type": "content_block_stop"},
            block("text_delta", text="a"),
            {"type": "message_stop"},
        ),
        "tool_call text",
        "messages",
        tokens=(7, None),
        facts={"cached_tokens": 4},
        marks="hidden_reasoning 0, wait_over 0, tool_run 1, wait_over 1, closed 2",
    ),
    "gemini runs code": Example(
        GEMINI,
        sse(
            candidate({"executableCode": {"code": "1"}}),
            candidate({"codeExecutionResult": {}}),
            candidate({"text": "a"}, finishReason="STOP"),
        ),
        "tool_call text",
        "generate",
        content_type=JSON,
        marks="tool_run 1, wait_over 1, closed 2",
    ),
    "gemini interactions": Example(
        "/v1beta/interactions",
        sse(
            {"event_type": "interaction.created", "interaction": {"id": "i1", "model": "m"}},
            step("start", "thought"),
            step("delta", "thought_signature", signature="s"),
            step("start", "google_search_call"),
            step("start", "google_search_result"),
            step("delta", "text", text="a"),
            step("start", "function_call", name="f"),
            step("delta", "arguments_delta", arguments="{}"),
            {
                "event_type": "interaction.completed",
                "interaction": {
                    "status": "completed",
                    "usage": {
                        "total_input_tokens": 3,
                        "total_tool_use_tokens": 4,
                        "total_output_tokens": 5,
                        "total_thought_tokens": 4,
                    },
                },
            },
        ),
        "text tool_call tool_call",
        "generate",
        tokens=(7, 9),
        facts={"answer_id": "i1", "reasoning_tokens": 4, "sentences": True},
        marks="hidden_reasoning 0, wait_over 0, tool_run 0, wait_over 0, closed 3",
    ),
    "gemini interactions fails": Example(
        "/v1beta/interactions",
        sse({"event_type": "interaction.status_update", "status": "failed"}),
        "",
        "generate",
        None,
        end="error",
    ),
    "cohere": Example(
        "/v2/chat",
        named(
            cohere("message-start", role="assistant", content=[], tool_calls=[]),
            cohere("tool-plan-delta", tool_plan="I will"),
            cohere("tool-call-start", tool_calls={"function": {"name": "f", "arguments": ""}}),
            cohere("content-delta", content={"thinking": "hm"}),
            cohere("citation-start", citations={"text": "a"}),
            cohere("content-delta", content={"text": "a"}),
            {"type": "message-end", "delta": {"finish_reason": "COMPLETE", "usage": COHERE_USAGE}},
        ),
        "reasoning tool_call reasoning text",
        "chat",
        None,
        (7, 9),
    ),
    "cohere times out": Example(
        "/v2/chat",
        named(cohere("message-start"), {"type": "message-end", "delta": {"finish_reason": "TIMEOUT"}}),
        "",
        "chat",
        None,
        end="error",
    ),
    "mistral conversations": Example(
        "/v1/conversations",
        named(
            {"type": "conversation.response.started", "conversation_id": "c1"},
            {"type": "tool.execution.started", "name": "web_search", "model": "m"},
            {"type": "tool.execution.done"},
            {"type": "message.output.delta", "content": {"type": "thinking", "thinking": [{"text": "hm"}]}},
            {"type": "message.output.delta", "content": "a"},
            {"type": "message.output.delta", "content": {"type": "tool_reference", "title": "t"}},
            {"type": "function.call.delta", "name": "f", "arguments": "{}"},
            {"type": "conversation.response.done", "usage": USAGE},
        ),
        "reasoning text tool_call",
        "chat",
        tokens=(7, 9),
        marks="tool_run 0, wait_over 0, closed 3",
    ),
    "mistral conversations fails": Example(
        "/v1/conversations",
        named({"type": "conversation.response.error", "code": 500}),
        "",
        "chat",
        None,
        end="error",
    ),
    "lm studio": Example(
        "/api/v1/chat",
        named(
            {"type": "chat.start", "model_instance_id": "m"},
            {"type": "model_load.end", "load_time_seconds": 2},
            {"type": "prompt_processing.progress", "progress": 0.5},
            {"type": "reasoning.delta", "content": "hm"},
            {"type": "tool_call.start", "tool": "f"},
            {"type": "tool_call.arguments", "arguments": {}},
            {"type": "tool_call.success", "output": "x"},
            {"type": "message.delta", "content": "a"},
            {"type": "chat.end", "result": STUDIO_RESULT},
        ),
        "reasoning tool_call tool_call text",
        "chat",
        tokens=(7, 9),
        facts={"queue_seconds": 2},
        marks="tool_run 3, wait_over 3, closed 4",
    ),
    "triton": Example(
        "/v2/models/m/versions/1/generate_stream",
        sse(*({"model_name": "m", "text_output": text} for text in ("a", "", "b"))),
        "text text",
        "generate",
        end="none",
        facts={"may_end": True},
    ),
    "bedrock converse": Example(
        CONVERSE,
        frame("messageStart", {"role": "assistant"})
        + frame("contentBlockDelta", {"delta": {"reasoningContent": {"text": "hm"}}})
        + frame("contentBlockDelta", {"delta": {"reasoningContent": {"signature": "s"}}})
        + frame("contentBlockStart", {"start": {"toolUse": {"name": "f", "type": "server_tool_use"}}})
        + frame("contentBlockDelta", {"delta": {"toolUse": {"input": "{}"}}})
        + frame("contentBlockStop", {})
        + frame("contentBlockDelta", {"delta": {"text": "a"}})
        + frame("messageStop", {"stopReason": "end_turn"})
        + frame("metadata", {"usage": {"inputTokens": 3, "cacheReadInputTokens": 4, "outputTokens": 9}}),
        "reasoning tool_call tool_call text",
        "chat",
        None,
        (7, 9),
        content_type=FRAMES,
        marks="tool_run 3, wait_over 3, closed 4",
    ),
    "bedrock throttles, under a wrong label": Example(
        CONVERSE,
        frame("messageStart", {}) + frame("throttlingException", {"message": "no"}, "exception"),
        "",
        "chat",
        None,
        end="error",
        content_type="application/octet-stream",
    ),
    "bedrock invokes claude": Example(
        INVOKE,
        invoked(MESSAGE_START, block("text_delta", text="a"), {"type": "message_stop"} | INVOCATION),
        "text",
        "generate",
        tokens=(7, 9),
        content_type=FRAMES,
    ),
    "bedrock invokes llama": Example(
        INVOKE,
        invoked(
            {"generation": "a", "generation_token_count": 1},
            {"generation": "", "stop_reason": "stop"} | INVOCATION,
        ),
        "text",
        "generate",
        None,
        (7, 9),
        content_type=FRAMES,
    ),
    "speech as events": Example(
        "/v1/audio/speech",
        sse(
            {"type": "speech.audio.delta", "audio": "AA"}, {"type": "speech.audio.done", "usage": IN_AND_OUT}
        ),
        "audio",
        "speech",
        None,
        (7, 9),
        facts={"sentences": True},
    ),
    "transcription": Example(
        "/v1/audio/transcriptions",
        sse(
            {"type": "transcript.text.delta", "delta": "a"},
            {"type": "transcript.text.done", "text": "a", "usage": IN_AND_OUT},
        ),
        "text",
        "other",
        None,
        (7, 9),
    ),
    "image previews": Example(
        "/v1/images/generations",
        named(
            {"type": "image_generation.partial_image", "b64_json": "AA"},
            {"type": "image_generation.completed", "usage": IN_AND_OUT},
        ),
        "",
        "other",
        None,
        (7, 9),
        "none",
    ),
    "mcp": Example(
        "/sse",
        b"event: endpoint\ndata: /messages\n\n" + sse({"jsonrpc": "2.0", "result": {}}),
        "",
        "other",
        None,
        end="none",
    ),
    "an unknown API that names its events": Example(
        "/runs",
        b"event: metadata\n"
        + sse({"run": 1})
        + b"event: start\n"
        + sse({"text": "a"})
        + sse({"usage": USAGE})
        + DONE,
        "text text",
        "other",
        None,
        (7, 9),
    ),
    "a file of JSON lines": Example(
        "/v1/files/f/content",
        ndjson({"choices": []}, {"choices": []}),
        "",
        "other",
        None,
        end="none",
        content_type="text/plain",
        stream=False,
    ),
    "whole chat with usage between two long values": whole(
        CHAT,
        {"choices": [{"logprobs": [1] * 30_000}], "model": "m", "usage": USAGE, "prompt_logprobs": LONG},
        "chat",
    ),
    "whole chat that was aborted": whole(
        CHAT,
        {
            "id": "c1",
            "model": "m",
            "choices": [{"message": {"content": LONG}, "finish_reason": "abort"}],
            "usage": USAGE,
        },
        "chat",
        end="error",
        answer_id="c1",
    ),
    "whole rerank": whole(
        "/v1/rerank", {"model": "m", "usage": {"total_tokens": 7}}, "other", tokens=(7, None)
    ),
    "whole ollama embeddings": whole(
        "/api/embed", {"model": "m", "prompt_eval_count": 7}, "other", tokens=(7, None)
    ),
    "whole cohere": whole(
        "/v2/chat", {"finish_reason": "COMPLETE", "usage": COHERE_USAGE}, "chat", None, "normal"
    ),
    "whole lm studio": whole("/api/v1/chat", STUDIO_RESULT, "chat", end="normal"),
    "whole mistral conversation": whole(
        "/v1/conversations",
        {"object": "conversation.response", "outputs": [{"model": "m"}], "usage": USAGE},
        "chat",
        end="normal",
    ),
    "whole bedrock converse": whole(
        "/model/m/converse",
        {"output": {}, "stopReason": "end_turn", "usage": {"inputTokens": 7, "outputTokens": 9}},
        "chat",
        None,
        "normal",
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
