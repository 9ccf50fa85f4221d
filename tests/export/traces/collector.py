"""An OTLP/HTTP collector that decodes what it is sent, and a client for the proxy."""

import gzip
import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.processes import wait_for


def _value(any_value):
    kind = any_value.WhichOneof("value")
    return (
        [_value(v) for v in any_value.array_value.values]
        if kind == "array_value"
        else getattr(any_value, kind)
    )


def attributes(message):
    return {each.key: _value(each.value) for each in message.attributes}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        status = self.server.status
        if status == 200:
            self.server.posts.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status = 200
        self.posts = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()

    def spans(self):
        return [
            SimpleNamespace(raw=span, attributes=attributes(span), resource=attributes(batch.resource))
            for post in self.posts[:]
            for batch in ExportTraceServiceRequest.FromString(post.body).resource_spans
            for scope in batch.scope_spans
            for span in scope.spans
        ]

    def span(self, id):
        return wait_for(
            lambda: next((s for s in self.spans() if s.attributes["tokengap.id"] == id), None), what="a span"
        )


def ask(proxy, query="", headers=None, *, path="/v1/chat/completions", method="POST", **body):
    """Read a whole answer, and return its id."""
    connection = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=30)
    payload = json.dumps({"model": "m", "stream": True} | body) if method == "POST" else None
    brief = {"X-Simulate": "ttft=10ms&cadence=2ms&tokens=10"}  # the query string overrides it
    connection.request(method, f"{path}?{query}", payload, brief | (headers or {}))
    response = connection.getresponse()
    try:
        response.read()
    except http.client.IncompleteRead:
        assert "cut_at" in query
    connection.close()
    return response.headers["X-Tokengap-Id"]
