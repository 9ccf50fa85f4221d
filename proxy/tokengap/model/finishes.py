"""Sort the words that APIs have for the end of an answer into a few that can be labels."""

import re
from enum import StrEnum, auto
from functools import lru_cache


class Finish(StrEnum):
    """This is why an answer ended. Each value is public: add freely, and rename nothing."""

    STOP = auto()
    LENGTH = auto()
    TOOL_CALLS = auto()
    CONTENT_FILTER = auto()  # a filter, a guardrail or the model's refusal
    ERROR = auto()
    OTHER = auto()


# Servers make up words for a failure: abort, TIMEOUT, network_error, insufficient_system_resource.
FAILURE_WORD = re.compile(r"abort|cancel|error|fail|insufficient|malformed|timeout", re.IGNORECASE)

_WORDS = {
    Finish.STOP: """stop stop_sequence stop_criteria_met end_turn eos eos_token word
        complete completed finish finished""",
    Finish.LENGTH: """length limit model_length max_tokens max_output_tokens max_messages
        model_context_window_exceeded reasoning_deadline_exceeded incomplete budget_exceeded continuation""",
    Finish.TOOL_CALLS: "tool_calls tool_call tool_use function_call requires_action",
    Finish.CONTENT_FILTER: """content_filter content_filtered guardrail_intervened refusal sensitive
        safety recitation language blocklist prohibited_content spii model_armor escalation jailbreak
        image_safety image_prohibited_content image_recitation""",
    Finish.ERROR: """unexpected_tool_call too_many_tool_calls no_image
        missing_thought_signature pup_limited_disabled""",
    Finish.OTHER: "client_cancelled",  # The client did that, so nothing failed.
}
_FINISHES = {word: finish for finish, words in _WORDS.items() for word in words.split()}


@lru_cache(maxsize=256)
def finish_of(reason: str) -> Finish:
    return _FINISHES.get(reason.lower()) or (Finish.ERROR if FAILURE_WORD.search(reason) else Finish.OTHER)
