"""Post notices to --notify-url, in order and in the background. The URL is a secret, so no message has it."""

import asyncio
import logging
import os
from collections.abc import Callable
from time import monotonic

import aiohttp

from tokengap.supervisor.trust import system_trust

TIMEOUT_SECONDS = 10.0
RETRY_SECONDS = (5, 15, 60, 120, 300, 600, 1200)
MAX_WAITING = 20

logger = logging.getLogger("tokengap")


class _Undelivered(Exception):
    def __init__(self, why: str, *, try_again: bool) -> None:
        super().__init__(why)
        self.try_again = try_again


class Webhook:
    def __init__(self, url: Callable[[], str | None]) -> None:
        """It asks for the URL at each try, because a reload may have changed it."""
        self.error: str | None = None  # of the last try
        self._url, self._waiting = url, asyncio.Queue[str](MAX_WAITING)

    def send(self, text: str) -> None:
        if self._waiting.full():
            self._waiting.get_nowait()
            logger.warning("a notice is dropped, because %d newer ones wait for --notify-url", MAX_WAITING)
        self._waiting.put_nowait(text)

    async def run(self) -> None:
        while True:
            text = await self._waiting.get()
            try:
                await self._deliver(text)
            except asyncio.CancelledError:
                logger.warning("the proxy is stopping, and a notice may not have reached --notify-url")
                raise

    async def _wait(self, seconds: float, url: str) -> None:
        """A reload that corrects the URL ends the wait."""
        until = monotonic() + seconds
        while self._url() == url and (left := until - monotonic()) > 0:
            await asyncio.sleep(min(left, 1.0))

    async def _deliver(self, text: str) -> None:
        for pause in (*RETRY_SECONDS, None):
            if not (url := self._url()):
                return
            try:
                await _post(url, text)
            except _Undelivered as failure:
                self.error, pause = str(failure), pause if failure.try_again else None
                then = f"the next try is in {pause} s" if pause else "it is not sent again"
                logger.warning("a notice may not have reached --notify-url: %s; %s", failure, then)
                if not pause:
                    return
                await self._wait(pause, url)
            else:
                self.error = None
                logger.info("a notice was sent to --notify-url")
                return


async def _post(url: str, text: str) -> None:
    """A notice that may have arrived is not tried again, or people would get it twice."""
    timeout = aiohttp.ClientTimeout(TIMEOUT_SECONDS, connect=TIMEOUT_SECONDS / 2)
    secure = url.lower().startswith("https:")  # a chat service is often behind HTTPS_PROXY
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=secure) as session,
            session.post(
                url, json={"text": text}, allow_redirects=False, ssl=system_trust() if secure else True
            ) as response,
        ):
            status = response.status
    except aiohttp.ClientSSLError:
        raise _Undelivered(
            "TLS failed, or the receiver's certificate is not trusted", try_again=True
        ) from None
    except aiohttp.ClientConnectorDNSError:
        raise _Undelivered("the receiver's name was not found in DNS", try_again=True) from None
    except aiohttp.ClientConnectorError as error:
        why = f" ({os.strerror(error.errno).lower()})" if error.errno else ""
        raise _Undelivered(f"the receiver cannot be reached{why}", try_again=True) from None
    except aiohttp.ConnectionTimeoutError:
        raise _Undelivered("connecting to the receiver timed out", try_again=True) from None
    except TimeoutError:
        raise _Undelivered(
            f"the receiver did not answer within {TIMEOUT_SECONDS:g} s", try_again=False
        ) from None
    except Exception as error:  # its text could quote the URL
        raise _Undelivered(f"the request failed with {type(error).__name__}", try_again=False) from None
    if not 200 <= status < 300:
        raise _Undelivered(f"the receiver answered {status}", try_again=status == 429 or status >= 500)
