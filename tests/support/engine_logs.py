"""Logs of real servers under load, and what the engine's model makes of them."""

import gzip
import json
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from statistics import median

from tests.support.processes import run
from tokengap.model.units import iso_time

LOGS = Path(__file__).resolve().parents[1] / "engine/logs"


def path_of(name):
    return LOGS / f"{name}.jsonl.gz"


def lines_of(name):
    with gzip.open(path_of(name)) as lines:
        return [each for each in map(json.loads, lines) if each.get("chunks")]


def began(line):
    return datetime.fromisoformat(line["time"]).timestamp()


def moved(lines, start, **fields):
    """The same requests, from another time on."""
    shift = start - min(map(began, lines))
    return [each | {"time": iso_time(began(each) + shift, "milliseconds")} | fields for each in lines]


def written(path, lines):
    path.write_text("".join(json.dumps(each) + "\n" for each in lines))
    return path


def report(*words):
    done = run("report", *words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def predicted(engine, rate):
    """Goodput and median TPOT at this rate, from the curve of an engine's JSON."""
    low, high = next(pair for pair in pairwise(engine["predicted"]) if pair[1]["requests_per_second"] >= rate)
    share = (rate - low["requests_per_second"]) / (high["requests_per_second"] - low["requests_per_second"])
    return tuple(low[name] + share * (high[name] - low[name]) for name in ("goodput", "tpot_p50_ms"))


def median_tpot_ms(lines):
    return median(each["model_gap_ms"]["mean"] for each in lines if each.get("chunks", 0) > 1)
