import gzip
import json
import time

import msgspec
import pytest
from rich.console import Console

from tests.support.events import WORD
from tests.support.fed_admin import FedAdmin
from tests.support.processes import Proxy, free_port, get, wait_for
from tests.support.sockets import STREAM_HEAD, chunk, connect, post
from tests.support.timed import hung, paced, stream, write_log
from tokengap.model.budgets import Budgets
from tokengap.tools.terminal.sentences import Sentences
from tokengap.tools.terminal.sources import MOST_PARTIAL
from tokengap.tools.terminal.stream_view import Shown, stream_view
from tokengap.wording.explain import explained

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
STALLED = stream(
    paced(10, stalls={5: 1600}),
    stall={"reason": "prefill", "blocked_by": "0123456789abcdef"},
    request_id="Order-1",
    trace_id=TRACE,
    upstream_id="chatcmpl-7",
    ttft_parts_ms={"queue": 75, "prefill": 25},
    tags={"team": "[red]\x1b[2J"},
)
SMOOTH = stream(paced(5), model="<b>[red]x\x1b[2J", request_id="order-10")


@pytest.fixture(scope="module")
def admin(start_for_module):
    return start_for_module(FedAdmin, STALLED, SMOOTH).url


def test_it_prints_the_pages_sentence_the_lanes_and_the_reasons(tokengap, admin):
    done = tokengap("show", "order-1", "--admin", admin)
    told = json.loads(get(f"{admin}/api/streams/{STALLED.id}?explain=true")[1])["explanation"]
    assert {"produced", "arrived", "sent", "stalls"} <= {
        line.split(" ")[0] for line in done.stdout.splitlines()
    }
    for expected in (told["what"], "model: prefill", "0123456789abcdef", "queue 75 ms (75%)", "team=[red]"):
        assert expected in done.words
    assert "<b>[red]x" in tokengap("show", SMOOTH.id[:10], "--admin", admin).stdout


@pytest.mark.parametrize(
    "typed", [STALLED.id.upper(), "ORDER-1", "chatcmpl-7", f"00-{TRACE}-00f067aa0ba902b7-01"]
)
def test_any_id_in_any_case_finds_it_in_memory_and_in_a_log(tokengap, admin, tmp_path, typed):
    for source in (["--admin", admin], ["--log", write_log(tmp_path / "log", SMOOTH, STALLED)]):
        assert json.loads(tokengap("show", typed, *source, "--json").stdout)["id"] == STALLED.id


@pytest.mark.parametrize("prefix", [b"", b"2026-01-01T00:00:00.1Z ", b"2026-01-01T00:00:00.1Z stdout F "])
def test_it_reads_a_log_as_it_was_saved(tokengap, tmp_path, prefix):
    log = tmp_path / "log.gz"
    log.write_bytes(
        gzip.compress(b'{"v": 1, "id": "hollow"}\n' + prefix + msgspec.json.encode(STALLED) + b"\n")
    )
    found = json.loads(tokengap("show", TRACE, "--log", log, "--json").stdout)
    assert (found["result"], found["explanation"]["headline"]) == ("stalled", "The model stalled")
    assert "not a whole record" in tokengap("show", "hollow", "--log", log, code=2).stderr
    assert "whole records" in tokengap("show", "absent", "--log", log, code=1).stderr


def test_a_log_is_judged_by_the_budgets_given(tokengap, tmp_path):
    log = write_log(tmp_path / "log", STALLED)
    found = json.loads(tokengap("show", TRACE, "--log", log, "--max-gap-budget", "2s", "--json").stdout)
    assert found["result"] == "good"


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        (["order"], 1, "several requests match"),
        (["nowhere"], 1, "another replica"),
        (["--trace", "nowhere"], 1, "no trace matches"),
        ([" "], 2, "printable characters"),
        ([], 2, "either an ID or --trace"),
        (["order-1", "--log", "/no/such/log"], 2, "cannot be read"),
    ],
)
def test_mistakes_are_named(tokengap, admin, args, code, message):
    done = tokengap("show", *args, "--admin", admin, code=code)
    assert (done.stdout, message in done.stderr) == ("", True)


