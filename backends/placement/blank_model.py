"""A made-up model that llama.cpp can run. Its weights are zeros in a sparse file, so it is written at once."""

import math
import struct
from pathlib import Path

from backends.models.tensor_types import TENSOR_TYPES

_VERSION, _ALIGNMENT = 3, 32
_F32_TENSOR = 0
_UINT32, _FLOAT32, _STRING = 4, 6, 8
_HEAD_WIDTH = 64
_VOCABULARY = 256


def write_blank_model(path: Path, tensor_type: int, layers: int, width: int, inner_width: int) -> int:
    """Returns the bytes of its weights. Not with the gguf package: that would load numpy into the gateway."""
    settings: dict[str, str | int | float] = {
        "general.architecture": "llama",
        "tokenizer.ggml.model": "none",
        "llama.vocab_size": _VOCABULARY,
        "llama.context_length": 512,
        "llama.block_count": layers,
        "llama.embedding_length": width,
        "llama.feed_forward_length": inner_width,
        "llama.attention.head_count": width // _HEAD_WIDTH,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
    }
    layer: dict[str, tuple[int, ...]] = {"attn_norm": (width,), "ffn_norm": (width,)}
    layer |= {f"attn_{part}": (width, width) for part in ("q", "k", "v", "output")}
    layer |= {"ffn_gate": (width, inner_width), "ffn_up": (width, inner_width), "ffn_down": (inner_width, width)}
    shapes: dict[str, tuple[int, ...]] = {"token_embd": (width, _VOCABULARY), "output_norm": (width,)}
    shapes |= {f"blk.{index}.{name}": shape for index in range(layers) for name, shape in layer.items()}

    weight_bytes = 0
    with path.open("wb") as file:
        file.write(b"GGUF" + struct.pack("<IQQ", _VERSION, len(shapes), len(settings)))
        file.writelines(_text(key) + _value(value) for key, value in settings.items())
        for name, shape in shapes.items():
            number = tensor_type if len(shape) > 1 else _F32_TENSOR
            file.write(_text(f"{name}.weight"))
            file.write(struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, number, weight_bytes))
            kind = TENSOR_TYPES[number]
            weight_bytes += _aligned(math.prod(shape) // kind.block * kind.block_bytes)
        file.truncate(_aligned(file.tell()) + weight_bytes)
    return weight_bytes


def _value(value: str | int | float) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", _STRING) + _text(value)
    return struct.pack("<II", _UINT32, value) if isinstance(value, int) else struct.pack("<If", _FLOAT32, value)


def _text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
