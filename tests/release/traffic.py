"""Proxies that have been put through every outcome, and the servers behind them."""

import json
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from http.client import parse_headers
from types import SimpleNamespace

from tests.release.product import (
    PATIENCE_SECONDS,
    ask,
    connect,
    each,
    exchange,
    receive,
    request,
    reserved_port,
    running,
    serving,
    stop,
    wait_for,
)

CHAT = "/v1/chat/completions"
STREAM = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}
REQUEST_ID, TRACE_ID = "order-1234", "4bf92f3577b34da6a3ce929d0e0e4736"
HEAD = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
DONE = "data: [DONE]\n\n"
HANG = None


def event(index=0, **delta):
    return f"data: {json.dumps({'choices': [{'index': index, 'delta': delta or {'content': 'a'}}]})}\n\n"


def scripted(*steps):
    """A body that tells `scripted_server` what to do: send a text, sleep for some seconds, or HANG."""
    return STREAM | {"steps": steps}


class _Script(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError, ValueError):  # the proxy hung up, or the upload never came
            self.rfile.readline()
            self.server.heard.append(headers := parse_headers(self.rfile))
            for step in json.loads(self.rfile.read(int(headers.get("Content-Length", 0))))["steps"]:
                if step is HANG:
                    self.rfile.read()
                elif isinstance(step, str):
                    self.wfile.write(step.encode())
                else:
                    time.sleep(step)


@contextmanager
def scripted_server(tls=None):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Script) as server:
        server.daemon_threads, server.heard, server.port = True, [], server.server_address[1]
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def _timeouts(_):
    limits = [f"--{name}-timeout=1s" for name in ("head", "client", "first-byte", "silence")]
    with scripted_server() as server, serving(f"127.0.0.1:{server.port}", *limits) as proxy:
        requests = {
            "half a head": request(CHAT, STREAM)[:30],
            "half a body": request(CHAT, STREAM)[:-5],
            "a silent upstream": request(CHAT, scripted(HANG)),
            "a stream that falls silent": request(CHAT, scripted(HEAD, event(), 0.02, event(), HANG)),
        }
        *responses, _ = each(lambda data: exchange(proxy.port, data), requests.values())
        stop(proxy.process)
        return dict(zip(requests, responses, strict=False)), proxy.log.read_text()


def _no_connection(_):
    with socketserver.TCPServer(("127.0.0.1", 0), None, bind_and_activate=False) as server:
        server.server_bind()
        with serving(f"https://127.0.0.1:{server.server_address[1]}", "--connect-timeout=1s") as proxy:
            errors = {"a closed port": ask(proxy.port, CHAT, STREAM)}
            server.server_activate()
            server.socket.settimeout(PATIENCE_SECONDS)
            with connect(proxy.port) as sock:
                sock.sendall(request(CHAT, STREAM))
                with server.socket.accept()[0] as plain:
                    plain.sendall(HEAD.encode())
                    errors["an upstream without TLS"] = receive(sock)
            errors["an upstream that never shakes hands"] = ask(proxy.port, CHAT, STREAM)
            stop(proxy.process)
            return errors, proxy.log.read_text()


def _oddities(_):
    with scripted_server() as server, serving(f"127.0.0.1:{server.port}", "--max-requests=1") as proxy:

        def alone(data):
            proxy.logged(response := exchange(proxy.port, data))
            return response

        errors = {
            "two lengths": alone(
                b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n"
            ),
            "a huge head": alone(request("/", headers={"X-Padding": "a" * (129 << 10)})),
            "an upstream that hangs up": alone(request(CHAT, scripted())),
            "an upstream that is not HTTP": alone(request(CHAT, scripted("hello\r\n\r\n"))),
        }
        unreadable = HEAD.replace("\r\n\r\n", "\r\nContent-Encoding: unheard-of\r\n\r\n")
        alone(request(CHAT, scripted(unreadable, event(), DONE)))
        thought, text = event(reasoning="a"), event()
        alone(request(CHAT, scripted(HEAD, *[thought, 0.02] * 4, 0.6, *[text, 0.02] * 4, DONE)))
        alone(
            request(CHAT, scripted(HEAD, *[event(0), 0.02] * 2, *[event(1), 0.02] * 3, 0.6, event(1), DONE))
        )
        with connect(proxy.port) as sock:
            heard = len(server.heard)
            sock.sendall(request(CHAT, scripted(HANG)))
            wait_for(lambda: len(server.heard) > heard)
            errors["one request too many"] = alone(request(CHAT, scripted(HANG)))
            stop(proxy.process)
            errors["a request cut by SIGTERM"] = receive(sock)
        return errors, proxy.log.read_text()


def _everyday(proxy):
    ids = {"X-Request-Id": REQUEST_ID, "traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01"}
    responses = [
        ask(proxy.port, CHAT + "?stall=900ms", STREAM, ids),
        ask(proxy.port, CHAT + "?clock=true", STREAM | {"model": "healthy"}),
        ask(proxy.port, CHAT + "?burst=30&tokens=60", STREAM),
        ask(proxy.port, CHAT + "?cut_at=3", STREAM),
        ask(proxy.port, "/v1/messages?error_at=3", STREAM),
        ask(proxy.port, "/api/chat?tokens=3", STREAM | {"stream": False}),
        ask(proxy.port, "/v1/completions", STREAM),
        ask(proxy.port, "/v1/responses", STREAM),
        ask(proxy.port, "/api/generate", STREAM),
        ask(proxy.port, CHAT + "?status=429", STREAM),
        ask(proxy.port, CHAT + "?status=503", STREAM),
        ask(proxy.port, "/health"),
    ]
    return [proxy.logged(response) for response in responses]


@contextmanager
def scene():
    """A proxy with default budgets and buckets, after varied traffic, with two requests still hanging.

    `errors` and `troubled_log` are from other proxies, which have stopped.
    """
    with (
        reserved_port() as port,
        running(port, "simulate", "--listen", f"127.0.0.1:{port}", "--ttft", "20ms", "--tokens", "20"),
        serving(f"127.0.0.1:{port}") as proxy,
    ):
        parts = (_everyday, _timeouts, _no_connection, _oddities)
        records, *troubles = each(lambda part: part(proxy), parts)
        with connect(proxy.port) as silent, connect(proxy.port) as waiting:
            silent.sendall(request(CHAT + "?stall=1h&stall_at=3", STREAM))
            waiting.sendall(request(CHAT + "?ttft=1h", STREAM))
            wait_for(
                lambda: (
                    (now := proxy.api("/api/summary")["now"])["stalled_streams"] and now["waiting_requests"]
                )
            )
            yield SimpleNamespace(
                proxy=proxy,
                simulator_port=port,
                records=records,
                hanging=(silent, waiting),
                errors={cause: response for errors, _ in troubles for cause, response in errors.items()},
                troubled_log="".join(log for _, log in troubles),
            )
