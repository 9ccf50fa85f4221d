"""Coverage-guided fuzzing of our own parsers. It needs atheris, and takes libFuzzer's options."""

import sys
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import atheris
import orjson

with atheris.instrument_imports(include=["tokengap"]):
    from tokengap.config.settings import SETTINGS, Settings
    from tokengap.config.values import upstream
    from tokengap.dialects.peek import TopLevelKeys
    from tokengap.http import bodies, headers, heads
    from tokengap.timing.meter import Meter
    from tokengap.timing.moments import Delay

from tests.dialects.examples import EXAMPLES

TYPES = ("text/event-stream", "application/x-ndjson", "application/json")
PATHS = ("/v1/chat/completions", "/x", "/models/m:streamGenerateContent")
WAITS = (0.0, 0.0001, 0.001, 0.02, 0.2, 3.0)
PLAIN = Settings(upstream=upstream("localhost:8000"))
NOT_FILES = [setting for setting in SETTINGS.values() if not setting.metavar.startswith(("FILE", "PATH"))]


def pieces(data: bytes, choice: int) -> list[bytes]:
    size = max(1 + choice // 4, len(data) // 40)
    return [data[at : at + size] for at in range(0, len(data), size)]


def measure(parts: list[bytes], choice: int, encoding: str = "") -> tuple[object, ...]:
    meter, at = Meter(PATHS[choice // 3 % 3], TYPES[choice % 3], encoding, received_at=0.0), 0.0
    for part in parts:
        dice = zlib.crc32(part)
        before, at = at, at + WAITS[dice % 6]
        meter.feed(part, at, at, None if dice % 5 else Delay(0.0, before, dice % 7 == 0))
        meter.settle(at)
    meter.finish(at + 1, complete=True)
    record = meter.fields()
    assert meter.unmeasured != "internal"
    orjson.dumps([record, meter.reader.dialect.model, meter.timeline.columns()])
    return record.get("chunks"), record.get("output_tokens"), meter.reader.api, meter.reader.dialect.failed


def stream(data: bytes, choice: int) -> None:
    assert measure(pieces(data, choice), choice) == measure([data], choice)


def compressed(data: bytes, choice: int) -> None:
    measure(pieces(data, choice), 0, ("gzip", "deflate", "br", "zstd")[choice % 4])


def request(data: bytes, choice: int) -> None:
    """What we forward must read back as the same request, or upstream could see a second one in it."""
    buffer = heads.HeadBuffer()
    buffer.data += data
    try:
        heads.check_request_start(buffer.data)
        first = heads.parse_request((buffer.take() or [b""])[0])
    except heads.BadMessage:
        return
    forwarded = headers.for_upstream(first, PLAIN, None)
    second = heads.parse_request(forwarded)
    assert forwarded.count(b"\n") == forwarded.count(b"\r") == len(second.fields) + 2
    for name in ("method", "target", "chunked", "content_length"):
        assert getattr(first, name) == getattr(second, name)


def response(data: bytes, choice: int) -> None:
    with suppress(heads.BadMessage):
        head = heads.parse_response(data.partition(b"\r\n\r\n")[0] + b"\r\n\r\n")
        bodies.of_response(head, b"GET")
        assert headers.for_client(head, []).count(b"\r\n\r\n") == 1


def chunked(data: bytes, choice: int) -> None:
    def decode(parts: list[bytes]) -> tuple[object, ...]:
        body = bodies.Chunked()
        decoded = [body.decode(part) for part in parts]
        return (
            b"".join(payload for payload, _ in decoded),
            body.done and sum(n for _, n in decoded),
            bool(body.error),
        )

    assert decode(pieces(data, choice)) == decode([data])


def model(data: bytes, choice: int) -> None:
    whole, split = TopLevelKeys(["model"]), TopLevelKeys(["model"])
    whole.feed(data)
    for part in pieces(data, choice):
        split.feed(part)
    assert repr(whole.found()) == repr(split.found())


def setting(data: bytes, choice: int) -> None:
    with suppress(ValueError):
        NOT_FILES[choice % len(NOT_FILES)].parse(data.decode(errors="surrogateescape"))


TARGETS = (stream, compressed, request, response, chunked, model, setting)


def seeds() -> list[tuple[object, int, bytes]]:
    found = [(stream, 99 + kind, example.body[:2000]) for example in EXAMPLES.values() for kind in range(3)]
    return [
        *found,
        (compressed, 40, zlib.compress(EXAMPLES["vllm"].body)),
        (
            request,
            0,
            b"POST /x?y HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\nConnection: a, upgrade\r\nA: b\r\n\r\n",
        ),
        (
            request,
            0,
            b"GET http://h/ HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\nUpgrade: websocket\r\n\r\n",
        ),
        (response, 0, b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"),
        (chunked, 9, b"2;a=b\r\nok\r\n0\r\nA: b\r\n\r\n"),
        (model, 9, b'{"a": [{"model": "x\\\\"}, "\\""], "model": "m"}'),
        (setting, 0, b"https://[::1]:8000/v1"),
    ]


def one_input(data: bytes) -> None:
    if len(data) >= 2:
        TARGETS[data[0] % len(TARGETS)](data[2:], data[1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, (target, choice, seed) in enumerate(seeds()):
            Path(corpus, str(number)).write_bytes(bytes([TARGETS.index(target), choice]) + seed)
        atheris.Setup([sys.argv[0], corpus, "-max_len=2048", "-timeout=10", *sys.argv[1:]], one_input)
        atheris.Fuzz()
