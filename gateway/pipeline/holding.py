"""How much of a stream to hold back, so that a rejected answer can still be withdrawn."""

from __future__ import annotations

from gateway.dialects.reader import Reader
from gateway.pipeline.attempt import Attempt, MayRelease
from gateway.pipeline.exchange import Exchange

_CALL_OPENINGS = ("<", "{", "[")


def holding_for(exchange: Exchange, attempt: Attempt) -> MayRelease:
    route = exchange.destination.route
    if route.hold_streams and route.checks:
        return _never
    if attempt.has_fallback and attempt.profile.local and exchange.demand.tools and "tool_calls" in route.checks:
        return _while_it_is_prose
    return _once_there_is_output


def _never(reader: Reader) -> bool:
    return False


def _once_there_is_output(reader: Reader) -> bool:
    """An answer that ends with none can still be withdrawn."""
    return reader.began and (reader.output_bytes > 0 or reader.transcript.has_other_content or not reader.finished)


def _while_it_is_prose(reader: Reader) -> bool:
    """Text that opens like a call may be one that the engine failed to parse."""
    said = reader.transcript
    opening = "".join(said.text[:16]).lstrip()
    is_thinking = reader.output_bytes > sum(map(len, said.text[:16]))
    return not said.calls and (not opening.startswith(_CALL_OPENINGS) if opening else is_thinking)
