"""The inference endpoints. A new dialect is a new row."""

from __future__ import annotations

from gateway.dialects.base import Dialect
from gateway.dialects.chat.dialect import Chat
from gateway.dialects.embeddings import Embeddings, Rerank
from gateway.dialects.infill.dialect import CompletionsWithSuffix, Infill
from gateway.dialects.messages.dialect import Messages
from gateway.dialects.responses.dialect import Responses

CHAT = Chat()
MESSAGES = Messages()
DIALECTS: dict[str, Dialect] = {
    dialect.path: dialect
    for dialect in (CHAT, MESSAGES, CompletionsWithSuffix(), Infill(), Responses(), Embeddings(), Rerank())
}
