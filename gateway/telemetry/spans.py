"""A span for each request, and under it one in OpenTelemetry's GenAI conventions for each attempt.

No span has an error's message, since an upstream's may quote the prompt.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gateway.ledger.record import AttemptRecord
from gateway.pipeline.ranker import AttemptPlan
from gateway.telemetry.exchange import Exchange

MAX_FINISH_REASON_CHARS = 40

_W3C = TraceContextTextMapPropagator()  # and no baggage: that is the client's own data, and would go to providers
_OPERATIONS = {
    "completions": "text_completion",
    "infill": "text_completion",
    "embeddings": "embeddings",
    "rerank": "rerank",
}
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
"""Where the conventions' name differs from litellm's."""

_Attributes = Mapping[str, str | float | list[str] | None]


class Traces:
    """Its provider is not the global one, or libraries would add spans of their own, with URLs and messages."""

    def __init__(self, exporters: Sequence[SpanExporter]) -> None:
        release = version("stoker-gateway")
        defaults = Resource.create({"service.name": "stoker", "service.version": release})
        self._provider = TracerProvider(resource=defaults.merge(OTELResourceDetector().detect()))
        for exporter in exporters:
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("stoker", release)

    @contextmanager
    def request(self, exchange: Exchange, path: str) -> Iterator[None]:
        """The attempts that are made within it become its children."""
        method = exchange.scope["method"]
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in exchange.scope["headers"]}
        with self._tracer.start_as_current_span(
            f"{method} {path}",
            _W3C.extract(headers, Context()),
            SpanKind.SERVER,
            {"http.request.method": method, "http.route": path, "url.path": path, "url.scheme": "http"},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            finally:
                _describe_request(span, exchange)

    def attempt(self, plan: AttemptPlan) -> AttemptSpan:
        request, capabilities = plan.request, plan.capabilities
        operation = _OPERATIONS.get(request.parsed.dialect.endpoint, "chat")
        model, provider = capabilities.model or plan.profile.model, capabilities.server or plan.backend.config.engine
        attributes: _Attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model,
            "gen_ai.request.max_tokens": request.parsed.max_tokens,
            "gen_ai.request.stream": request.parsed.stream or None,
            "gen_ai.request.choice.count": request.parsed.choices if request.parsed.choices != 1 else None,
            "gen_ai.conversation.id": request.match.turn.session,
            "stoker.request.id": request.id,
            "stoker.backend": plan.profile.name,
        }
        name = f"{operation} {model}"
        return AttemptSpan(self._tracer.start_span(name, kind=SpanKind.CLIENT, attributes=_known(attributes)))

    def close(self) -> None:
        """Send the spans that are waiting."""
        self._provider.shutdown()


class AttemptSpan:
    """One that is never ended is never sent."""

    def __init__(self, span: Span) -> None:
        self._span = span

    def headers(self) -> dict[str, str]:
        """For the backend, so that its own spans join the trace."""
        headers: dict[str, str] = {}
        _W3C.inject(headers, set_span_in_context(self._span))
        return headers

    def end(self, attempt: AttemptRecord, finish_reason: str | None) -> None:
        usage = attempt.usage
        attributes: _Attributes = {
            "gen_ai.response.id": attempt.answer_id,
            "gen_ai.response.finish_reasons": [str(finish_reason)[:MAX_FINISH_REASON_CHARS]] if finish_reason else None,
            "gen_ai.response.time_to_first_chunk": attempt.first_token_seconds,
            "gen_ai.usage.input_tokens": usage.prompt_tokens,
            "gen_ai.usage.output_tokens": usage.completion_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
            "error.type": attempt.error,
            "stoker.outcome": attempt.outcome,
            "stoker.cost_usd": attempt.cost_usd,
            "stoker.rejected_by": attempt.judgement.rejected_by if attempt.judgement else None,
            "stoker.cache.miss_cause": attempt.cache.miss_cause if attempt.cache else None,
        }
        self._span.set_attributes(_known(attributes))
        if attempt.error:
            self._span.set_status(StatusCode.ERROR)
        self._span.end()


def _describe_request(span: Span, exchange: Exchange) -> None:
    span.set_attributes(_known({"http.response.status_code": exchange.status, "stoker.key": exchange.key_name}))
    if record := exchange.record:
        attributes: _Attributes = {
            "stoker.request.id": record.id,
            "stoker.route": record.route,
            "stoker.backend": record.backend,
            "stoker.outcome": record.status,
            "stoker.cost_usd": record.cost_usd,
            "error.type": record.error,
        }
        span.set_attributes(_known(attributes))
        if record.error and not 400 <= exchange.status < 500:  # a stream fails under a 200, and a 4xx is the client's
            span.set_status(StatusCode.ERROR)


def _known(attributes: _Attributes) -> dict[str, str | float | list[str]]:
    return {name: value for name, value in attributes.items() if value is not None}
