import re

import msgspec
import pytest
from rich.console import Console

from tests.tools.report.logs import answered, stalled, stream
from tokengap.judge.selection import checked
from tokengap.model.engine import Engine
from tokengap.model.record import Record
from tokengap.tools.terminal import engines, parts

LLAMA = "meta-llama/Meta-Llama-3.1-70B-Instruct"
ALIKE = [LLAMA, f"{LLAMA}-FP8", LLAMA.replace("3.1", "3.3")]


def lines(renderable, width):
    out = Console(width=width, force_terminal=False)
    with out.capture() as captured:
        out.print(renderable)
    return captured.get().splitlines()


@pytest.mark.parametrize("width", [80, 120])
def test_the_result_column_has_only_what_the_result_flag_takes(width):
    fields = [
        stream(result="good"),
        stalled(blocked_by="b", result="stalled"),
        stream(result="slow_start", ttft_ms=12_500),
        stream(result="good", timeout_ms=15_000, outcome="client_abort"),
        answered(401),
    ]
    records = [msgspec.convert(each | {"id": "0" * 16, "model": LLAMA}, Record) for each in fields]
    heading, *rows = lines(parts.requests("RECENT", records, records[0].ended + 59 * 60, width), width)
    results = [row[heading.index("RESULT") :].split()[0] for row in rows]
    assert results == ["good", "stalled", "slow_start", "good", "-"]
    assert [checked("result", each) for each in results[:-1]] == results[:-1]
    assert rows[0][heading.index("DETAILS") :].startswith("smooth")
    assert re.search(r"^0{16} +58 min .* 12\.5 s +20 ms", rows[2])


def test_a_shortened_name_still_differs_from_the_others():
    assert parts.name(LLAMA, 24).plain != parts.name(f"{LLAMA}-FP8", 24).plain
    shortened = {parts.name(each, 16, ALIKE).plain for each in ALIKE}
    assert list(map(len, shortened)) == [16] * 3


def test_an_engines_name_is_never_cut():
    known = [Engine(model=name, samples=50, capacity_per_second=2, limited_by="slow") for name in ALIKE]
    assert [line.split()[0] for line in lines(engines.room(known), 120)[1:4]] == ALIKE
