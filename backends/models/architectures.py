"""The architectures that Stoker imports: their settings, and where each weight goes in a GGUF."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import gguf
import msgspec
import numpy as np
from numpy.typing import NDArray

from backends.models.errors import ModelError, cannot_import

Count = Annotated[int, msgspec.Meta(gt=0, le=2**24)]
Positive = Annotated[float, msgspec.Meta(gt=0)]


@dataclass(frozen=True, slots=True)
class Weight:
    """One GGUF tensor, made of rows of one safetensors tensor."""

    name: str
    source: str
    source_shape: tuple[int, ...]
    picked_rows: NDArray[np.intp] | None = None
    """Row numbers in the source, in the shape of the result; by default all of them, as they are."""
    keeps_precision: bool = False

    @property
    def rows(self) -> NDArray[np.intp]:
        return _row_numbers(*self.source_shape[:-1]) if self.picked_rows is None else self.picked_rows

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.rows.shape, self.source_shape[-1])


class Rope(msgspec.Struct, frozen=True):
    rope_type: str | None = None
    type: str = "default"  # the older name
    rope_theta: Positive | None = None
    factor: Positive = 1.0
    low_freq_factor: Positive = 1.0
    high_freq_factor: Positive = 4.0
    original_max_position_embeddings: Count = 8192

    @property
    def kind(self) -> str:
        return self.rope_type or self.type


class Llama(msgspec.Struct, frozen=True, kw_only=True):
    """config.json, with the defaults that transformers gives it."""

    gguf_name: ClassVar[str] = "llama"

    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Count
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    max_position_embeddings: Count = 2048
    rms_norm_eps: Positive = 1e-6
    rope_theta: Positive = 10000.0
    rope_scaling: Rope | None = None
    rope_parameters: Rope | None = None  # transformers 5 puts both of the above here
    tie_word_embeddings: bool = False
    hidden_act: str = "silu"
    attention_bias: bool = False
    mlp_bias: bool = False
    rope_interleaved: bool = False
    quantization_config: dict[str, Any] | None = None

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def rope(self) -> Rope:
        return self.rope_scaling or self.rope_parameters or Rope()

    @property
    def rope_base(self) -> float:
        return self.rope.rope_theta or self.rope_theta

    def obstacle(self) -> str | None:
        """A setting that the import would get wrong."""
        obstacles = {
            "its weights are already quantised": self.quantization_config is not None,
            f"its activation is {self.hidden_act}, not silu": self.hidden_act != "silu",
            "it has bias weights": self.attention_bias or self.mlp_bias,
            "its rope is interleaved": self.rope_interleaved,
            f"its rope scaling is {self.rope.kind}": self.rope.kind not in ("default", "linear", "llama3"),
            f"its attention heads have an odd size, {self.head_size}": self.head_size % 2 == 1,
        }
        return next((reason for reason, applies in obstacles.items() if applies), None)

    def write_settings(self, writer: gguf.GGUFWriter) -> None:
        writer.add_vocab_size(self.vocab_size)
        writer.add_block_count(self.num_hidden_layers)
        writer.add_context_length(self.max_position_embeddings)
        writer.add_embedding_length(self.hidden_size)
        writer.add_feed_forward_length(self.intermediate_size)
        writer.add_head_count(self.num_attention_heads)
        writer.add_head_count_kv(self.kv_heads)
        writer.add_key_length(self.head_size)
        writer.add_value_length(self.head_size)
        writer.add_layer_norm_rms_eps(self.rms_norm_eps)
        writer.add_rope_dimension_count(self.head_size)
        writer.add_rope_freq_base(self.rope_base)
        if self.rope.kind == "linear":
            writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(self.rope.factor)

    def rope_divisors(self) -> NDArray[np.float32] | None:
        """Llama 3's scaling: slow rotations are slowed by `factor`, fast ones are kept, with a ramp between."""
        rope = self.rope
        if rope.kind != "llama3":
            return None
        frequencies = self.rope_base ** -(np.arange(0, self.head_size, 2) / self.head_size)
        turns_in_context = frequencies * rope.original_max_position_embeddings / math.tau
        kept = np.interp(turns_in_context, [rope.low_freq_factor, rope.high_freq_factor], [0, 1])
        return np.asarray(1 / (kept + (1 - kept) / rope.factor), np.float32)

    def weights(self) -> Iterator[Weight]:
        width = self.hidden_size
        yield Weight("token_embd", "model.embed_tokens", (self.vocab_size, width))
        for layer in range(self.num_hidden_layers):
            block, source = f"blk.{layer}", f"model.layers.{layer}"
            yield Weight(f"{block}.attn_norm", f"{source}.input_layernorm", (width,), keeps_precision=True)
            yield from self._attention(block, f"{source}.self_attn")
            yield Weight(f"{block}.ffn_norm", f"{source}.post_attention_layernorm", (width,), keeps_precision=True)
            yield from self._feed_forward(block, source)
        yield Weight("output_norm", "model.norm", (width,), keeps_precision=True)
        if not self.tie_word_embeddings:
            yield Weight("output", "lm_head", (self.vocab_size, width))

    def _attention(self, block: str, source: str) -> Iterator[Weight]:
        width, size = self.hidden_size, self.head_size
        for part, heads in (("q", self.num_attention_heads), ("k", self.kv_heads)):
            # transformers rotates a head's first half against its second; llama.cpp rotates neighbours.
            interleaved = _row_numbers(heads, 2, size // 2).swapaxes(1, 2).ravel()
            yield Weight(f"{block}.attn_{part}", f"{source}.{part}_proj", (heads * size, width), interleaved)
        yield Weight(f"{block}.attn_v", f"{source}.v_proj", (self.kv_heads * size, width))
        yield Weight(f"{block}.attn_output", f"{source}.o_proj", (width, self.num_attention_heads * size))

    def _feed_forward(self, block: str, source: str) -> Iterator[Weight]:
        width, inner = self.hidden_size, self.intermediate_size
        yield Weight(f"{block}.ffn_gate", f"{source}.mlp.gate_proj", (inner, width))
        yield Weight(f"{block}.ffn_up", f"{source}.mlp.up_proj", (inner, width))
        yield Weight(f"{block}.ffn_down", f"{source}.mlp.down_proj", (width, inner))


class GraniteMoe(Llama, frozen=True, kw_only=True):
    gguf_name: ClassVar[str] = "granitemoe"

    num_local_experts: Count = 8
    num_experts_per_tok: Count = 2
    attention_multiplier: float = 1.0
    embedding_multiplier: float = 1.0
    residual_multiplier: float = 1.0
    logits_scaling: float = 1.0

    def write_settings(self, writer: gguf.GGUFWriter) -> None:
        super().write_settings(writer)
        writer.add_expert_count(self.num_local_experts)
        writer.add_expert_used_count(self.num_experts_per_tok)
        writer.add_attention_scale(self.attention_multiplier)
        writer.add_embedding_scale(self.embedding_multiplier)
        writer.add_residual_scale(self.residual_multiplier)
        writer.add_logit_scale(self.logits_scaling)

    def _feed_forward(self, block: str, source: str) -> Iterator[Weight]:
        experts, width, inner = self.num_local_experts, self.hidden_size, self.intermediate_size
        moe = f"{source}.block_sparse_moe"
        yield Weight(f"{block}.ffn_gate_inp", f"{moe}.router.layer", (experts, width), keeps_precision=True)
        halves = _row_numbers(experts, 2, inner)  # each expert's input is its gate, then its up projection
        yield Weight(f"{block}.ffn_gate_exps", f"{moe}.input_linear", (experts, 2 * inner, width), halves[:, 0])
        yield Weight(f"{block}.ffn_up_exps", f"{moe}.input_linear", (experts, 2 * inner, width), halves[:, 1])
        yield Weight(f"{block}.ffn_down_exps", f"{moe}.output_linear", (experts, width, inner))


_ARCHITECTURES: dict[str, type[Llama]] = {"LlamaForCausalLM": Llama, "GraniteMoeForCausalLM": GraniteMoe}


class _Identity(msgspec.Struct):
    architectures: list[str] | None = None


def read_config(folder: Path, model: str) -> Llama:
    """The settings in `folder`, if Stoker can import them rightly. `model` is for errors."""
    file = folder / "config.json"
    try:
        name = (msgspec.json.decode(file.read_bytes(), type=_Identity).architectures or ["not stated"])[0]
        if name not in _ARCHITECTURES:
            raise cannot_import(model, f"its architecture is {name}, not {' or '.join(_ARCHITECTURES)}")
        config = msgspec.json.decode(file.read_bytes(), type=_ARCHITECTURES[name])
    except msgspec.DecodeError as error:
        raise ModelError(f"{file} is not valid: {error}") from error
    if obstacle := config.obstacle():
        raise cannot_import(model, obstacle)
    return config


def _row_numbers(*shape: int) -> NDArray[np.intp]:
    return np.arange(math.prod(shape), dtype=np.intp).reshape(shape)
