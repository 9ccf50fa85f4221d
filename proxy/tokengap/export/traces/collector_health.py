"""Say whether spans are getting through, once and in our own words.

The SDK reports trouble only by logging it: at every retry, with tracebacks, and with the text of headers,
which may be a collector's key or a client's `tracestate`. This handler stands in for all of that.
"""

import logging
from time import monotonic

REPEAT_SECONDS = 300.0
MAX_REMEMBERED = 32

logger = logging.getLogger("tokengap")


def _reason(record: logging.LogRecord) -> str:
    """Say why sending failed.

    Only types are used, because an exception's text can quote the URL or a header.
    """
    for argument in record.args if isinstance(record.args, tuple) else ():
        if isinstance(argument, int) and 400 <= argument < 600:
            return f"HTTP {argument}"
        if isinstance(argument, BaseException):
            cause = argument
            while not getattr(cause, "strerror", None) and (deeper := cause.__cause__ or cause.__context__):
                cause = deeper
            return getattr(cause, "strerror", None) or type(argument).__name__
    return "it is unavailable or overloaded"


class CollectorHealth(logging.Handler):
    def __init__(self, collector: str) -> None:
        super().__init__(logging.WARNING)
        self.failing = False
        self.delivered_spans = self.refused_spans = self.overflowed_spans = 0
        self.delivered_at = 0.0
        self._collector = collector
        self._warned_at: dict[str, float] = {}

    def listen(self) -> None:
        for name in ("opentelemetry", "urllib3"):
            logging.getLogger(name).handlers = [self]
            logging.getLogger(name).propagate = False

    def stop_listening(self) -> None:
        self.setLevel(logging.CRITICAL + 1)

    def delivered(self, spans: int) -> None:
        self.delivered_spans += spans
        self.delivered_at = monotonic()
        if self.failing:
            self.failing = False
            logger.info("spans reach %s again", self._collector)

    def warn(self, text: str) -> None:
        now = monotonic()
        recent = {t: at for t, at in self._warned_at.copy().items() if now - at < REPEAT_SECONDS}
        if text not in recent and len(recent) < MAX_REMEMBERED:
            self._warned_at = recent | {text: now}
            logger.warning("traces: %s", text)

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.startswith("opentelemetry.exporter") and "batch" in str(record.msg):
            if not self.failing:
                self.failing = True
                reason = _reason(record)
                logger.warning(
                    "cannot send spans to %s (%s); streams are not affected", self._collector, reason
                )
        elif record.name == "opentelemetry.util.re":
            self.warn("part of OTEL_EXPORTER_OTLP_HEADERS is ignored; write it as name=value,name=value")
        elif record.name.startswith(("opentelemetry.sdk", "opentelemetry.exporter")):
            self.overflowed_spans += record.getMessage().startswith("Queue full")
            self.warn(record.getMessage())
