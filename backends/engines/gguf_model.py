"""The model of a backend whose engine runs GGUF files."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from backends.config import OLLAMA_PREFIX, BackendConfig, Service
from backends.engines.arguments import service_of

if TYPE_CHECKING:
    from backends.models.header import Header

log = logging.getLogger(__name__)

LONGEST_DEFAULT_CONTEXT = 32768
LONGEST_DEFAULT_EMBEDDING_CONTEXT = 8192
"""An input is embedded in one batch, whose memory grows with the square of its length."""


@dataclass(frozen=True, slots=True)
class GgufModel:
    path: Path
    name: str
    """What the engine calls it in answers, where a path would tell clients about this machine."""
    projector: Path | None
    mtp_draft: Path | None
    header: Header
    serves: Service
    context: int


def fetch_model(config: BackendConfig) -> GgufModel:
    # Imported here, so that a gateway that launches nothing starts without them.
    from backends.models.header import read_header
    from backends.models.resolve import cautions_for, mtp_draft_for, projector_for, resolve_gguf

    assert config.model
    path = resolve_gguf(config.model)
    header = read_header(path)
    for caution in cautions_for(config.model, header, config.chat_template is not None):
        log.warning("%s", caution)
    name = Path(config.model.removeprefix("hf:").removeprefix(OLLAMA_PREFIX)).name.removesuffix(".gguf")
    projector, mtp_draft = projector_for(config.model), mtp_draft_for(config.model)
    serves = service_of(config) or header.serves
    return GgufModel(path, name, projector, mtp_draft, header, serves, context_of(config, header))


def context_of(config: BackendConfig, header: Header) -> int:
    is_chat = (service_of(config) or header.serves) == "chat"
    longest = LONGEST_DEFAULT_CONTEXT if is_chat else LONGEST_DEFAULT_EMBEDDING_CONTEXT
    return config.context or min(header.context_length or longest, longest)
