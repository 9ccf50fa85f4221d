"""Look at the traffic every few seconds, and send a notice when an incident has lasted or is over."""

import asyncio
from collections.abc import Callable, Mapping
from functools import cache
from time import monotonic

from tokengap.admin.day import STEP_SECONDS
from tokengap.admin.window import Window
from tokengap.core.faults import logging_faults
from tokengap.export.status import Status
from tokengap.judge.incidents import WHOLE_PROXY, WINDOW_SECONDS, Incidents, Look, look_at
from tokengap.model.engine import Engine
from tokengap.supervisor.webhook import Webhook
from tokengap.wording import health
from tokengap.wording.diagnosis import diagnose
from tokengap.wording.engines import presented
from tokengap.wording.notices import notice_text

LEAST_INTERVAL_SECONDS = 0.5


class Notifier:
    def __init__(self, window: Window, status: Callable[[], Status], now: float) -> None:
        self._window, self._status, self._incidents = window, status, Incidents(now)
        self.webhook = Webhook(lambda: window.totals.settings.notify_url)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.webhook.run())
            while True:
                after = self._window.totals.settings.notify_after
                await asyncio.sleep(min(STEP_SECONDS, max(LEAST_INTERVAL_SECONDS, after / 2)))
                with logging_faults():
                    for text in self.notices(monotonic()):
                        self.webhook.send(text)

    def notices(self, now: float) -> list[str]:
        window, status, settings = self._window, self._status(), self._window.totals.settings
        if not settings.notify_url:  # a reload has removed it, so what goes on now is still to be told
            self._incidents = Incidents(now)
            return []
        of_proxy = [*health.of_instance(status.instance), *health.of_paths(status.paths)]

        @cache
        def engines() -> list[Engine]:
            return presented(status.engines(WINDOW_SECONDS))

        def step_of(at: float) -> int:
            """What was read from the log lies before zero, and is left out."""
            return window.day.start_of(max(0, int(at - window.started_at)))

        def look(since: float, own: Mapping[str, float]) -> Look:
            starts = {name: step_of(at) for name, at in own.items() if name != WHOLE_PROXY}
            models = window.models(range(step_of(since), step_of(now) + 1), status.running, now, starts)
            diagnosis = diagnose(models, settings.budgets, engines=engines() if own else ())
            return look_at(models, diagnosis.findings, of_proxy, window.pasts)

        notices = self._incidents.advance(now, settings.notify_after, look)
        return [notice_text(each, status.instance, now) for each in notices]
