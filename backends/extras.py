"""A backend's `headers` and `extra_body`: what they may hold, and how they join a request."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from pydantic import AfterValidator, JsonValue, SecretStr

LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict")
"""These are not merged. They take the client's limit's place earlier, where a budget can still lower it."""
_NESTED_LIMIT = re.compile(rb'"(?:max_?(?:output_?|new_?)?tokens|num_predict)":', re.IGNORECASE)
_PROVIDERS_SETTINGS = (
    "additionalModelRequestFields", "generationConfig", "generation_config", "inferenceConfig", "options",
    "sampling_params",
)  # fmt: skip
_RESERVED_FIELDS = ("model", "messages", "input", "prompt", "stream", "stream_options", "n", "best_of")
_RESERVED_HEADERS = ("accept-encoding", "connection", "content-length", "content-type", "transfer-encoding")
_COUNTING = ("messages/count_tokens", "responses/input_tokens")
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def with_extra_body(body: bytes, endpoint: str, extra: Mapping[str, Any]) -> bytes:
    """Other fields keep their bytes. A token count is left alone, since it refuses most options."""
    if not extra or endpoint in _COUNTING:
        return body
    fields: dict[str, Any] = _FIELDS.decode(body)
    for name, value in extra.items():
        if name not in LIMIT_FIELDS:
            is_merged = isinstance(value, dict) and name in fields
            fields[name] = merged(msgspec.json.decode(fields[name]), value) if is_merged else value
    return msgspec.json.encode(fields)


def merged(given: Any, extra: Any) -> Any:
    if not (isinstance(given, dict) and isinstance(extra, dict)):
        return extra
    return given | {name: merged(given.get(name), value) for name, value in extra.items()}


def with_headers(given: Mapping[str, str], extra: Mapping[str, SecretStr]) -> Mapping[str, str]:
    """The config's win, in any letter case. Anthropic's betas add up, as the client's body depends on its own."""
    if not extra:
        return given
    headers = {name.lower(): value for name, value in given.items()}
    for name, secret in extra.items():
        earlier = [headers[name]] if name == "anthropic-beta" and name in headers else []
        headers[name] = ",".join([*earlier, secret.get_secret_value()])
    return headers


def _checked_headers(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError("a header's name is not valid. Write each as `x-title: value`")
        if name.lower() in _RESERVED_HEADERS:
            raise ValueError(f"Stoker sets `{name}` itself. Remove it")
        if not re.fullmatch("[ -~]*", value.get_secret_value()):
            raise ValueError(f"the value of `{name}` cannot be sent in a header. Use printable ASCII on one line")
    checked = {name.lower(): SecretStr(value.get_secret_value().strip()) for name, value in headers.items()}
    if len(checked) < len(headers):
        raise ValueError("two headers differ only in letter case. Keep one")
    return checked


def _checked_body(extra: dict[str, JsonValue]) -> dict[str, JsonValue]:
    for name, value in extra.items():
        if name in _RESERVED_FIELDS:
            raise ValueError(f"Stoker reads and prices the answer by the request's own `{name}`. Remove it")
        if name in LIMIT_FIELDS and not (type(value) is int and value > 0):
            raise ValueError(f"`{name}` is not a number of tokens. Write it like 4096")
        if name in _PROVIDERS_SETTINGS and _NESTED_LIMIT.search(msgspec.json.encode(value)):
            raise ValueError(f"a budget could not lower a limit inside `{name}`. Write `max_tokens` beside it")
    return extra


Headers = Annotated[dict[str, SecretStr], AfterValidator(_checked_headers)]
ExtraBody = Annotated[dict[str, JsonValue], AfterValidator(_checked_body)]
