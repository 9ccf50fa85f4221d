"""Choose between the compiled core and the one in Python."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from tokengap.core.kernel import LINUX
from tokengap.core.loop_lag import Watch
from tokengap.core.splice import PythonSplice, Route, Splice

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


class Choice(NamedTuple):
    name: str
    why: str


def choose(setting: str) -> Choice:
    """Raises ValueError if `--core native` cannot be had."""
    if setting == "python":
        return Choice("python", "--core python asks for it")
    if WHY_NOT_NATIVE and setting == "native":
        raise ValueError(f"--core native: {WHY_NOT_NATIVE}")
    return (
        Choice("python", WHY_NOT_NATIVE) if WHY_NOT_NATIVE else Choice("native", "it was compiled at install")
    )


class Core:
    """One worker's."""

    def __init__(self, setting: str, watch: Watch) -> None:
        self.watch = watch
        self.name = choose(setting).name
        if self.name == "native":
            native.start(asyncio.get_running_loop())

    def splice(self, route: Route, on_stop: Callable[[], None]) -> Splice:
        if self.name == "native" and not (route.source.tls or route.sink.tls):
            return native.NativeSplice(route, self.watch, on_stop)
        return PythonSplice(route, self.watch, on_stop)
