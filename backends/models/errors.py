"""The one exception that getting a model or an engine raises."""


class ModelError(Exception):
    """A model or an engine's binary cannot be had. The message says why and what to do."""


def cannot_import(model: str, reason: str) -> ModelError:
    return ModelError(
        f"Stoker cannot import {model}: {reason}. Name a GGUF repository of this model (hf:ORG/REPO-GGUF), or run "
        "llama.cpp's `python convert_hf_to_gguf.py FOLDER --outtype q8_0` and set `model` to the file it writes."
    )
