"""Run the demo's parts in one process, beside the proxy's worker, and print what happens."""

import asyncio
import socket
from contextlib import AsyncExitStack

import click
import msgspec
from aiohttp import web
from rich.text import Text

from tokengap.config.settings import Settings
from tokengap.supervisor import listen
from tokengap.supervisor.process import Supervisor
from tokengap.tools.demo.ingress import Ingress
from tokengap.tools.demo.scenes import CALM_SECONDS, Scene, Scenes
from tokengap.tools.demo.traffic import REGULARS, Callers
from tokengap.tools.simulator import server
from tokengap.tools.simulator.scenario import Scenario
from tokengap.tools.terminal.admin_client import Admin
from tokengap.tools.terminal.output import VERDICT_STYLES, console


def proxy_flags(simulator: socket.socket, ingress: socket.socket) -> dict[str, object]:
    return {
        "upstream": f"127.0.0.1:{simulator.getsockname()[1]}",
        "canary_url": f"http://127.0.0.1:{ingress.getsockname()[1]}",
        "canary_token": "demo",
        "canary_every": "5s",
        "tag": ("team=request:X-Team", "replica=response:X-Replica"),
        "log_timelines": True,
        "drain_timeout": "0s",
    }


class Demo:
    def __init__(self, settings: Settings, ports: listen.Ports, *, as_json: bool) -> None:
        self._settings, self._as_json, self._console = settings, as_json, console(stderr=as_json)
        self._supervisor = Supervisor(settings, ports)
        self._address = ports.address
        self._admin_url = ports.admin_address.url()
        self._callers, self._ingress = Callers(ports.listener), Ingress(self._address)

    async def run(self, simulator: socket.socket, ingress: socket.socket, duration: float | None) -> int:
        async with AsyncExitStack() as servers:
            for app, sock in ((server.make_app(Scenario()), simulator), (self._ingress.app, ingress)):
                runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
                await runner.setup()
                servers.push_async_callback(runner.cleanup)
                await web.SockSite(runner, sock).start()
            proxy, play = asyncio.create_task(self._supervisor.run()), asyncio.create_task(self._play())
            interrupted = asyncio.create_task(self._supervisor.stop_asked.wait())
            await asyncio.wait(
                [proxy, play, interrupted], timeout=duration, return_when=asyncio.FIRST_COMPLETED
            )
            play.cancel()
            await asyncio.wait([play])
            self._supervisor.stop_asked.set()
            status = await proxy
        if not play.cancelled():
            play.result()
        return status

    async def _play(self) -> None:
        await self._supervisor.started.wait()
        self._introduce()
        await asyncio.gather(*map(self._callers.regular, REGULARS), self._play_rounds())

    async def _play_rounds(self) -> None:
        scenes = Scenes(self._supervisor, self._callers, self._ingress, Admin(self._admin_url, None))
        while True:
            async for scene in scenes.round():
                self._show(scene)
            self._console.print(
                f"\nNo faults for {CALM_SECONDS:.0f} s, and then the demo begins again.\n", style="dim"
            )
            await asyncio.sleep(CALM_SECONDS)

    def _introduce(self) -> None:
        url = self._address.url()
        lines = (
            "tokengap is in front of a simulated LLM server. Ctrl-C stops it.\n",
            f"  page     {self._admin_url}/",
            f"  metrics  {self._admin_url}/metrics",
            f"  ingress  {self._settings.canary_url[0]}",
            f"  top      tokengap top --admin {self._admin_url}",
            f"  try      curl -N '{url}/v1/chat/completions?stall=2s' -d '{{\"stream\": true}}'\n",
            "The demo injects one fault at a time. The proxy is not told, and must find the cause itself.\n",
        )
        self._console.print("\n".join(lines), soft_wrap=True)
        if not self._as_json:
            self._console.print(Text(f"{'injected':<38}{'the proxy concluded':<21}evidence", "bold"))

    def _show(self, scene: Scene) -> None:
        if self._as_json:
            click.echo(msgspec.json.encode(scene).decode())
            return
        verdict = scene.verdict or "no conclusion"
        concluded = Text(f"{verdict:<21}", f"bold {dict[str, str](VERDICT_STYLES).get(verdict, '')}")
        surprise = "" if verdict == scene.expected else f" (expected {scene.expected}; is this machine busy?)"
        self._console.print(
            Text.assemble(f"{scene.injected:<38}", concluded, scene.evidence, surprise), soft_wrap=True
        )
