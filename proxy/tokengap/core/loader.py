"""Load the compiled core if it is wanted and was built, or else use the one in Python."""

import asyncio
from collections.abc import Callable

from tokengap.core.fast_path import FastPath, PythonFastPath, Route
from tokengap.core.kernel import LINUX
from tokengap.core.loop_lag import LoopWatch
from tokengap.timing import bulk

try:
    from tokengap.core import native
except ImportError:
    WHY_NOT_NATIVE = (
        "the compiled core was not built; install again with a C compiler and Python's headers"
        if LINUX
        else "the compiled core needs Linux"
    )
else:
    WHY_NOT_NATIVE = ""


def which_core(setting: str) -> tuple[str, str]:
    """Return the core's name, and the reason for it. Raise ValueError if `--core native` cannot be had."""
    if setting == "python":
        return "python", "--core python asks for it"
    if WHY_NOT_NATIVE and setting == "native":
        raise ValueError(f"--core native: {WHY_NOT_NATIVE}")
    return ("python", WHY_NOT_NATIVE) if WHY_NOT_NATIVE else ("native", "it was compiled at install")


class Core:
    """This is the relay core that one worker uses."""

    def __init__(self, setting: str, watch: LoopWatch) -> None:
        self.watch = watch
        self.name, _ = which_core(setting)
        bulk.choose(compiled=self.name == "native")
        if self.name == "native":
            native.start(asyncio.get_running_loop())

    def start_fast_path(self, route: Route, on_stop: Callable[[], None]) -> FastPath:
        if self.name == "native" and not (route.source.tls or route.sink.tls):
            return native.NativeFastPath(route, self.watch, on_stop)
        return PythonFastPath(route, self.watch, on_stop)