def test_among_replicas_one_that_does_not_answer_is_named_and_makes_a_miss_uncertain(tokengap, admin):
    replicas = ["--admin", gone := f"http://127.0.0.1:{free_port()}", "--admin", admin]
    done = tokengap("show", STALLED.id, *replicas)
    assert (gone in done.stderr, "The model stalled" in done.stdout) == (True, True)
    assert gone in tokengap("show", "nowhere", *replicas, code=2).stderr
    assert "Calls may be missing" in tokengap("show", "--trace", TRACE, *replicas).words


def test_a_run_is_gathered_from_replicas_and_logs(tokengap, start, tmp_path):
    now = round(time.time())
    calls = [stream(paced(21, first=600), began=now - ago, trace_id=TRACE) for ago in (20, 15, 10)]
    sources = ["--log", write_log(tmp_path / "log", calls[0], SMOOTH)]
    for call in calls[1:]:
        sources += ["--admin", start(FedAdmin, call).url]
    run = json.loads(tokengap("show", "--trace", TRACE[:8], *sources, "--json").stdout)
    assert run["parts_ms"] == {"waiting": 1800, "generating": 1200, "stalled": 0, "outside": 8000}
    drawn = tokengap("show", "--trace", TRACE, *sources)
    assert "3 calls in 11 s, 73% of it outside any call" in drawn.words
    starts = [line.index("..") for line in drawn.stdout.splitlines() if line.startswith("abc")]
    assert len(starts) == 3 and starts == sorted(set(starts))
    assert "--trace" in tokengap("show", TRACE, *sources, code=1).stderr


def test_part_of_a_trace_id_finds_the_whole_of_a_long_run_even_in_a_pipe(tokengap):
    calls = [stream(paced(2), began=1_800_000_000 + at, trace_id=TRACE) for at in range(MOST_PARTIAL + 5)]
    lines = msgspec.json.Encoder().encode_lines(calls)
    run = json.loads(tokengap("show", "--trace", TRACE[8:16], "--log", "-", "--json", input=lines).stdout)
    assert len(run["calls"]) == len(calls)
    assert f"--trace {TRACE}`" in tokengap("show", TRACE[8:16], "--log", "-", input=lines, code=1).stderr


def test_several_matches_are_listed_with_their_request_ids(tokengap, admin):
    listed = tokengap("show", "order", "--admin", admin, code=1).stderr.split()
    assert {"Order-1", "order-10", TRACE} <= set(listed)


def test_a_run_marks_each_stall_with_its_cause_and_shows_the_unlisted_ones(tokengap, tmp_path):
    stuck = stream(paced(5, stalls={2: 5000}), cause="client", trace_id=TRACE, ago=20)
    rough = stream(paced(100, stalls=dict.fromkeys(range(1, 50), 200)), trace_id=TRACE)
    drawn = tokengap("show", "--trace", TRACE, "--log", write_log(tmp_path / "log", stuck, rough))
    bars = {line.split()[0]: line.split()[2] for line in drawn.stdout.splitlines() if line.startswith("abc")}
    assert set(bars[stuck.id]) <= set(".=c")
    assert set(bars[rough.id]) - {"."} == {"m", "+"}
    assert "c caused by the client 5 s" in drawn.words


def test_two_taps_are_joined_from_either_id_and_from_a_pipe(tokengap, tmp_path):
    inner = stream(paced(60), request_id="r")
    edge = stream(paced(60, 110, stalls={10: 900}), request_id="r", upstream_tap_id=inner.id)
    logs = ["--log", "-", "--log", write_log(tmp_path / "edge", edge)]
    for id in (edge.id, inner.id, "r"):
        found = json.loads(tokengap("show", id, *logs, "--json", input=msgspec.json.encode(inner)).stdout)
        assert (found["id"], found["inner"]["id"]) == (edge.id, inner.id)
        assert found["hops"]["stall_ms"] == {"server": 20, "hop": 880, "edge": 0}
    shown = tokengap("show", edge.id, *logs, input=msgspec.json.encode(inner)).words
    assert shown.startswith("The hop between the proxies made 97.8% of the 900 ms in 1 stall")
    assert inner.id in tokengap("show", inner.id, "--log", write_log(tmp_path / "both", edge, inner)).words
    assert "cannot be joined" in tokengap("show", edge.id, *logs, input=msgspec.json.encode(SMOOTH)).words


