"""A line of the output: OpenAI's, with what Stoker knows of it under `stoker`."""

from __future__ import annotations

import msgspec
from msgspec import Raw, Struct

from gateway.commands.batch.inputs import CustomId

OPENING = b'{"custom_id":'


class Response(Struct, frozen=True, kw_only=True):
    status_code: int
    request_id: str | None = None
    body: Raw


class Error(Struct, frozen=True):
    code: str | int | None = None
    message: str = ""


class Agreement(Struct, frozen=True, omit_defaults=True):
    """The part of the record's `agreement` that an estimate needs."""

    outcome: str
    audit_chance: float = 0.0
    matched: bool | None = None


class Notes(Struct, frozen=True, omit_defaults=True):
    digest: str | None = None
    """Of the request. None in a line that another program wrote."""
    cost_usd: float = 0.0
    backend: str | None = None
    verdict: str | None = None
    verdict_source: str | None = None
    agreement: Agreement | None = None
    is_cut: bool = False
    """The answer ran into its limit of tokens."""


class Result(Struct, frozen=True):
    custom_id: CustomId
    response: Response | None
    error: Error | None = None
    id: str | None = None
    stoker: Notes = Notes()

    @property
    def is_answered(self) -> bool:
        return self.error is None and self.response is not None and self.response.status_code == 200

    def encode(self) -> bytes:
        return json_line(self)


def json_line(value: object) -> bytes:
    """One line, even for a reader that also breaks lines at Unicode's separators."""
    document = msgspec.json.format(msgspec.json.encode(value), indent=-1)  # an engine's own JSON may be indented
    for separator in "\x85\u2028\u2029":
        document = document.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return document + b"\n"
