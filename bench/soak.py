"""Run many streams for a long time while clients leave and upstream crashes, and check that nothing is lost.

It exits 1 unless every completed body is identical, every request has one record, and memory and
descriptors are flat.
"""

import argparse
import asyncio
import itertools
import json
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from time import monotonic, sleep

import aiohttp
import uvloop
from aiohttp import web

from bench.processes import TOKENGAP, descriptors, free_port, resident_mb, running, wait_until_ready
from bench.table import print_table

FLAT_MB = 5.0


def events(seed: int) -> list[bytes]:
    random = Random(seed)
    texts = [
        random.randbytes(random.choice([2, 2, 2, 40, 3000])).hex() for _ in range(random.randint(1, 150))
    ]
    return [
        *(b'data: {"choices":[{"delta":{"content":"%b"}}]}\n\n' % text.encode() for text in texts),
        b"data: [DONE]\n\n",
    ]


def serve_source(port: int) -> None:
    async def answer(request: web.Request) -> web.StreamResponse:
        random, response = Random(), web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            for event in events(int(request.headers["X-Request-Id"])):
                await asyncio.sleep(0.4 if random.random() < 0.003 else random.uniform(0, 0.06))
                await response.write(event)
        return response

    app = web.Application()
    app.router.add_post("/{path:.*}", answer)
    web.run_app(
        app, host="127.0.0.1", port=port, access_log=None, shutdown_timeout=0.1, loop=uvloop.new_event_loop()
    )


class Soak:
    def __init__(self, seconds: float, source_port: int, port: int, pid: int) -> None:
        self.endings: dict[int, str] = {}
        self.usage: list[tuple[float, int]] = []
        self.crashes = 0
        self._seconds, self._source_port, self._port, self._pid = seconds, source_port, port, pid
        self._until = monotonic() + seconds
        self._numbers = itertools.count()

    async def run(self, streams: int) -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            source = asyncio.to_thread(self._crash_source_now_and_then)
            await asyncio.gather(source, self._watch(), *(self._call(session) for _ in range(streams)))

    def _crash_source_now_and_then(self) -> None:
        command, random = [sys.executable, "-m", "bench.soak", "--source", self._source_port], Random(0)
        while (left := self._until - monotonic()) > 0:
            with running(command, self._source_port) as source:
                with suppress(subprocess.TimeoutExpired):
                    source.wait(min(left, max(2, self._seconds / 20) * random.uniform(0.5, 1.5)))
                source.kill()
                self.crashes += 1

    async def _watch(self) -> None:
        while monotonic() < self._until:
            self.usage.append((resident_mb(self._pid), descriptors(self._pid)))
            await asyncio.sleep(self._seconds / 200)

    async def _call(self, session: aiohttp.ClientSession) -> None:
        while monotonic() < self._until:
            number = next(self._numbers)
            self.endings[number] = await self._request(session, number)
            if self.endings[number] == "refused":
                await asyncio.sleep(0.3)

    async def _request(self, session: aiohttp.ClientSession, number: int) -> str:
        expected, received, random = b"".join(events(number)), b"", Random(-number)
        leave_after = random.randrange(len(expected)) if random.random() < 0.2 else len(expected)
        url = f"http://127.0.0.1:{self._port}/v1/chat/completions"
        ending = "complete"
        try:
            async with session.post(
                url, json={"model": "m"}, headers={"X-Request-Id": str(number)}
            ) as response:
                if response.status != 200:
                    return "refused" if response.status == 502 else "wrong"
                async for data in response.content.iter_any():
                    received += data
                    if len(received) > leave_after:
                        response.close()
                        ending = "left"
                        break
        except aiohttp.ClientPayloadError:
            ending = "cut"
        return (
            ending
            if (received == expected if ending == "complete" else expected.startswith(received))
            else "wrong"
        )


def judge(soak: Soak, records: list[dict], idle_descriptors: list[int]) -> bool:
    endings = Counter(soak.endings.values())
    outcomes = {int(record["request_id"]): record["outcome"] for record in records}
    quarter = len(soak.usage) // 4
    third, fourth = (
        median(mb for mb, _ in part) for part in (soak.usage[-2 * quarter : -quarter], soak.usage[-quarter:])
    )
    misjudged = sum(
        (ending == "complete") != (outcomes.get(number) == "ok")
        for number, ending in soak.endings.items()
        if ending in ("complete", "refused")
    )
    checks = {
        f"{endings['complete']:,} completed bodies identical; {endings['wrong']} wrong": not endings["wrong"]
        and endings["complete"] > 0,
        f"{len(records):,} records for {len(soak.endings):,} requests": len(records) == len(outcomes)
        and outcomes.keys() == soak.endings.keys(),
        f"{misjudged} records disagree with the client": not misjudged,
        f"memory {third:.1f} MB in quarter 3, {fourth:.1f} MB in quarter 4": fourth - third < FLAT_MB,
        "descriptors {} before, {} after".format(*idle_descriptors): idle_descriptors[1]
        <= idle_descriptors[0],
    }
    most = max(count for _, count in soak.usage)
    print(f"{soak.crashes} upstream crashes; clients saw {dict(endings)}; at most {most} descriptors\n")
    print_table(
        ["Check", "Result"], [[check, "pass" if passed else "FAIL"] for check, passed in checks.items()]
    )
    return all(checks.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--source", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.source:
        serve_source(args.source)
        return
    with TemporaryDirectory() as folder:
        source_port, port, admin_port = free_port(), free_port(), free_port()
        log = Path(folder, "log.jsonl")
        flags = [
            "--upstream",
            f":{source_port}",
            "--listen",
            port,
            "--admin-listen",
            admin_port,
            "--log",
            log,
        ]
        with running([*TOKENGAP, "serve", *flags], port) as proxy:
            wait_until_ready(admin_port)
            soak, idle = Soak(args.seconds, source_port, port, proxy.pid), [descriptors(proxy.pid)]
            uvloop.run(soak.run(args.streams))
            sleep(3)  # for idle connections to expire
            idle.append(descriptors(proxy.pid))
        records = [json.loads(line) for line in log.read_text().splitlines()]
    sys.exit(not judge(soak, records, idle))


if __name__ == "__main__":
    main()
