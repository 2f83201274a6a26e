"""Refusals that say how a backend would take the same request."""

from __future__ import annotations

import re

from gateway.failures import Workaround

_WORKAROUNDS: dict[Workaround, re.Pattern[str]] = {
    "use_responses": re.compile(r"(?:use|only supported in|only available (?:in|through)) (?:the )?/?v1/responses"),
    "fold_roles": re.compile(
        r"must alternate|roles should alternate|system (?:message|role|prompt)s?\b.{0,40}(?:beginning|first|start)"
        r"|(?:one|single) system|unexpected (?:message )?role|only user and assistant roles|raise_exception",
        re.IGNORECASE,
    ),
    "run_alone": re.compile(r"Context size has been exceeded"),  # llama.cpp, when requests together fill its context
    "shorten_ids": re.compile(r"(?:tool_calls\[\d+\]\.id|tool_call_id)'?: string too long"),
    "drop_thinking": re.compile(
        r"`signature` in `thinking`|`(?:redacted_)?thinking`.{0,40}block|Expected `thinking`|invalid_encrypted_content"
        r"|chat_template_kwargs|enable_thinking|reasoning_effort|reasoning_content"
        r"|thinking\.budget_tokens|[Tt]hinking (?:is|may not be) enabled"
    ),
}


def workaround_for(refusal: str) -> Workaround | None:
    return next((workaround for workaround, pattern in _WORKAROUNDS.items() if pattern.search(refusal)), None)