def test_a_running_stream_with_a_huge_unfinished_event_is_shown_with_what_was_measured(
    tokengap, start, upstream
):
    proxy = start(Proxy, upstream.url)
    upstream.answer(STREAM_HEAD + chunk(WORD) * 5 + chunk(b"data: " + b"x" * (9 << 20)))
    with connect(proxy) as client:
        client.send(post())
        id, relayed = client.head().id, 0
        for piece in client.chunks():
            if (relayed := relayed + len(piece)) > 9 << 20:
                break
        assert wait_for(lambda: "5 chunks" in tokengap("show", id, "--admin", proxy.admin).words)
        assert json.loads(tokengap("show", id, "--admin", proxy.admin, "--json").stdout)["live"]


def numbers_in(value, path=()):
    """The path of each number, and of only the first in a list."""
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value[:1]):
            yield from numbers_in(each, (*path, key))
    elif type(value) in (int, float):
        yield path


@pytest.mark.parametrize("odd", ["NaN", "inf", "-inf", 1e300, 10**30])
def test_a_number_that_cannot_be_drawn_is_named(tokengap, tmp_path, odd):
    paths = list(numbers_in(msgspec.to_builtins(STALLED, str_keys=True)))
    assert {"timeline", "stalls", "gap_ms"} <= {path[0] for path in paths}
    for *outer, last in paths[1:]:  # the first is the format's version
        holder = fields = json.loads(msgspec.json.encode(STALLED))
        for key in outer:
            holder = holder[key]
        holder[last] = odd
        (log := tmp_path / "log").write_text(json.dumps(fields) + "\n")
        assert (
            f'bad value in "{[*outer, last][0]}"' in tokengap("show", STALLED.id, "--log", log, code=2).output
        )


def test_a_timeline_whose_columns_differ_in_length_is_named(tokengap, tmp_path):
    fields = json.loads(msgspec.json.encode(STALLED))
    fields["timeline"]["sent_ms"].pop()
    (log := tmp_path / "log").write_text(json.dumps(fields) + "\n")
    assert 'bad value in "timeline"' in tokengap("show", STALLED.id, "--log", log, code=2).output


def printed(record):
    out = Console(width=200)
    with out.capture() as captured:
        out.print(stream_view(out, Shown(**msgspec.structs.asdict(explained(record, Budgets())))))
    return captured.get()


def lanes(record):
    lines = {line.split(" ")[0]: line[10:] for line in printed(record).splitlines()}
    return [lines[name] for name in ("produced", "arrived", "sent")]


def test_a_client_that_is_not_reading_leaves_no_hole_that_looks_like_the_models():
    assert ["???" in lane for lane in lanes(hung(silent_for="client"))] == [True, True, False]
    assert ["?" in lane for lane in lanes(hung())] == [False, False, False]


def test_the_lanes_do_not_show_guessed_times():
    unread = [{"at_ms": 280, "length_ms": 3000, "first_chunk": 11, "last_chunk": 160}]
    sent = [*paced(10), *[3280] * 150]
    record = stream(sent, produced=paced(160), cause="proxy", unread=unread)
    produced, arrived, _ = lanes(record)
    assert set(produced[12:]) == set(arrived[12:]) == {"?"}
    assert "speed is not known for 3 s" in " ".join(printed(record).split())


def test_behind_a_buffer_the_wait_for_the_first_token_is_not_all_the_servers():
    whole = stream([2000] * 50, verdict="upstream_buffer", ttft_parts_ms={"server": 2000})
    assert "server and buffer 2 s (100%)" in printed(whole)


def test_a_number_stays_on_the_line_of_its_unit():
    lines = Sentences.of("It took 150 ms in `all`").wrap(Console(), 12)
    assert [line.plain.strip() for line in lines] == ["It took", "150 ms in", "`all`"]


def test_it_shows_the_requests_size_its_attempt_and_its_timeout():
    facts = {"request_bytes": 1234, "retry": 1, "first_answer_ms": 150, "timeout_ms": 15_000}
    words = " ".join(printed(stream(paced(5), outcome="client_abort", **facts)).split())
    for expected in ("1,234 request bytes", "attempt 2", "150 ms to the answer after", "timeout 15 s"):
        assert expected in words
