"""Compare the proxy's TTFT and gaps with those that aiperf, an independent client, sees through it.

Give it the URL of a running OpenAI-compatible server, such as llama-server. aiperf must be on PATH.
"""

import argparse
import json
import subprocess
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from bench.processes import TOKENGAP, free_port, running
from bench.table import print_table


def lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--requests", type=int, default=20)
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        port, log = free_port(), Path(folder, "log.jsonl")
        flags = ["--upstream", args.url, "--listen", port, "--admin-listen", 0, "--log", log]
        client = f"""aiperf profile --url 127.0.0.1:{port} --model {args.model} --tokenizer {args.tokenizer}
            --streaming --endpoint-type chat --request-count {args.requests} --concurrency 2
            --isl 100 --osl 40 --extra-inputs ignore_eos:true
            --ui-type none --no-gpu-telemetry --no-server-metrics --artifact-dir out"""
        with running([*TOKENGAP, "serve", *flags], port):
            subprocess.run(client.split(), cwd=folder, check=True, stdout=subprocess.DEVNULL)
        records = {record.get("request_id"): record for record in lines(log)}
        seen = lines(Path(folder, "out/profile_export.jsonl"))

    pairs: dict[str, list[tuple[float, float]]] = {"TTFT": [], "Median gap": [], "Longest gap": []}
    for request in seen:
        record, metrics = records[request["metadata"]["x_request_id"]], request["metrics"]
        gaps = sorted(metrics["inter_chunk_latency"]["value"])
        pairs["TTFT"].append((metrics["time_to_first_token"]["value"], record["ttft_ms"]))
        pairs["Median gap"].append((gaps[(len(gaps) - 1) // 2], record["gap_ms"]["p50"]))
        pairs["Longest gap"].append((gaps[-1], record["gap_ms"]["max"]))
    rows = []
    for figure, both in pairs.items():
        differences = [abs(theirs - ours) for theirs, ours in both]
        values = [*map(median, zip(*both, strict=True)), median(differences), max(differences)]
        rows.append([figure, *(f"{value:,.2f}" for value in values)])
    print_table(
        [f"{len(seen)} requests, ms", "aiperf, median", "tokengap, median", "Median difference", "Largest"],
        rows,
    )


if __name__ == "__main__":
    main()
