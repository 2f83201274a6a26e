"""From a backend's `model` setting to a GGUF file on this machine. Everything here blocks."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from backends.config import OLLAMA_PREFIX
from backends.models import imports, ollama
from backends.models.errors import ModelError
from backends.models.header import Header, read_header
from backends.models.hub_model import HubModel
from backends.models.shards import shard_names, shard_paths

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(:(?P<quant>[\w./-]+))?", re.ASCII)
_FORMS = "A model is a GGUF file, a safetensors folder, hf:ORG/REPO[:QUANT], or ollama:NAME."


def resolve_gguf(model: str) -> Path:
    """The file to give llama.cpp (a split model's first shard), downloaded and imported if need be."""
    with _explained(model):
        source = _source(model)
        if isinstance(source, HubModel):
            return source.fetch().gguf
        if not source.is_dir():
            return shard_paths(source)[0]
        return imports.imported(_importable(source), source.resolve().name, imports.DEFAULT_QUANT)


def header_for(model: str) -> Header:
    """The header of what `resolve_gguf` would return. No weights are downloaded or imported."""
    if path := local_gguf(model):
        return read_header(path)
    with _explained(model):
        source = _source(model)
        if isinstance(source, HubModel):
            return source.header()
        if not source.is_dir():
            return read_header(source)  # which names what is missing
        from backends.models.importer import header_of_import

        return header_of_import(_importable(source), str(source), imports.DEFAULT_QUANT)


def projector_for(model: str) -> Path | None:
    """The `mmproj` file that lets a repository's model, or Ollama's, see images. It is fetched with the model."""
    with _explained(model):
        if stored := _in_ollama(model):
            return stored.projector
        source = _source(model)
        return source.fetch().projector if isinstance(source, HubModel) else None


def mtp_draft_for(model: str) -> Path | None:
    """The model's multi-token prediction draft: its repository's, or for a file the `mtp-NAME` beside it."""
    with _explained(model):
        source = _source(model)
        if isinstance(source, HubModel):
            return source.fetch().mtp_draft
        beside = source.parent / f"mtp-{source.name}"
        return beside if beside.is_file() else None


def local_gguf(model: str) -> Path | None:
    """What `resolve_gguf` would return, if that needs no download and no import. Never uses the network."""
    with _explained(model):
        source = _source(model)
        if isinstance(source, HubModel):
            fetched = source.at_hand()
            return fetched.gguf if fetched else None
        if source.is_dir():
            source = imports.import_path(source, source.resolve().name, imports.DEFAULT_QUANT)
        shards = [source.parent / name for name in shard_names(source.name)]
        return shards[0] if all(shard.is_file() for shard in shards) else None


def cautions_for(model: str, header: Header, has_own_template: bool) -> list[str]:
    """What a user should know before llama.cpp runs it."""
    with _explained(model):
        stored = _in_ollama(model)
        return list(stored.cautions(header, has_own_template)) if stored else []


def _in_ollama(model: str) -> ollama.OllamaModel | None:
    return ollama.find(model.removeprefix(OLLAMA_PREFIX)) if model.startswith(OLLAMA_PREFIX) else None


def _importable(folder: Path) -> Path:
    if not any(folder.glob("*.safetensors")):
        held = ", ".join(sorted(path.name for path in folder.glob("*.gguf")))
        raise ModelError(f"{folder} has no safetensors files. {f'Name one of: {held}' if held else _FORMS}")
    return folder


def _source(model: str) -> HubModel | Path:
    if stored := _in_ollama(model):
        return stored.weights()
    name = _HUB_NAME.fullmatch(model.removeprefix("hf:"))
    if model.startswith("hf:") or not model:
        if name is None:
            raise ModelError(f"Cannot understand the model {model!r}. {_FORMS}")
    elif name is None or name["repository"].endswith(".gguf") or Path(model).exists():
        return Path(os.path.expanduser(model)).absolute()  # noqa: PTH111 - Path raises on an unknown ~user
    return HubModel(name["repository"], name["quant"] and name["quant"].upper())


@contextmanager
def _explained(model: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"Cannot prepare the model {model}: {error}") from error
