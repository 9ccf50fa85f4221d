"""How a notice reaches its receiver, and what happens when it does not."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.admin.traffic import send
from tests.support.processes import Proxy, free_port, get, run, wait_for
from tokengap.supervisor import webhook

SECRET = "/services/T0/s3cr3t?key=s3cr3t"


@pytest.fixture
def receiver():
    """It answers with the next of its `statuses`, or with 200. None is no answer."""
    done = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.posts.append((self.path, self.headers["Content-Type"], body))
            if status := server.statuses.pop(0) if server.statuses else 200:
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()
            else:
                done.wait()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.statuses, server.url = [], [], f"http://127.0.0.1:{server.server_port}{SECRET}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        done.set()
        server.shutdown()


def deliver(url, caplog, until, *texts):
    """Return the last error, once so many messages are in the proxy's own log."""

    async def main():
        hook = webhook.Webhook(url if callable(url) else lambda: url)
        task = asyncio.create_task(hook.run())
        for text in texts:
            hook.send(text)
        async with asyncio.timeout(20):
            while len(caplog.messages) < until:
                await asyncio.sleep(0.01)
        task.cancel()
        return hook.error

    caplog.set_level("INFO", "tokengap")
    error = asyncio.run(main())
    assert "s3cr3t" not in caplog.text
    return error


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(webhook, "RETRY_SECONDS", (0.01, 0.01))


def test_a_busy_receiver_is_tried_again_and_the_order_stays(receiver, caplog):
    receiver.statuses = [503, 429]
    assert deliver(receiver.url, caplog, 4, "bad", "well") is None
    assert [body["text"] for *_, body in receiver.posts] == ["bad", "bad", "bad", "well"]


@pytest.mark.parametrize(
    ("status", "why"), [(404, "answered 404"), (307, "answered 307"), (None, "did not answer")]
)
def test_a_notice_that_was_refused_or_may_have_arrived_is_not_repeated(
    receiver, caplog, monkeypatch, status, why
):
    monkeypatch.setattr(webhook, "TIMEOUT_SECONDS", 10 if status else 3)
    receiver.statuses = [status]
    assert why in deliver(receiver.url, caplog, 1, "bad")
    assert caplog.messages[0].endswith("it is not sent again")
    assert len(receiver.posts) == 1


def test_a_dead_receiver_is_given_up(caplog):
    assert "cannot be reached" in deliver(f"http://127.0.0.1:{free_port()}{SECRET}", caplog, 3, "bad")
    assert caplog.messages[2].endswith("it is not sent again")


def test_a_corrected_url_is_tried_at_once(receiver, caplog, monkeypatch):
    monkeypatch.setattr(webhook, "RETRY_SECONDS", (600,))
    dead = f"http://127.0.0.1:{free_port()}"
    assert deliver(lambda: receiver.url if caplog.messages else dead, caplog, 2, "bad") is None
    assert len(receiver.posts) == 1


def test_a_wrong_url_is_refused_without_being_shown():
    done = run("serve", "--upstream", ":80", "--notify-url", f"hooks.test{SECRET}")
    assert (done.returncode, "--notify-url is not a URL" in done.stderr) == (2, True)
    assert "s3cr3t" not in done.stderr


def test_a_proxy_posts_its_notice_and_shows_that_it_was_refused_but_never_the_url(start, simulator, receiver):
    receiver.statuses = [403]
    proxy = start(Proxy, simulator.url, "--notify-after", "1s", env={"TOKENGAP_NOTIFY_URL": receiver.url})
    for _ in range(6):
        send(proxy, "status=503")
    ((path, kind, body),) = wait_for(lambda: receiver.posts)
    assert (path, kind, list(body)) == (SECRET, "application/json", ["text"])
    assert "got an error from upstream" in body["text"]
    wait_for(lambda: any("answered 403" in each["text"] for each in proxy.summary()["findings"]))
    shown = [proxy.stderr, *(get(proxy.admin + path)[1].decode() for path in ("/metrics", "/api/summary"))]
    assert "s3cr3t" not in "".join(shown)
