"""The chat models that other programs have put on this machine: Ollama, LM Studio and the Hugging Face cache."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from backends.config import OLLAMA_PREFIX
from backends.models import ollama
from backends.models.choice import is_draft, is_model
from backends.models.errors import ModelError
from backends.models.header import Header, joined, parse_header
from backends.models.ollama import OllamaModel
from backends.models.shards import shard_names, shard_paths

_DRAFT_ARCHITECTURES = ("eagle", "dflash", "dspark")
_DEEPEST_FOLDER = 4


@dataclass(frozen=True, slots=True)
class Found:
    name: str
    store: str
    model: str
    """As a backend's `model`."""
    header: Header
    only_in_ollama: OllamaModel | None = None
    """Set if llama.cpp cannot run it."""


@dataclass(frozen=True, slots=True)
class Skipped:
    name: str
    store: str
    reason: str


def discover() -> Iterator[Found | Skipped]:
    """Reads headers only. Projectors, drafts and later shards are parts of other models, and are not told."""
    for name, manifest in ollama.manifests().items():
        yield _examined(name, "Ollama", manifest)
    seen = set()
    for store, folders in (("LM Studio", _lm_studio_folders()), ("Hugging Face", _hub_snapshots())):
        for file in (file for folder in folders for file in _models_in(folder)):
            if (real := os.path.realpath(file)) not in seen:
                seen.add(real)
                yield _examined(shard_names(file.name)[0].removesuffix(".gguf"), store, file)


def _examined(name: str, store: str, file: Path) -> Found | Skipped:
    if not (name if store == "Ollama" else str(file)).isprintable():
        return Skipped(ascii(name), store, "its path has characters that cannot be printed")
    try:
        found = _from_ollama(name, file) if store == "Ollama" else Found(name, store, str(file), _whole_header(file))
    except (ModelError, OSError) as error:
        return Skipped(name, store, str(error))
    header = found.header
    if header.serves != "chat":
        return Skipped(name, store, f"it is for {header.serves}, not chat")
    has_first_layer = any(tensor.name.startswith("blk.0.") for tensor in header.tensors)
    is_helper = header.metadata.get("general.type", "model") != "model"
    if not (header.block_count and has_first_layer) or is_helper or _is_a_draft(header):
        return Skipped(name, store, "it is not a whole language model")
    return found


def _is_a_draft(header: Header) -> bool:
    return (header.architecture or "").startswith(_DRAFT_ARCHITECTURES)


def _from_ollama(name: str, manifest: Path) -> Found:
    model = ollama.read_manifest(name, manifest)
    header = _whole_header(model.gguf)
    needs_ollama = model.has_adapter or ollama.is_in_ollamas_layout(header)
    return Found(name, "Ollama", OLLAMA_PREFIX + name, header, model if needs_ollama else None)


def _whole_header(path: Path) -> Header:
    headers = []
    for shard in shard_paths(path):
        with shard.open("rb") as stream:
            headers.append(parse_header(stream, str(shard)))
            if stream.tell() + headers[-1].total_bytes > shard.stat().st_size:
                raise ModelError(f"{shard} is cut short. Finish its download.")
    return joined(headers)


def _models_in(folder: Path) -> list[Path]:
    """Each model's first shard. People link folders into these stores, so links are followed, to a depth."""
    files = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        within = Path(parent).relative_to(folder)
        if len(within.parts) == _DEEPEST_FOLDER:
            folders.clear()
        models = [name for name in names if is_model(name) and not name.startswith(".") and not is_draft(name)]
        files |= {Path(parent, shard_names(name)[0]) for name in models}
    return sorted(files, key=lambda file: (len(file.parts), file))


def _lm_studio_folders() -> list[Path]:
    homes = [Path.home() / ".lmstudio", Path.home() / ".cache/lm-studio"]
    with suppress(OSError, ValueError):
        homes.insert(0, Path.home() / (Path.home() / ".lmstudio-home-pointer").read_text("utf-8-sig").strip())
    folders = [home / "models" for home in homes]
    for home in homes:
        with suppress(OSError, ValueError, KeyError, TypeError):  # absent or damaged: the usual folder is still read
            folders.append(home / json.loads((home / "settings.json").read_bytes())["downloadsFolder"])
    return folders


def _hub_snapshots() -> list[Path]:
    """The hub's library is not asked where its cache is, since it takes long to import."""
    variable = os.environ.get
    home = variable("HF_HOME") or f"{variable('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    named = variable("HF_HUB_CACHE") or variable("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    cache = Path(os.path.expanduser(named)).absolute()  # noqa: PTH111 - Path raises on an unknown ~user
    return sorted(cache.glob("models--*/snapshots/*")) if os.access(cache, os.R_OK) else []
