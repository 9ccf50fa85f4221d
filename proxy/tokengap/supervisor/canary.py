"""Send canaries through the public URLs, to see a buffer that lies between the proxy and its callers."""

import asyncio
import logging
from time import monotonic, time

from tokengap.config.settings import Settings
from tokengap.fetch import apis
from tokengap.fetch.client import Client
from tokengap.model.budgets import Budgets
from tokengap.model.canary import HEADER, HINT_HEADER
from tokengap.model.summary import Path
from tokengap.path import canary
from tokengap.path.hop import Hop, HopState
from tokengap.path.run import Run
from tokengap.supervisor.trust import system_trust

TIMEOUT_SECONDS = 15.0
RETRY_SECONDS = 1.0

logger = logging.getLogger("tokengap.canary")


class Canary:
    def __init__(self) -> None:
        self._paths: dict[str, Path | None] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._asked: object = None

    @property
    def paths(self) -> list[Path]:
        """List the results for the URLs that have been judged, in the order of the settings."""
        return [path for path in self._paths.values() if path]

    def start(self, settings: Settings) -> None:
        """Call it again after a reload. A URL that stays keeps its result until the next one."""
        asked = (
            settings.model,
            [value for name, value in vars(settings).items() if name.startswith("canary_")],
        )
        if asked == self._asked:
            return
        for task in self._tasks:
            task.cancel()
        targets: dict[str, apis.Destination] = {}
        for number, target in enumerate(map(apis.target, settings.canary_url), 1):
            # Two URLs may differ only in the query, which is never shown.
            targets[f"{target}#{number}" if str(target) in targets else str(target)] = target
        self._asked, self._paths = asked, {url: self._paths.get(url) for url in targets}
        self._tasks = [asyncio.create_task(self._watch(*each, settings)) for each in targets.items()]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _watch(self, url: str, target: apis.Destination, settings: Settings) -> None:
        sender = _Sender(target, settings)
        while True:
            began = monotonic()
            try:
                self._note(url, await sender.round(url))
            except Exception as error:  # its text could quote a key
                logger.error("the canary through %s failed with %s", url, type(error).__name__)
                self._paths[url] = None
            await asyncio.sleep(began + settings.canary_every - monotonic())

    def _note(self, url: str, hop: Hop[Run]) -> None:
        last = self._paths[url]
        path = self._paths[url] = canary.path_of(hop, last, time())
        if path and (path.up, path.buffered) != ((last.up, last.buffered) if last else (True, False)):
            if path.up and not path.buffered:
                logger.info("the canary through %s flows again", url)
            else:
                state = "buffered" if path.buffered else "down"
                logger.warning("the canary through %s is %s: %s; %s", url, state, path.text, path.fix)


class _Sender:
    def __init__(self, target: apis.Destination, settings: Settings) -> None:
        self._headers = (*settings.canary_header, (HEADER, settings.canary_token or ""))
        self._target, self._body = target, canary.body(next(iter(settings.model), None))
        self._hint = ""  # how real answers look, for a replica that has seen none yet

    async def round(self, url: str) -> Hop[Run]:
        """One canary that flows is enough. A hold or a failure must show again."""
        hop = Hop[Run](url)
        while hop.state is not HopState.CLEAR and not hop.settled:
            if hop.runs and hop.runs[-1].problem:
                await asyncio.sleep(RETRY_SECONDS)
            hint = ((HINT_HEADER, self._hint),) if self._hint else ()
            client = Client(
                TIMEOUT_SECONDS, system_trust(), headers=self._headers + hint, max_bytes=canary.MAX_BYTES
            )
            recording = await client.record(self._target, self._target.path, self._body)
            # The canary has one pace, so what counts as a hold does not follow any model's threshold.
            hop.runs.append(canary.measure(recording, Budgets.stall_threshold))
            if (offered := recording.header(HINT_HEADER)) and offered.isprintable():
                self._hint = offered
        return hop
