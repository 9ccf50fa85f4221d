"""Turn a message into bytes and back. Reports are many and large, so they use msgpack. Others use pickle."""

import pickle
from contextlib import suppress
from typing import Any

from msgspec import Raw, Struct, ValidationError, msgpack
from msgspec.structs import asdict

from tokengap.ipc.messages import Finished, Progress, Report
from tokengap.model.histogram import Histogram
from tokengap.model.metrics import Target
from tokengap.model.traffic import Traffic


class _Traffic(Struct):
    """Workers count nothing else."""

    sums: dict[tuple[str, str], int | float] = {}
    histograms: dict[tuple[str, str], Histogram] = {}


class _Report(Struct, array_like=True):
    loop_lag: Histogram
    traffic: dict[Target, _Traffic]
    finished: list[Raw]  # A record with a value out of range must not take the others with it.
    dropped_records: int
    warnings: set[str]
    progress: list[Progress]
    cpu_seconds: float
    build: dict[str, str]


_encode = msgpack.Encoder().encode
_decode_report, _decode_finished = msgpack.Decoder(_Report).decode, msgpack.Decoder(Finished).decode


def encode(message: object) -> bytes:
    if isinstance(report := message, Report):
        records = report.finished, report.dropped_records
        rest = report.warnings, list(report.progress.values()), report.cpu_seconds, report.build
        with suppress(UnicodeEncodeError, OverflowError):  # For one, a socket's path need not be UTF-8.
            return _encode((report.loop_lag, report.traffic, *records, *rest))
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)


def decode(data: bytes | bytearray) -> Any:
    if data.startswith(pickle.PROTO):  # In msgpack, that byte begins no array.
        return pickle.loads(data)
    sent = _decode_report(data)
    report = Report(
        loop_lag=sent.loop_lag,
        traffic={target: Traffic(**asdict(each)) for target, each in sent.traffic.items()},
        dropped_records=sent.dropped_records,
        warnings=sent.warnings,
        progress={each.id: each for each in sent.progress},
        cpu_seconds=sent.cpu_seconds,
        build=sent.build,
    )
    for each in sent.finished:
        try:
            report.finished.append(_decode_finished(each))
        except ValidationError as error:
            report.dropped_records += 1
            report.warnings.add(f"a record was dropped: {error}")
    return report
