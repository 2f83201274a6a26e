"""Ollama's store, read in place: a manifest for each name, whose layers are files named by their digest."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from backends.models.errors import ModelError
from backends.models.header import Header

_SERVICE_STORES = ("/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama")
"""Where Linux packages keep the models of an Ollama that runs as a service."""
_USUAL_PREFIX = re.compile(r"^registry\.ollama\.ai/(library/)?|^library/")
_LAYER_TYPE = "application/vnd.ollama.image."
_MAX_MANIFEST_BYTES = 2**20
_OWN_ARCHITECTURES = ("gptoss", "glm4moelite", "mllama", "qwen25vl", "deepseekocr", "glmocr")
_MERGED_TENSORS = ("v.", "mm.", "a.", "mtp.")
"""Of a vision, audio or draft model. llama.cpp keeps those in files of their own, and refuses a file that has them."""
_ATTACH = "Attach to Ollama instead, with `engine: ollama` and its `url`."


class _Layer(msgspec.Struct, rename="camel"):
    media_type: str
    digest: Annotated[str, msgspec.Meta(pattern=r"^sha256[:-][0-9a-fA-F]{1,64}$")]
    size: int = 0


class _Manifest(msgspec.Struct):
    layers: list[_Layer] | None = None
    config: _Layer | None = None


@dataclass(frozen=True, slots=True)
class OllamaModel:
    name: str
    gguf: Path
    projector: Path | None
    has_adapter: bool
    has_system_prompt: bool
    calls_tools: bool
    """When Ollama runs it, with a template of its own."""

    def weights(self) -> Path:
        if self.has_adapter:
            raise ModelError(f"Ollama's {self.name} has an adapter, without which it is another model. {_ATTACH}")
        return self.gguf

    def cautions(self, header: Header, has_own_template: bool) -> Iterator[str]:
        """How it may differ on llama.cpp."""
        if is_in_ollamas_layout(header):
            yield f"{self.name} is laid out for Ollama's own engine, and llama.cpp may refuse it. {_ATTACH}"
        elif header.serves == "chat" and not (header.chat_template or has_own_template):
            yield f"{self.name} has a template only for Ollama, so llama.cpp will use ChatML. Set `chat_template`."
        if self.has_system_prompt:
            yield f"{self.name} runs without the SYSTEM prompt of its Modelfile."


def is_in_ollamas_layout(header: Header) -> bool:
    sections = header.metadata.get(f"{header.architecture}.rope.dimension_sections")
    return (
        header.architecture in _OWN_ARCHITECTURES
        or any(tensor.name.startswith(_MERGED_TENSORS) for tensor in header.tensors)
        or (isinstance(sections, tuple) and len(sections) == 3)  # llama.cpp needs four
    )


def manifests() -> dict[str, Path]:
    """By the names that `ollama list` shows. Of two stores that have a name, the first wins."""
    found: dict[str, Path] = {}
    for store in filter(lambda store: os.access(store, os.R_OK), _stores()):
        for file in sorted(store.glob("manifests/*/*/*/[!.]*")):
            *name, tag = file.parts[-4:]
            found.setdefault(_USUAL_PREFIX.sub("", f"{'/'.join(name)}:{tag}"), file)
    return found


def find(name: str) -> OllamaModel:
    """As in Ollama, a name is in any case, and its tag is `latest` unless it says."""
    wanted = _USUAL_PREFIX.sub("", name.lower()) + ("" if ":" in name.rpartition("/")[2] else ":latest")
    known = manifests()
    for each, file in known.items():
        if each.lower() == wanted:
            return read_manifest(each, file)
    if known:
        raise ModelError(f"Ollama has no model {name!r}. Pull it, or name one of: {', '.join(known)}")
    raise ModelError(
        f"There is no {name!r}, nor any other model of Ollama's, in {_stores()[0]}. "
        "Pull it, or set OLLAMA_MODELS to the folder that holds `manifests` and `blobs`."
    )


def read_manifest(name: str, file: Path) -> OllamaModel:
    again = f"Run `ollama pull {name}`, or create it again."
    try:
        manifest = msgspec.json.decode(_start_of(file).decode("utf-8-sig"), type=_Manifest)
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"Ollama's manifest {file} cannot be read ({error}). {again}") from error
    layers = {layer.media_type.removeprefix(_LAYER_TYPE): layer for layer in reversed(manifest.layers or ())}
    if "model" not in layers:
        raise ModelError(f"Ollama has no GGUF file for {name}: it is a cloud model, or in another format. {_ATTACH}")

    def blob(layer: _Layer) -> Path:
        return file.parents[4] / "blobs" / layer.digest.replace(":", "-")

    def whole(layer: _Layer) -> Path:
        if not blob(layer).is_file() or blob(layer).stat().st_size < layer.size:
            raise ModelError(f"{blob(layer)}, a part of Ollama's {name}, is missing or cut short. {again}")
        return blob(layer)

    def mentions(layer: _Layer | None, word: bytes) -> bool:
        return layer is not None and blob(layer).is_file() and word in _start_of(blob(layer))

    return OllamaModel(
        name,
        whole(layers["model"]),
        whole(layers["projector"]) if "projector" in layers else None,
        has_adapter="adapter" in layers,
        has_system_prompt="system" in layers,
        calls_tools=mentions(layers.get("template"), b".Tools") or mentions(manifest.config, b'"parser"'),
    )


def _stores() -> list[Path]:
    if chosen := os.environ.get("OLLAMA_MODELS", "").strip().strip("\"'"):  # Ollama drops quotes too
        return [Path(os.path.expanduser(chosen)).absolute()]  # noqa: PTH111 - Path raises on an unknown ~user
    return [Path.home() / ".ollama/models", *map(Path, _SERVICE_STORES)]


def _start_of(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(_MAX_MANIFEST_BYTES)
