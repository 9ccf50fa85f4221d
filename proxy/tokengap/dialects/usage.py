"""Read token counts and server times in OpenAI's words, which several APIs share and servers extend."""

from tokengap.dialects.base import Dialect, Event, nested, seconds, total


def note_usage(dialect: Dialect, usage: Event) -> None:
    """Read token counts.

    Chat calls them prompt and completion, and Responses input and output. Realtime has `token_details` for
    `tokens_details`.
    """
    get = usage.get
    inputs = get("prompt_tokens_details") or get("input_tokens_details") or get("input_token_details")
    outputs = get("completion_tokens_details") or get("output_tokens_details")
    dialect.note_usage(
        get("prompt_tokens", get("input_tokens")),
        get("completion_tokens", get("output_tokens")),
        get("prompt_cache_hit_tokens", nested(inputs or usage, "cached_tokens")),  # DeepSeek; Moonshot
        nested(outputs or usage, "reasoning_tokens"),  # SGLang has it beside the totals
    )
    if "queue_time" in usage:  # Groq
        dialect.queue_seconds = seconds(usage["queue_time"], 1)
        dialect.prefill_seconds = seconds(get("prompt_time"), 1)


def note_vllm_metrics(dialect: Dialect, metrics: Event) -> None:
    """Read the times that vLLM sends with --enable-per-request-metrics.

    Its time to first token starts at the end of the queue.
    """
    dialect.queue_seconds = seconds(metrics.get("queue_time_ms"))
    dialect.prefill_seconds = seconds(metrics.get("time_to_first_token_ms"))


def note_llama_timings(dialect: Dialect, timings: Event) -> None:
    """Read llama.cpp's timings, which it sends whether or not usage was asked for."""
    cached = timings.get("cache_n")
    dialect.note_usage(total(timings.get("prompt_n"), cached), timings.get("predicted_n"), cached)
    dialect.prefill_seconds = seconds(timings.get("prompt_ms"))


def note_any_usage(dialect: Dialect, event: Event) -> None:
    """Use this for what generates no text, such as embeddings, and for APIs that we do not know."""
    if usage := event.get("usage") or nested(event, "meta", "billed_units"):  # Cohere
        if usage.keys() == {"total_tokens"}:  # reranking, which has only input
            usage = {"input_tokens": usage["total_tokens"]}
        note_usage(dialect, usage)
    dialect.note_usage(event.get("prompt_eval_count"), None)  # Ollama's embeddings
    if dialect.input_tokens is not None:
        dialect.note_answer(event.get("model"))
