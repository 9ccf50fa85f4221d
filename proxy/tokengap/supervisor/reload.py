"""SIGHUP: read the settings and the certificates again, and change all of them or none."""

import asyncio
import logging
import os
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import fields, replace

from tokengap.config.load import SettingsError
from tokengap.config.settings import Settings

MERGE_SECONDS = 0.05  # signals this close together are one
NEED_A_RESTART = ("listen", "admin_listen", "gap_buckets", "hold_buckets", "request_buckets", "token_buckets")

logger = logging.getLogger("tokengap")


def _certificates(settings: Settings) -> list[tuple[int, int, int]]:
    """Differs once any of the files does."""
    system = ssl.get_default_verify_paths() if settings.upstream.tls else None
    trusted = (system.cafile, system.capath) if system else ()
    found = []
    for path in filter(None, (settings.tls_cert, settings.tls_key, settings.upstream_ca, *trusted)):
        with suppress(OSError):
            stat = os.stat(path)
            found.append((stat.st_ino, stat.st_size, stat.st_ctime_ns))
    return found


class Reloader:
    def __init__(
        self,
        settings: Settings,
        read: Callable[[], Settings],
        apply: Callable[[Settings], Awaitable[str | None]],
    ) -> None:
        """`apply` gives the cause if it changed nothing."""
        self.asked = asyncio.Event()
        self.failed = False
        self._settings, self._certificates = settings, _certificates(settings)
        self._read, self._apply = read, apply

    async def run(self) -> None:
        while await self.asked.wait():
            await asyncio.sleep(MERGE_SECONDS)
            self.asked.clear()
            try:
                cause = await self._reload()
            except SettingsError as error:
                cause = "; ".join(error.mistakes)
            self.failed = cause is not None
            if cause:
                logger.error("the reload is refused, and the old settings and certificates stay: %s", cause)

    async def _reload(self) -> str | None:
        old, new = self._settings, await asyncio.to_thread(self._read)
        changed = [each.name for each in fields(new) if getattr(new, each.name) != getattr(old, each.name)]
        if kept := {name: getattr(old, name) for name in changed if name in NEED_A_RESTART}:
            logger.warning("a change of %s needs a restart; until then it stays as it was", ", ".join(kept))
        new, certificates = replace(new, **kept), _certificates(new)
        changed = [name for name in changed if name not in kept] + ["certificates"] * (
            certificates != self._certificates
        )
        if not changed:
            return None
        if cause := await self._apply(new):
            return cause
        self._settings, self._certificates = new, certificates
        logger.info("reloaded %s; running requests finish as they began", ", ".join(changed))
        return None
