"""Made-up models, written as GGUF headers with no weights."""

import math
from contextlib import closing

import gguf
import numpy as np

from backends.models.header import read_header


def write(path, architecture, settings, tensors, *, quant="Q4_K", shard_tensors=0, template=None):
    """`tensors` gives each name's shape, in GGUF's order. Matrices whose rows allow it are stored as `quant`."""
    with closing(gguf.GGUFWriter(path, architecture, split_max_tensors=shard_tensors)) as writer:
        writer.add_tokenizer_model("none")
        if template:
            writer.add_chat_template(template)
        for key, value in settings.items():
            writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
        for name, shape in tensors.items():
            kind = gguf.GGMLQuantizationType[quant if len(shape) > 1 and shape[0] % 256 == 0 else "F32"]
            size = math.prod(gguf.quant_shape_to_byte_shape(shape[::-1], kind))
            writer.add_tensor_info(f"{name}.weight", shape[::-1], np.dtype(np.float32), size, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    return min(path.parent.glob(f"{path.stem}*.gguf"))


def moe(path, *, layers=24, width=1024, heads=16, experts=32, used=8, inner=512, shared=0, vocabulary=49152, **how):
    """With no experts, a dense model."""
    settings = {
        "block_count": layers,
        "context_length": 131072,
        "embedding_length": width,
        "attention.head_count": heads,
        "attention.head_count_kv": 2,
        "attention.key_length": 128,
        "attention.value_length": 128,
        "expert_count": experts,
        "expert_used_count": used,
        "expert_feed_forward_length": inner,
    }
    layer = {"attn_q": (width, heads * 128), "attn_kv": (width, 512), "attn_output": (heads * 128, width)}
    for part in ("gate", "up", "down"):
        layer |= {f"ffn_{part}_exps": (width, inner, experts)} if experts else {}
        layer |= {f"ffn_{part}_shexp": (width, shared)} if shared else {}
    tensors = {"token_embd": (width, vocabulary), "output": (width, vocabulary)}
    tensors |= {f"blk.{index}.{name}": shape for index in range(layers) for name, shape in layer.items()}
    return write(path, "qwen3moe", settings, tensors, **how)


def moe_35b(folder):
    """35B weights with 3B active."""
    sizes = {"layers": 40, "width": 2048, "heads": 56, "experts": 256, "used": 8, "inner": 512, "shared": 512}
    return moe(folder / "35b.gguf", vocabulary=248320, **sizes)


def moe_2800b(folder):
    """2.8T weights with 104B active."""
    sizes = {"layers": 92, "width": 7168, "heads": 256, "experts": 896, "used": 16, "inner": 1536, "shared": 5632}
    return moe(folder / "2800b.gguf", vocabulary=163840, **sizes)


def settings_only(folder, architecture, settings):
    return read_header(write(folder / "settings.gguf", architecture, settings, {"token_embd": (256, 256)}))
