"""How long an answer of a given length would take, at the measured TTFT and TPOT."""

from typing import Any

from tokengap.model.units import ms
from tokengap.timing import figures

NO_TPOT = "no stream reported its tokens, so there is no TPOT; ask for usage (stream_options.include_usage)"


def estimate(group: dict[str, Any], tokens: int) -> dict[str, Any]:
    ttft, tpot = group["figures"].get("ttft"), group["figures"].get("tpot")
    if not (ttft and tpot and ttft["p50"] > 0):
        return {"tokens": tokens, "reason": NO_TPOT if ttft else "no stream was measured"}
    fields: dict[str, Any] = {"tokens": tokens}
    for statistic in ("p50", "p99"):
        seconds, rate = figures.estimate(ttft[statistic] / 1000, tpot[statistic] / 1000, tokens)
        fields[statistic] = {
            "ttft_ms": ttft[statistic],
            "tpot_ms": tpot[statistic],
            "response_ms": ms(seconds),
            "tokens_per_second": round(rate, 2),
        }
    return fields | {"extrapolated": tokens > tpot.get("output_tokens", {}).get("max", 0)}
