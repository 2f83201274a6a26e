"""GGUF files with the architecture, shapes and tensor types of real models, and random weights.

They take the memory and the time that the real ones do. The embeddings outweigh what the layers add, so each token
is routed to experts of its own. The answers are random words that never end and never repeat, so nothing is drafted.
"""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

Kind = gguf.GGMLQuantizationType
Tensors = dict[str, tuple[Kind, tuple[int, ...]]]
"""By name, with each shape in GGUF's order."""

_SPREAD, _EMBEDDING_SPREAD = 0.005, 1.0
_POOL_BLOCKS = 100_003  # a prime, so that rows do not line up where the pool repeats
_SPECIAL_TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
_TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant:"


@dataclass(frozen=True, slots=True)
class Model:
    architecture: str
    settings: Mapping[str, int | float]
    tensors: Tensors


def qwen3_30b(layers: int = 48) -> Model:
    """Qwen3-30B-A3B as Q4_K_M, which keeps some tensors of half the layers as Q6_K."""
    width, inner, experts, vocabulary = 2048, 768, 128, 151936
    tensors = _ends(Kind.Q4_K, Kind.Q6_K, width, vocabulary)
    for index in range(layers):
        eighth = layers // 8
        finer = Kind.Q6_K if index < eighth or index >= 7 * eighth or (index - eighth) % 3 == 2 else Kind.Q4_K
        layer: Tensors = {
            "attn_norm": (Kind.F32, (width,)),
            "attn_q": (Kind.Q4_K, (width, 4096)),
            "attn_q_norm": (Kind.F32, (128,)),
            "attn_k": (Kind.Q4_K, (width, 512)),
            "attn_k_norm": (Kind.F32, (128,)),
            "attn_v": (finer, (width, 512)),
            "attn_output": (Kind.Q4_K, (4096, width)),
            "ffn_norm": (Kind.F32, (width,)),
            "ffn_gate_inp": (Kind.F32, (width, experts)),
            "ffn_gate_exps": (Kind.Q4_K, (width, inner, experts)),
            "ffn_up_exps": (Kind.Q4_K, (width, inner, experts)),
            "ffn_down_exps": (finer, (inner, width, experts)),
        }
        tensors |= {f"blk.{index}.{name}.weight": tensor for name, tensor in layer.items()}
    settings = _settings(layers, width, heads=(32, 4, 128), experts=(experts, 8, inner))
    return Model("qwen3moe", settings | {"feed_forward_length": 6144}, tensors)


def gpt_oss_20b(layers: int = 24) -> Model:
    """gpt-oss-20b as MXFP4. Every other layer has a sliding window."""
    width, experts, vocabulary = 2880, 32, 201088
    matrices: Tensors = {
        "attn_q": (Kind.Q8_0, (width, 4096)),
        "attn_k": (Kind.Q8_0, (width, 512)),
        "attn_v": (Kind.Q8_0, (width, 512)),
        "attn_output": (Kind.Q8_0, (4096, width)),
        "ffn_gate_inp": (Kind.F32, (width, experts)),
    }
    matrices |= {f"ffn_{part}_exps": (Kind.MXFP4, (width, width, experts)) for part in ("gate", "up", "down")}
    layer: Tensors = {f"{name}.weight": tensor for name, tensor in matrices.items()}
    layer |= {f"{name}.bias": (Kind.F32, shape[1:]) for name, (_, shape) in matrices.items()}
    layer |= {f"{name}_norm.weight": (Kind.F32, (width,)) for name in ("attn", "post_attention")}
    layer["attn_sinks.weight"] = (Kind.F32, (64,))
    tensors = _ends(Kind.Q8_0, Kind.Q8_0, width, vocabulary)
    tensors |= {f"blk.{index}.{name}": tensor for index in range(layers) for name, tensor in layer.items()}
    settings = _settings(layers, width, heads=(64, 8, 64), experts=(experts, 4, width))
    return Model("gpt-oss", settings | {"feed_forward_length": width, "attention.sliding_window": 128}, tensors)


MODELS = {"qwen3-30b-a3b": qwen3_30b, "gpt-oss-20b": gpt_oss_20b}


