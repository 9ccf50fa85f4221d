"""Send spans through the OpenTelemetry SDK. Only `start` imports this, and only when asked to.

The supervisor's loop only ever appends to a bounded queue. One daemon thread makes the spans and the SDK's
own sends them, so whatever the collector does, the worst that follows is lost spans.
"""

import logging
import threading
from collections.abc import Sequence
from queue import SimpleQueue
from time import monotonic
from urllib.parse import urlsplit

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tokengap import __version__
from tokengap.config.settings import Settings
from tokengap.export.traces.collector_health import CollectorHealth
from tokengap.export.traces.span_fields import describe
from tokengap.ipc.messages import Finished

MAX_QUEUED_BYTES = 16 << 20
ANSWER_SECONDS = 1.0  # at exit, for the collector to take each batch
LAST_CHANCE_SECONDS = 0.2  # the same, for one that is known to be failing
FLUSH_SECONDS = 5.0  # at exit, for all the batches together

logger = logging.getLogger("tokengap")


class _Exporter(OTLPSpanExporter):
    def __init__(self, endpoint: str, health: CollectorHealth) -> None:
        super().__init__(endpoint)
        self._health = health

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        if result is SpanExportResult.SUCCESS:
            self._health.delivered(len(spans))
        else:
            self._health.refused_spans += len(spans)
        return result


def _resource() -> Resource:
    """Our name and version are defaults, under whatever the variables say."""
    ours = {"service.name": "tokengap", "service.version": __version__}
    return Resource.create(ours | dict(OTELResourceDetector().detect().attributes))


class Spans:
    def __init__(self, endpoint: str) -> None:
        url = urlsplit(endpoint)
        self.collector = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"  # without credentials
        self._health = CollectorHealth(self.collector)
        self._health.listen()
        # The SDK's own exit handler would wait 30 s for a dead collector.
        self._provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_Exporter(endpoint, self._health)))
        self._tracer = self._provider.get_tracer("tokengap", __version__)
        self._queue: SimpleQueue[tuple[Finished, Settings] | None] = SimpleQueue()
        # Each counter is written by one thread only.
        self._added_bytes = self._taken_bytes = 0
        self._added = self._unqueued = self._unsampled = self._unmade = 0
        self._thread = threading.Thread(target=self._run, name="spans", daemon=True)
        self._thread.start()

    def add(self, finished: Finished, settings: Settings) -> None:
        self._added += 1
        if self._added_bytes - self._taken_bytes > MAX_QUEUED_BYTES:
            self._unqueued += 1
            self._health.warn("requests end faster than spans can be made; see OTEL_TRACES_SAMPLER")
        else:
            self._added_bytes += finished.size
            self._queue.put((finished, settings))

    @property
    def dropped(self) -> int:
        return self._unqueued + self._unmade + self._health.refused_spans + self._health.overflowed_spans

    def close(self) -> None:
        """Send what is left, for as long as the collector keeps taking it."""
        health, began = self._health, monotonic()
        self._queue.put(None)
        while self._thread.is_alive() and monotonic() < began + FLUSH_SECONDS:
            patience = LAST_CHANCE_SECONDS if health.failing else ANSWER_SECONDS
            if monotonic() > max(began, health.delivered_at) + patience:
                break
            self._thread.join(0.02)
        health.stop_listening()
        if lost := self._added - self._unsampled - health.delivered_spans:
            logger.warning("spans that did not reach %s: %d", self.collector, lost)

    def _run(self) -> None:
        while queued := self._queue.get():
            finished, settings = queued
            self._taken_bytes += finished.size
            try:
                self._record(finished, settings)
            except Exception as error:
                self._unmade += 1
                self._health.warn(f"a span could not be made ({type(error).__name__})")
        self._provider.shutdown()

    def _record(self, finished: Finished, settings: Settings) -> None:
        fields = describe(finished, settings)
        parent = TraceContextTextMapPropagator().extract(finished.trace_context or {}, Context())
        span = self._tracer.start_span(
            fields.name, parent, SpanKind.CLIENT, fields.attributes, start_time=fields.start_ns
        )
        if not span.get_span_context().trace_flags.sampled:
            self._unsampled += 1
            return
        for began_ns, attributes in fields.stalls:
            span.add_event("tokengap.stall", attributes, began_ns)
        if fields.error:
            span.set_status(StatusCode.ERROR, fields.error)
        span.end(fields.end_ns)
