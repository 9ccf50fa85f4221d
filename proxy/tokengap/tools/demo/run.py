"""Run the demo's parts in one process, beside the proxy's worker, and print what happens."""

import asyncio
import itertools
import socket
from time import monotonic
from typing import Any

import click
import msgspec
import orjson
from aiohttp import web
from rich.text import Text

from tokengap.config.settings import Settings
from tokengap.model.units import duration
from tokengap.supervisor import listen
from tokengap.supervisor.process import Supervisor
from tokengap.tools.demo.traffic import FAULTS, STEADY_STREAMS, Fault, Traffic
from tokengap.tools.simulator import server
from tokengap.tools.simulator.scenario import Scenario
from tokengap.tools.terminal.output import VERDICT_STYLES, console

PAUSE_SECONDS = 15.0  # between rounds of faults
RECORD_SECONDS = 3.0


def _evidence(record: dict[str, Any]) -> str:
    if not record["stalls"]:
        return f"longest gap {duration(record['gap_ms']['max'])}"
    stall = max(record["stalls"], key=lambda each: each["gap_ms"])
    parts = f"{duration(stall['model_ms'])} model + {duration(stall['buffering_ms'])} held"
    return f"longest gap {duration(stall['gap_ms'])} = {parts}"


class Demo:
    def __init__(self, settings: Settings, ports: listen.Ports, *, as_json: bool) -> None:
        self._supervisor = Supervisor(settings, ports)
        self._traffic = Traffic(
            ports.listener, lambda: [each.process.pid for each in self._supervisor.fleet.workers]
        )
        self._url = ports.address.url()
        self._admin_url = ports.admin_address.url()
        self._as_json = as_json
        self._console = console(stderr=as_json)

    async def run(self, simulator_socket: socket.socket, duration: float | None) -> int:
        app = server.make_app(Scenario())
        simulator = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await simulator.setup()
        await web.SockSite(simulator, simulator_socket).start()
        proxy, play = asyncio.create_task(self._supervisor.run()), asyncio.create_task(self._play())
        interrupted = asyncio.create_task(self._supervisor.stop_asked.wait())
        await asyncio.wait([proxy, play, interrupted], timeout=duration, return_when=asyncio.FIRST_COMPLETED)
        play.cancel()
        await asyncio.wait([play])
        self._supervisor.stop_asked.set()
        status = await proxy
        await simulator.cleanup()
        if not play.cancelled():
            play.result()
        return status

    async def _play(self) -> None:
        await self._supervisor.started.wait()
        self._introduce()
        steady = [asyncio.create_task(self._traffic.steady(number)) for number in range(STEADY_STREAMS)]
        try:
            for fault in itertools.cycle(FAULTS):
                id = await self._traffic.inject(fault)
                self._show(fault, await self._record(id) if id else None)
                await asyncio.sleep(PAUSE_SECONDS if fault is FAULTS[-1] else 0.1)
        finally:
            for task in steady:
                task.cancel()

    async def _record(self, id: str) -> dict[str, Any] | None:
        deadline = monotonic() + RECORD_SECONDS
        while not (found := self._supervisor.intake.store.get(id)) and monotonic() < deadline:
            await asyncio.sleep(0.02)
        return msgspec.to_builtins(found.record, str_keys=True) if found and found.record.gap_ms else None

    def _introduce(self) -> None:
        lines = (
            "tokengap is in front of a simulated LLM server. Ctrl-C stops it.\n",
            f"  page     {self._admin_url}/",
            f"  metrics  {self._admin_url}/metrics",
            f"  try      curl -N '{self._url}/v1/chat/completions?stall=2s' -d '{{\"stream\": true}}'\n",
        )
        self._console.print("\n".join(lines), soft_wrap=True)
        if not self._as_json:
            self._console.print(Text(f"{'injected':<38}{'the proxy concluded':<21}evidence", "bold"))

    def _show(self, fault: Fault, record: dict[str, Any] | None) -> None:
        verdict = record["verdict"] if record else None
        if self._as_json:
            row = {"injected": fault.injected, "expected": fault.cause, "verdict": verdict, "record": record}
            click.echo(orjson.dumps(row).decode())
        elif record is None:
            self._console.print(f"{fault.injected:<38}nothing: the request failed")
        else:
            concluded = Text(f"{verdict:<21}", f"bold {VERDICT_STYLES[record['verdict']]}")
            surprise = "" if verdict == fault.cause else f" (expected {fault.cause}; is this machine busy?)"
            self._console.print(
                Text.assemble(f"{fault.injected:<38}", concluded, _evidence(record), surprise), soft_wrap=True
            )