def write_random_model(path: Path, model: Model) -> None:
    random = np.random.default_rng(0)
    with closing(gguf.GGUFWriter(path, model.architecture)) as writer:
        for key, value in model.settings.items():
            add = writer.add_uint32 if isinstance(value, int) else writer.add_float32
            add(f"{model.architecture}.{key}", value)  # type: ignore[arg-type]
        _add_vocabulary(writer, model.tensors["output.weight"][1][1])
        for name, (kind, shape) in model.tensors.items():
            size = math.prod(gguf.quant_shape_to_byte_shape(shape[::-1], kind))
            writer.add_tensor_info(name, shape[::-1], np.dtype(np.float32), size, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, (kind, shape) in model.tensors.items():
            writer.write_tensor_data(_weights(name, kind, shape, random))


def _ends(embedding: Kind, output: Kind, width: int, vocabulary: int) -> Tensors:
    return {
        "token_embd.weight": (embedding, (width, vocabulary)),
        "output_norm.weight": (Kind.F32, (width,)),
        "output.weight": (output, (width, vocabulary)),
    }


def _settings(
    layers: int, width: int, heads: tuple[int, int, int], experts: tuple[int, int, int]
) -> dict[str, int | float]:
    return {
        "block_count": layers,
        "context_length": 32768,
        "embedding_length": width,
        "attention.head_count": heads[0],
        "attention.head_count_kv": heads[1],
        "attention.key_length": heads[2],
        "attention.value_length": heads[2],
        "attention.layer_norm_rms_epsilon": 1e-6,
        "expert_count": experts[0],
        "expert_used_count": experts[1],
        "expert_feed_forward_length": experts[2],
    }


def _add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    """A prompt takes a token for each byte."""
    words = [f"▁w{index}" for index in range(size - len(_SPECIAL_TOKENS))]
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*_SPECIAL_TOKENS, *words])
    writer.add_token_types([kinds.UNKNOWN, *[kinds.CONTROL] * 2, *[kinds.BYTE] * 256, *[kinds.NORMAL] * len(words)])
    writer.add_chat_template(_TEMPLATE)


def _weights(name: str, kind: Kind, shape: tuple[int, ...], random: np.random.Generator) -> NDArray[np.generic]:
    if kind == Kind.F32:
        return np.ones(shape, np.float32) if "norm" in name else random.normal(0, _SPREAD, shape).astype(np.float32)
    pool = _blocks(kind, _EMBEDDING_SPREAD if name == "token_embd.weight" else _SPREAD)
    rows = gguf.quant_shape_to_byte_shape((math.prod(shape[1:]), shape[0]), kind)
    weights = np.resize(np.roll(pool, random.integers(len(pool)), axis=0), rows)
    if name == "output.weight":
        weights[: len(_SPECIAL_TOKENS)] = 0  # so that no answer ends, or holds half a character
    return weights


@cache
def _blocks(kind: Kind, spread: float) -> NDArray[np.uint8]:
    """Quantised blocks of weights around zero. The gguf package cannot make K-quants, so their scales are set here."""
    random, (block, block_bytes) = np.random.default_rng(0), gguf.GGML_QUANT_SIZES[kind]
    if kind not in (Kind.Q4_K, Kind.Q6_K):
        return gguf.quantize(random.normal(0, spread, (_POOL_BLOCKS, block)).astype(np.float32), kind)
    blocks = random.integers(256, size=(_POOL_BLOCKS, block_bytes), dtype=np.uint8)
    if kind == Kind.Q4_K:  # a weight is 0 to 15 steps, less an offset
        step = spread / 4.6
        blocks[:, :4] = np.array([step, 7.5 * step], np.float16).view(np.uint8)
        blocks[:, 4:16] = [1] * 8 + [0x11] * 4
    else:  # a weight is -32 to 31 steps, times a scale of 1 or -1
        blocks[:, -18:-2] = random.choice([1, 255], (_POOL_BLOCKS, 16))
        blocks[:, -2:] = np.array([spread / 18.5], np.float16).view(np.uint8)
    return blocks
