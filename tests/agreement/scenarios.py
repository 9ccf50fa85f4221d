"""Five minutes of traffic each, and what every view must make of it."""

from typing import NamedTuple

from tests.agreement.calls import (
    answered,
    attempt,
    broken_off,
    cut_at,
    empty,
    events,
    hosted_tool,
    other_protocol,
    read_slowly,
    sentences,
    stream,
    team,
    unanswered,
)
from tests.support.events import WORD, sse
from tokengap.model.terms import Outcome, SetupFault


class Scenario(NamedTuple):
    name: str
    calls: list  # dealt out to the replicas in turn
    alert: str = ""  # one that must fire, with its labels; none may if this is empty
    says: str = ""  # a pattern for the headline and its advice
    config: str = ""
    served: tuple = ("m", "small")  # the models that were served well, long before
    replicas: int = 1
    only_now: bool = False  # it is about running requests, and their ends in the log tell another story


def low(result, model="m"):
    return f"TokengapGoodputLow model={model} result={result}"


def denied(model):
    return f"TokengapRequestsDenied model={model}"


GOOD, LEFT = stream(), Outcome.CLIENT_ABORT
WHOLE = stream(chunks=80, burst=80)
HUNG = broken_off(LEFT, silence=60, running=True)
HEALTH_CHECK = events((0.01, b"{}"), method="GET", path="/health", stream=False)
UNREACHABLE = unanswered(0.01, Outcome.UPSTREAM_UNREACHABLE)
H2 = other_protocol(SetupFault.HTTP2)
BATCH = """[models.m]
ttft_p50_budget = "10s"
ttft_p99_budget = "20s"
tbt_p99_budget = "5s"
max_gap_budget = "90s"
tpot_budget = "1s"
"""
TEAMS = 'tag = ["team=request:x-team"]'
CUT = Outcome.UPSTREAM_CUT
THINKERS = [stream(ttft=5 + 1.5 * n) for n in range(10)]
RATE_LIMIT = events((0.1, sse({"error": {"type": "rate_limit_error", "code": 429}})))
TOO_LONG = events((0.1, sse({"error": {"type": "invalid_request_error", "code": 400}})))


def timed_out(side):
    return f"TokengapTimeouts model=m side={side}"


