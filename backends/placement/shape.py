"""A model's dimensions and weights, layer by layer, as its header gives them."""

import re
from dataclasses import dataclass

from backends.models.header import Header, Tensor

_LAYER = re.compile(r"blk\.(\d+)\.")
_ROUTED = re.compile(r"\.ffn_(up|down|gate|gate_up)_(ch)?exps")  # what --n-cpu-moe moves
_LOOKED_UP = re.compile(r"(per_layer_)?token_embd\.|position_embd\.|token_types\.")
_MOST_LAYERS = 512  # the engine's limit


@dataclass(frozen=True, slots=True)
class Weights:
    name: str
    bytes: int
    layer: int | None
    """The output counts as the layer after the last. None for an embedding table, which stays on the host."""
    is_routed: bool = False
    is_copy: bool = False
    """The output of a model that ties it to the embedding table: only a GPU needs its own copy."""


@dataclass(frozen=True, slots=True)
class Shape:
    header: Header
    layers: int
    weights: tuple[Weights, ...]
    vocabulary: int

    def setting(self, key: str, layer: int = 0) -> int:
        """Many settings are either one number or one a layer. Zero if absent."""
        value = self.header.metadata.get(f"{self.header.architecture}.{key}")
        if isinstance(value, tuple):
            value = value[layer] if layer < len(value) else 0
        return max(0, value) if isinstance(value, int) else 0

    @property
    def running_layers(self) -> int:
        """Layers for multi-token prediction come last, and are not run."""
        return max(0, self.layers - self.setting("nextn_predict_layers"))

    @property
    def expert_layers(self) -> list[int]:
        return sorted({part.layer for part in self.weights if part.is_routed and part.layer is not None})

    @property
    def active_share(self) -> float:
        """How much of a layer's routed experts one token reads."""
        used, experts = self.setting("expert_used_count"), self.setting("expert_count")
        return used / experts if 0 < used < experts else 1.0


def shape_of(header: Header) -> Shape:
    layers = min(max(header.block_count or 0, 0), _MOST_LAYERS)
    weights = [_weights(tensor, layers) for tensor in header.tensors]
    table = next((tensor for tensor in header.tensors if tensor.name == "token_embd.weight"), None)
    if table and header.serves == "chat" and all(part.name != "output.weight" for part in weights):
        weights.append(Weights(table.name, table.bytes, layers, is_copy=True))
    return Shape(header, layers, tuple(weights), table.shape[-1] if table and table.shape else 0)


def _weights(tensor: Tensor, layers: int) -> Weights:
    if block := _LAYER.match(tensor.name):
        return Weights(tensor.name, tensor.bytes, min(int(block[1]), layers), bool(_ROUTED.search(tensor.name)))
    return Weights(tensor.name, tensor.bytes, None if _LOOKED_UP.match(tensor.name) else layers)
