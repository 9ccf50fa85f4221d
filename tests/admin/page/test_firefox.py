"""The page in Firefox. Playwright drives only its own build of that, so this speaks WebDriver BiDi."""

import asyncio
import itertools
import json
import re

import aiohttp
import pytest

from tests.support.days import day_log
from tests.support.fed_admin import FedAdmin
from tests.support.processes import Process, free_port, need
from tests.support.timed import paced, stream

pytestmark = pytest.mark.slow

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


class Firefox(Process):
    def __init__(self, folder):
        profile, port = folder.with_name("profile"), free_port()
        profile.mkdir()
        # All that is not for loopback goes to a port on which nothing listens.
        closed = {"type": 1, "http": "127.0.0.1", "http_port": port, "ssl": "127.0.0.1", "ssl_port": port}
        prefs = {
            f"network.proxy.{name}": value for name, value in (closed | {"failover_direct": False}).items()
        }
        (profile / "user.js").write_text(
            "".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in prefs.items())
        )
        flags = ["--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
        super().__init__(folder, [need("firefox-esr"), *flags], env={"HOME": str(profile)})

    def ready(self):
        self.url = self.wait_until(lambda: re.search(r"BiDi listening on (\S+)", self.stderr))[1]


async def visit(firefox, views):
    """Return the text of each view once its selector is there, and all errors."""
    errors, texts, ids = [], [], itertools.count()
    async with aiohttp.ClientSession() as session, session.ws_connect(f"{firefox.url}/session") as socket:

        async def call(method, **params):
            await socket.send_json({"id": next(ids), "method": method, "params": params})
            while (answer := await socket.receive_json())["type"] == "event":
                errors.extend([answer["params"]["text"]] * (answer["params"]["level"] == "error"))
            assert answer["type"] == "success", answer
            return answer["result"]

        await call("session.new", capabilities={})
        await call("session.subscribe", events=["log.entryAdded"])
        tab = (await call("browsingContext.getTree"))["contexts"][0]["context"]
        for url, selector in views:
            await call("browsingContext.navigate", context=tab, url=url, wait="complete")
            script = f"document.querySelector('{selector}')?.checkVisibility() ? document.body.innerText : ''"
            async with asyncio.timeout(30):
                while True:
                    answer = await call(
                        "script.evaluate", expression=script, target={"context": tab}, awaitPromise=False
                    )
                    if text := answer["result"]["value"]:
                        break
                    await asyncio.sleep(0.1)
            texts.append(text)
    return texts, errors


def test_each_view_is_drawn_without_an_error(start, tmp_path):
    stalled = stream(paced(10, stalls={5: 900}), trace_id=TRACE)
    page = start(FedAdmin, stalled, log=day_log(tmp_path / "log")).url + "/#/"
    views = [
        (page + "?window=24h", ".day a"),
        (f"{page}streams/{stalled.id}", ".canvas path"),
        (f"{page}traces/{TRACE}", ".run"),
    ]
    (day, request, run), errors = asyncio.run(visit(start(Firefox), views))
    assert errors == []
    assert "1 bad period" in day
    assert "900 ms" in request
    assert stalled.id in run