OUTAGES = [
    Scenario(
        "half hear nothing and leave",
        GOOD * 20 + unanswered(2.5) * 20,
        low("abandoned"),
        "abandoned by the client",
    ),
    Scenario("all get 429", answered(429) * 40, low("refused"), "capacity|quota"),
    Scenario("all get 429 from the start", answered(429) * 40, low("refused", "other"), "quota", served=()),
    Scenario(
        "half have one stall that p99 hides", stream(140) * 20 + stream(140, stall=0.9) * 20, low("stalled")
    ),
    Scenario("held whole, and one model stall", [*WHOLE * 20, stream(stall=0.2)], low("buffered"), "buffer"),
    Scenario("a dozen hang now, after a few were buffered", WHOLE * 3 + HUNG * 12, low("hanging"), "^12 of"),
    Scenario(
        "all that run hang, after a busy spell",
        GOOD * 300 + HUNG * 12,
        "TokengapStreamsHung model=m",
        only_now=True,
    ),
    Scenario(
        "an engine hangs that serves adapters without series",
        [call for n in range(8) for call in (*stream(2, model=f"a{n}") * 30, HUNG.but(model=f"a{n}"))],
        "TokengapStreamsHung model=other",
        config='model = ["m"]',
        served=("m",),
        only_now=True,
    ),
    Scenario("the queue stands still", unanswered(20, running=True) * 8, low("hanging")),
    Scenario(
        "a head comes, then only keep-alives",
        events((0.1, b": ping\n\n"), (15, b": ping\n\n"), outcome=LEFT) * 10,
        low("abandoned"),
    ),
    Scenario("clients give up midway", GOOD * 30 + broken_off(LEFT, silence=10) * 10, low("abandoned")),
    Scenario("unstreamed callers time out", unanswered(30, stream=False) * 10, low("abandoned")),
    Scenario("upstream is down", UNREACHABLE * 40, low("failed")),
    Scenario("upstream is down from the start", UNREACHABLE * 40, low("failed", "other"), served=()),
    Scenario("a tenth get 503", GOOD * 90 + answered(503) * 10, low("failed")),
    Scenario(
        "health checks pass while all else fails", HEALTH_CHECK * 200 + answered(500) * 6, low("failed")
    ),
    Scenario(
        "errors come inside a 200",
        events((0.2, WORD), (0.3, sse({"error": {"message": "out of memory"}}))) * 10,
        low("failed"),
    ),
    Scenario("answers end tidily, but unfinished", GOOD * 20 + broken_off(Outcome.OK) * 10, low("failed")),
    Scenario("a rollout cuts streams", GOOD * 30 + broken_off(Outcome.SHUTDOWN) * 10, low("failed")),
    Scenario(
        "a small model fails beside a busy one",
        GOOD * 300 + answered(500, model="small") * 6,
        low("failed", "small"),
        "small",
    ),
    Scenario("one replica of two fails", [GOOD, answered(502)] * 20, low("failed"), replicas=2),
    Scenario(
        "several small harms add up",
        GOOD * 91 + answered(500) * 4 + answered(429) * 3 + unanswered(5) * 2,
        low("failed"),
    ),
    Scenario("first tokens are late", GOOD * 20 + stream(ttft=4) * 20, low("slow_start")),
    Scenario("every answer crawls", stream(cadence=0.3) * 40, "TokengapTbtP99OverBudget model=m cause=model"),
    Scenario("decoding is a little slow", stream(cadence=0.06) * 40, "TokengapTbtMedianOverBudget model=m"),
    Scenario(
        "one first token in forty is late", [*GOOD * 39, stream(ttft=4)], "TokengapTtftP99OverBudget model=m"
    ),
    Scenario("a timer buffer", stream(66, burst=11) * 40, "TokengapUpstreamBuffering model=m", "buffer"),
    Scenario(
        "a voice model misses its own budget",
        stream(140, stall=0.3) * 20,
        low("stalled"),
        config='[models."m*"]\nmax_gap_budget = "150ms"',
    ),
    Scenario(
        "a strict objective is missed",
        GOOD * 195 + answered(500) * 5,
        low("failed"),
        config="[models.m]\ngood_objective = 0.99",
    ),
    Scenario(
        "embeddings fail",
        answered(500, path="/v1/embeddings").but(stream=False) * 40,
        "TokengapUpstreamErrors",
    ),
    Scenario(
        "embeddings fail, four for each of several models",
        [answered(500, path="/v1/embeddings", model=f"e{n % 10}").but(stream=False) for n in range(40)],
        "TokengapUpstreamErrors",
    ),
    Scenario("the key has expired", answered(401) * 40, denied("m"), "key"),
    Scenario("the key is wrong from the start", answered(401) * 8, denied("all"), "key", served=()),
    Scenario(
        "a small model is unloaded", GOOD * 200 + answered(404, model="small") * 8, denied("small"), "small"
    ),
    Scenario("a new model was never loaded", GOOD * 60 + answered(404, model="new") * 30, denied("other")),
    Scenario("a mesh speaks HTTP/2", H2 * 8, "TokengapProtocolRefused protocol=http2", "HTTP/1.1", served=()),
    Scenario("one gateway of two speaks HTTP/2", GOOD * 20 + H2 * 20, "TokengapProtocolRefused", "HTTP/2"),
    Scenario(
        "upstream wants a client certificate",
        UNREACHABLE.but(setup_fault=SetupFault.CLIENT_CERTIFICATE) * 8,
        low("failed"),
        "--upstream-cert",
    ),
    Scenario(
        "callers sign Host", answered(403, setup_fault=SetupFault.SIGNED_HOST) * 8, denied("m"), "SigV4"
    ),
    Scenario(
        "a gateway in front cuts long answers",
        [GOOD, cut_at(15.001)] * 6,
        low("timeout"),
        "^6 of 12 .* timeout on the client's side .* 15 s .* Envoy's route timeout",
    ),
    Scenario(
        "a gateway in front cuts before a first token that is within its budget",
        [GOOD, unanswered(15)] * 8,
        timed_out("client"),
        "^8 of 16 .* 15 s .* before any output.* Envoy's route timeout",
        config=BATCH,
    ),
    Scenario(
        "a gateway behind cuts flowing streams, and closes a second later",
        cut_at(15, CUT, closing=1.002) * 20,
        timed_out("upstream"),
        "^20 of 20 .* timeout upstream .* 15 s .* Envoy's route timeout",
    ),
    Scenario(
        "an SDK gives up on long answers, and tries again",
        [attempt(n, unanswered(5.004, stream=False)) for n in range(3)] * 3,
        timed_out("client"),
        "^9 of 9 .* timeout .* 5 s .* 6 of them were retries",
    ),
    Scenario(
        "the model hangs until a gateway behind gives up",
        broken_off(CUT, silence=60) * 8,
        low("failed"),
        "^8 of 8 .* went silent",
    ),
    Scenario(
        "tokens slow down",
        stream(140) * 8 + stream(25, cadence=0.11) * 20,
        low("slow"),
        "^20 of 28 .* 100 ms",
    ),
    Scenario("tokens come every 400 ms", GOOD * 8 + stream(cadence=0.4) * 20, low("slow"), "^20 of 28"),
    Scenario("every answer is empty", empty() * 20, low("empty"), "^20 of 20 .* (empty|no output)"),
    Scenario("a model was withdrawn", answered(400) * 20, denied("m"), "^20 of 20 .* got 400"),
    Scenario(
        "a model was withdrawn before the start", answered(400) * 8, denied("all"), "got 400", served=()
    ),
    Scenario("half get 400, and half 404", [answered(400), answered(404)] * 10, denied("m"), "400 or 404"),
    Scenario(
        "the server hangs, and its callers time out",
        answered(200, seconds=2) * 6 + unanswered(30, stream=False) * 10,
        timed_out("client"),
        "got an answer took at most about 2 s.* may have stopped answering",
    ),
    Scenario("rate limits come inside a 200", RATE_LIMIT * 10, low("refused")),
    Scenario(
        "unstreamed calls hang",
        answered(200, seconds=2) * 120 + unanswered(15, stream=False, running=True) * 6,
        "TokengapCallsHung model=m",
        "^6 of 126 .* not streamed",
        only_now=True,
    ),
    Scenario(
        "a reasoning model has the default budgets",
        THINKERS,
        low("slow_start"),
        "^`m` has never met the default budget of 2 s .* --suggest-budgets",
    ),
]

