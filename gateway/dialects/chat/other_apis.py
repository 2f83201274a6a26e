"""Sending a chat request to a model that takes it only in another API."""

from __future__ import annotations

from gateway.dialects.base import Target, UpstreamRequest
from gateway.dialects.chat.to_messages import through_messages
from gateway.dialects.chat.to_responses import through_responses_if_needed
from gateway.dialects.translations import Translations


def in_the_backends_api(sent: UpstreamRequest, target: Target, translations: Translations) -> UpstreamRequest:
    if sent.endpoint == "chat/completions" and "messages" in target.capabilities.native:
        return through_messages(sent, target, translations)
    return through_responses_if_needed(sent, target, translations)
