"""Whether the standard OTEL_* variables ask for traces, and where to. The SDK is imported only if they do."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gateway.telemetry.spans import Traces

log = logging.getLogger(__name__)

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_GRPC_PORT = ":4317"


class NoExporter(Exception):
    """What the variables ask for cannot be had."""


@contextmanager
def tracing() -> Iterator[Traces | None]:
    """The variables may be meant for another program, so Stoker serves on if it cannot obey them."""
    try:
        exporters = [_exporter_class(name) for name in exporter_names(os.environ)]
    except NoExporter as error:
        log.warning("The OTEL_* variables ask for traces, but none will be sent: %s", error)
        exporters = []
    if not exporters:
        yield None
        return
    from gateway.telemetry.spans import Traces

    with closing(Traces([exporter() for exporter in exporters])) as traces:
        log.info("Sending traces, as the OTEL_* variables ask.")
        yield traces


def exporter_names(environment: Mapping[str, str]) -> list[str]:
    """As the SDK's entry points name them."""

    def first(*names: str) -> str:
        return next(filter(None, (environment.get(f"OTEL_{name}", "").strip().lower() for name in names)), "")

    endpoint = first("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    asked = first("TRACES_EXPORTER") or ("otlp" if endpoint else "none")
    names = [name for name in asked.replace(",", " ").split() if name != "none"]
    if first("SDK_DISABLED") == "true" or not names:
        return []
    usual = "grpc" if endpoint.rstrip("/").endswith(_GRPC_PORT) else "http/protobuf"
    protocol = first("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL") or usual
    if "otlp" in names and protocol not in _OTLP_EXPORTERS:
        raise NoExporter(f"set OTEL_EXPORTER_OTLP_PROTOCOL to {' or '.join(_OTLP_EXPORTERS)}, not {protocol!r}.")
    return [_OTLP_EXPORTERS[protocol] if name == "otlp" else name for name in names]


def _exporter_class(name: str) -> type:
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        found: type = entry.load()
        return found
    if name in (*_OTLP_EXPORTERS.values(), "console"):
        raise NoExporter("install Stoker with the `otel` extra, or set OTEL_SDK_DISABLED=true.")
    raise NoExporter(f"no exporter called {name!r} is installed. Set OTEL_TRACES_EXPORTER to otlp.")