HEALTHY = [
    Scenario("all is well", GOOD * 40),
    Scenario("all is well from the start", GOOD * 40, served=()),
    Scenario("all is well on two replicas", GOOD * 40, replicas=2),
    Scenario("clients stop their streams early", GOOD * 10 + broken_off(LEFT) * 30),
    Scenario("clients cancel before the first token", GOOD * 20 + unanswered(0.15) * 20),
    Scenario("some requests get 400 or 404", [GOOD, answered(400), answered(404)] * 15),
    Scenario("one team has a bad key", [GOOD, answered(401)] * 30),
    Scenario("people press stop", GOOD * 5 + [cut_at(2 + n * 7 % 30 / 9) for n in range(30)]),
    Scenario("long answers have one length", stream(100, cadence=0.03) * 20),
    Scenario("callers stop after so many chunks", cut_at(3.3) * 20),
    Scenario("a ping has a limit of one token", GOOD * 5 + empty(max_tokens=1) * 20),
    Scenario("some prompts are too long, as told inside a 200", [GOOD, TOO_LONG] * 15),
    Scenario("a reasoning model has its own budgets", THINKERS, config=BATCH.replace("10s", "15s")),
    Scenario(
        "long unstreamed answers are under way",
        answered(200, seconds=45) * 6 + GOOD * 2 + unanswered(50, stream=False, running=True) * 6,
        only_now=True,
    ),
    Scenario("someone mistypes a model", GOOD * 40 + answered(404, model="typo") * 8),
    Scenario("a scanner asks for paths", GOOD * 20 + answered(404, method="GET", path="/.env") * 100),
    Scenario("a scanner tries TLS", GOOD * 100 + other_protocol(SetupFault.TLS) * 6),
    Scenario("only a health check fails", GOOD * 20 + HEALTH_CHECK * 5 + HEALTH_CHECK.but(status=503) * 30),
    Scenario("a few fail, within the objective", GOOD * 194 + answered(500) * 6),
    Scenario("goodput is exactly the objective", GOOD * 95 + answered(429) * 5),
    Scenario("brief stalls stay within the budgets", stream(140, stall=0.25) * 40),
    Scenario("long answers are not streamed", GOOD * 2 + answered(200, seconds=45) * 40),
    Scenario(
        "unstreamed answers are under way", GOOD * 20 + unanswered(1.5, stream=False, running=True) * 10
    ),
    Scenario("several choices flow", stream(choices=3) * 40),
    Scenario("some clients read slowly", stream(140) * 30 + read_slowly(3) * 10),
    Scenario("hosted tools run", stream(140) * 20 + hosted_tool(8) * 20),
    Scenario("an API sends whole sentences", sentences() * 40),
    Scenario("a batch model is slow by design", stream(ttft=8, stall=3) * 40, config=BATCH),
    Scenario(
        "a best-effort model meets its own objective",
        (answered(503) * 3 + GOOD * 7) * 10,
        config="[models.m]\ngood_objective = 0.5",
    ),
    Scenario("one stream of many hangs", GOOD * 100 + HUNG * 1, only_now=True),
    Scenario("hosted tools are running", GOOD * 10 + hosted_tool(60, running=True) * 10, only_now=True),
    Scenario("a batch model is in a long pause", GOOD * 10 + HUNG * 10, config=BATCH, only_now=True),
]

# The others are served, so the headline is good and nobody is woken.
WARNINGS = [
    Scenario(
        "one team's key expires",
        [team("a", GOOD), team("b", GOOD)] * 8 + [team("a", GOOD), team("b", answered(401))] * 80,
        "TokengapTagDenied tag=team value=b",
        "80 of 88 requests with `team=b` got 401",
        config=TEAMS,
    ),
    Scenario(
        "one team retries its expired key in a loop",
        [*team("b", answered(401)) * 12, team("a", GOOD)] * 16,
        "TokengapTagDenied tag=team value=b",
        "192 of 192 requests with `team=b` got 401",
        config=TEAMS,
    ),
]

# Whoever looks is told, but nobody is woken.
TOO_FEW = [
    Scenario("two callers of six fail", GOOD * 4 + answered(500) * 2),
    Scenario("the only caller starts late", [stream(ttft=4)]),
]
