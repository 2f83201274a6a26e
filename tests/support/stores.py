"""Made-up models in the stores of other programs. Their weights are holes, which take no room on disk."""

import hashlib
import json
import os

from backends.models.header import read_header
from tests.backends.placement.headers import moe

PLAIN = "{{ messages }}"
WITH_TOOLS = "{{ tools }}{% for message in messages %}{{ message.tool_calls }}{% endfor %}"
SMALL = {"layers": 2, "experts": 0, "shared": 1024}
ABLE = {"layers": 12, "width": 2048, "experts": 64, "inner": 768}
"""3.9 billion parameters."""


def filled(path):
    os.truncate(path, path.stat().st_size + read_header(path).total_bytes + 32)
    return path


def model_at(path, size=SMALL, template=PLAIN):
    path.parent.mkdir(parents=True, exist_ok=True)
    return filled(moe(path.with_name("~new.gguf"), template=template, **size)).rename(path)


def into_ollama(store, name, file, **texts):
    """Moves `file` in as `name`, such as `library/qwen3/8b`, and returns its blob. `texts` are other layers."""
    (store / "blobs").mkdir(parents=True, exist_ok=True)

    def layer(kind):
        digest = hashlib.sha256(f"{name} {kind}".encode()).hexdigest()
        blob = store / "blobs" / f"sha256-{digest}"
        file.rename(blob) if kind == "model" else blob.write_text(texts[kind])
        media_type = f"application/vnd.ollama.image.{kind}"
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": blob.stat().st_size}

    layers = [layer(kind) for kind in ("model", *texts)]
    manifest = store / "manifests" / (name if name.count("/") == 3 else f"registry.ollama.ai/{name}")
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps({"schemaVersion": 2, "layers": layers}))
    return store / "blobs" / layers[0]["digest"].replace(":", "-")
