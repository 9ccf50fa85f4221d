"""Decide from the standard OTEL_* variables whether to export spans, and load the SDK only if so.

Kubernetes operators put these variables into every pod, so no value of theirs may stop the proxy.
"""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from tokengap.export.traces.otlp import Spans

PROTOCOL = "http/protobuf"
DEFAULT_ENDPOINT = "http://localhost:4318"
_INSTEAD = {
    "METRICS": "scrape /metrics on the admin port, as the Collector's prometheus receiver can",
    "LOGS": "set --log, and have the Collector's filelog receiver read that file",
}

logger = logging.getLogger("tokengap")


def _otlp_variable(environ: Mapping[str, str], ending: str) -> tuple[str, str]:
    """Return a variable's name and value.

    The variable for traces overrides the one for all signals. An empty one counts as unset.
    """
    for name in (f"OTEL_EXPORTER_OTLP_TRACES_{ending}", f"OTEL_EXPORTER_OTLP_{ending}"):
        if value := environ.get(name, "").strip():
            break
    return name, value


def _exporters(environ: Mapping[str, str], signal: str) -> set[str]:
    if environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return {"none"}
    return {name.strip() for name in environ.get(f"OTEL_{signal}_EXPORTER", "").lower().split(",")} - {""}


def _warn_of_other_signals(environ: Mapping[str, str]) -> None:
    for signal, instead in _INSTEAD.items():
        exporter, endpoint = f"OTEL_{signal}_EXPORTER", f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT"
        asking = [name for name in (exporter, endpoint) if environ.get(name, "").strip()]
        if asking and "none" not in _exporters(environ, signal):
            logger.warning(
                "%s is ignored, because only traces are sent; %s, and set %s=none",
                asking[0],
                instead,
                exporter,
            )


def wanted_endpoint(environ: Mapping[str, str]) -> str | None:
    """Return the URL to post spans to, if any are asked for. Raise ValueError if we cannot send them."""
    exporters = _exporters(environ, "TRACES")
    endpoint_name, endpoint = _otlp_variable(environ, "ENDPOINT")
    if "none" in exporters or not (exporters or endpoint):
        return None
    if exporters and not exporters & {"otlp", "otlp_proto_http"}:
        asked = environ["OTEL_TRACES_EXPORTER"]
        raise ValueError(f'OTEL_TRACES_EXPORTER "{asked}" is not supported; set it to otlp, or to none')
    protocol_name, protocol = _otlp_variable(environ, "PROTOCOL")
    if protocol.lower() not in ("", PROTOCOL):
        raise ValueError(
            f'{protocol_name} "{protocol}" is not supported; set it to {PROTOCOL}, '
            "and the endpoint to the collector's HTTP port (usually 4318)"
        )
    endpoint = endpoint or DEFAULT_ENDPOINT
    try:
        url = urlsplit(endpoint)
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        sound = False
    if not sound:
        raise ValueError(f"{endpoint_name} is not an http or https URL; try {DEFAULT_ENDPOINT}")
    if "TRACES" in endpoint_name:
        return endpoint
    return url._replace(path=url.path.rstrip("/") + "/v1/traces").geturl()


def start_spans(environ: Mapping[str, str]) -> "Spans | None":
    _warn_of_other_signals(environ)
    try:
        endpoint = wanted_endpoint(environ)
    except ValueError as error:
        logger.warning("traces are off: %s", error)
        return None
    if endpoint is None:
        return None
    try:
        from tokengap.export.traces.otlp import Spans

        spans = Spans(endpoint)
    except ImportError:
        logger.warning(
            "traces are off: OTEL_* variables ask for them, but the OpenTelemetry SDK is not installed; "
            "install tokengap[otel], or set OTEL_TRACES_EXPORTER=none"
        )
        return None
    except Exception as error:  # the SDK raises many kinds, some of them while it is imported
        logger.warning("traces are off: the OpenTelemetry SDK refused an OTEL_* variable: %s", error)
        return None
    logger.info("sending spans to %s", spans.collector)
    return spans
