"""Turn a message into bytes and back. Reports are many and large, so they use msgpack. Others use pickle."""

import pickle
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec import Raw, Struct, ValidationError, msgpack
from msgspec.structs import asdict

from tokengap.ipc.messages import Finished, Report
from tokengap.model.histogram import Histogram
from tokengap.model.metrics import Target
from tokengap.model.traffic import Traffic


class _Traffic(Struct):
    """Workers count nothing else."""

    sums: dict[tuple[str, str], int | float] = {}
    histograms: dict[tuple[str, str], Histogram] = {}


@dataclass
class _Report(Report):
    traffic: dict[Target, _Traffic]  # type: ignore[assignment]
    # A record with a value out of range must not take the others with it.
    finished: list[Raw]  # type: ignore[assignment]


_encode = msgpack.Encoder().encode
_decode_report, _decode_finished = msgpack.Decoder(_Report).decode, msgpack.Decoder(Finished).decode


def encode(message: object) -> bytes:
    if isinstance(message, Report):
        with suppress(UnicodeEncodeError, OverflowError):  # For one, a socket's path need not be UTF-8.
            return _encode(message)
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)


def decode(data: bytes | bytearray) -> Any:
    if data.startswith(pickle.PROTO):  # In msgpack, that byte is an empty map, which no report is.
        return pickle.loads(data)
    sent = _decode_report(data)
    traffic = {target: Traffic(**asdict(each)) for target, each in sent.traffic.items()}
    fields: dict[str, Any] = vars(sent) | {"traffic": traffic, "finished": []}
    report = Report(**fields)
    for each in sent.finished:
        try:
            report.finished.append(_decode_finished(each))
        except ValidationError as error:
            report.dropped_records += 1
            report.warnings.add(f"a record was dropped: {error}")
    return report
