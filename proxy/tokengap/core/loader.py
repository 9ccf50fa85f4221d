"""Load the core that has been chosen."""

import asyncio
import os
from collections.abc import Callable
from time import monotonic, process_time

from tokengap.core.choice import WHY_NOT_NATIVE, which_core
from tokengap.core.fast_path import FastPath, PythonFastPath, Route
from tokengap.core.loop_lag import LoopWatch
from tokengap.core.priority import NICENESS, LoopPriority
from tokengap.timing import bulk

if not WHY_NOT_NATIVE:
    from tokengap.core import native


class Core:
    """This is the relay core that one worker uses."""

    def __init__(self, setting: str, watch: LoopWatch) -> None:
        self.watch = watch
        self.name, _ = which_core(setting)
        bulk.choose(compiled=self.name == "native")
        if self.name == "native":
            native.start(asyncio.get_running_loop())
            self._priority = LoopPriority(monotonic(), process_time(), native.cpu_seconds())

    def favour_streams(self, now: float) -> None:
        """Call this a few times a second, on the event loop's thread."""
        if self.name == "native" and self._priority.must_fall(now, process_time(), native.cpu_seconds()):
            os.nice(NICENESS)  # on Linux that is this thread's alone

    def start_fast_path(self, route: Route, on_stop: Callable[[], None]) -> FastPath:
        if self.name == "native" and not (route.source.tls or route.sink.tls):
            return native.NativeFastPath(route, self.watch, on_stop)
        return PythonFastPath(route, self.watch, on_stop)
