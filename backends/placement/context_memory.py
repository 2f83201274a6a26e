"""What llama.cpp keeps for a context in each layer: keys and values, or a recurrent state."""

from backends.placement.options import EngineOptions
from backends.placement.shape import Shape

_CELL_PADDING = 256
_STATE_ELEMENT_BYTES = 4
# One layer in so many sees the whole context. The engine knows these; their files need not say.
# Other architectures keep a full cache even if they state a window.
_WINDOW_PERIODS = {
    "afmoe": 4, "cohere2": 4, "exaone-moe": 4, "exaone4": 4, "gemma2": 2, "gemma3": 6, "gemma3n": 5, "gpt-oss": 2,
    "llama4": 4, "olmo2": 4, "plamo3": 8,
}  # fmt: skip
_UNSTATED_WINDOWS = {"gemma2": 4096, "llama4": 8192}
_UNSTATED_ATTENTION_PERIODS = {"qwen3next": 4, "qwen35": 4, "qwen35moe": 4}


def context_bytes(shape: Shape, context: int, options: EngineOptions) -> list[int]:
    """One figure a layer."""
    return [
        _kv_bytes(shape, layer, context, options) + _state_bytes(shape, layer) * options.slots
        if layer < shape.running_layers
        else 0
        for layer in range(shape.layers)
    ]


def _kv_bytes(shape: Shape, layer: int, context: int, options: EngineOptions) -> int:
    if layer >= shape.layers - shape.setting("attention.shared_kv_layers"):
        return 0
    head_size = shape.setting("embedding_length") // (shape.setting("attention.head_count", layer) or 1)
    key_size = shape.setting("attention.key_length") or head_size
    value_size = shape.setting("attention.value_length") or head_size
    cells = _padded(context)
    if window := _window(shape, layer):
        key_size = shape.setting("attention.key_length_swa") or key_size
        value_size = shape.setting("attention.value_length_swa") or value_size
        if not options.has_full_windows:
            cells = min(cells, _padded(window * options.slots + options.batch_tokens))
    if shape.setting("attention.key_length_mla"):
        value_size = 0  # latent attention reads its values out of the one compressed key
    return round(cells * _kv_heads(shape, layer) * (key_size * options.key_bytes + value_size * options.value_bytes))


def _kv_heads(shape: Shape, layer: int) -> int:
    """Zero for a layer without attention."""
    architecture = shape.header.architecture or ""
    period = shape.setting("full_attention_interval") or _UNSTATED_ATTENTION_PERIODS.get(architecture, 1)
    if (layer + 1) % period or shape.header.metadata.get(f"{architecture}.attention.causal") is False:
        return 0
    is_stated = f"{architecture}.attention.head_count_kv" in shape.header.metadata
    return shape.setting("attention.head_count_kv" if is_stated else "attention.head_count", layer)


def _window(shape: Shape, layer: int) -> int:
    """Zero for a layer that sees the whole context."""
    architecture = shape.header.architecture or ""
    stated = shape.header.metadata.get(f"{architecture}.attention.sliding_window")
    window = stated if isinstance(stated, int) else _UNSTATED_WINDOWS.get(architecture, 0)
    pattern = shape.setting("attention.sliding_window_pattern", layer)
    if isinstance(shape.header.metadata.get(f"{architecture}.attention.sliding_window_pattern"), tuple):
        return window if pattern else 0
    return window if (layer + 1) % (pattern or _WINDOW_PERIODS.get(architecture, 1)) else 0


def _state_bytes(shape: Shape, layer: int) -> int:
    """For one sequence, whatever its length."""
    architecture = shape.header.architecture or ""
    if _kv_heads(shape, layer) and architecture != "falcon-h1":  # which has both in every layer
        return 0
    if architecture.startswith("nemotron_h") and shape.setting("feed_forward_length", layer):
        return 0  # its feed-forward blocks are layers of their own
    width = shape.setting("embedding_length")
    past_tokens = max(0, shape.setting("ssm.conv_kernel") - 1)
    if head_size := shape.setting("wkv.head_size"):  # RWKV
        elements = width * ((shape.setting("token_shift_count") or 2) + head_size)
    elif cached_tokens := shape.setting("shortconv.l_cache"):  # LFM2
        elements = width * (cached_tokens - 1)
    elif head_size := shape.setting("kda.head_dim"):  # Kimi's delta attention
        elements = shape.setting("attention.head_count", layer) * head_size * (3 * past_tokens + head_size)
    else:  # Mamba and gated delta nets
        inner, state = shape.setting("ssm.inner_size"), shape.setting("ssm.state_size")
        elements = past_tokens * (inner + 2 * shape.setting("ssm.group_count") * state) + inner * state
    return elements * _STATE_ELEMENT_BYTES


def _padded(cells: int) -> int:
    return cells + -cells % _CELL_PADDING
