"""A client's connection has one timer, which its requests use in turn.

Nearly every timeout is moved before it is due. So moving one to a later time only notes that time.
"""

import asyncio
import math
from collections.abc import Callable
from time import monotonic

from tokengap.core.faults import log_fault
from tokengap.core.wire import ignore

_EARLY_SECONDS = 0.001  # by which the loop's timers, which count whole milliseconds, may come too soon


class Alarm:
    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        self._on_fault = on_fault
        self._callback: Callable[[], None] = ignore
        self._timer: asyncio.TimerHandle | None = None
        self._due_at = self._timer_at = math.inf

    def set(self, seconds: float, callback: Callable[[], None]) -> None:
        """Set the timer, in place of what was set before."""
        self._due_at, self._callback = monotonic() + seconds, callback
        if self._due_at < self._timer_at:
            self._start_timer(seconds)

    def _start_timer(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_at = self._due_at
        self._timer = asyncio.get_running_loop().call_later(seconds, self._on_timer)

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, math.inf
        if (left := self._due_at - monotonic()) > 0:
            self._start_timer(left + _EARLY_SECONDS)
            return
        try:
            self._callback()
        except Exception as error:
            log_fault(error)
            self._on_fault(error)

    def discard(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._callback = self._on_fault = ignore
