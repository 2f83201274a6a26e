"""The kinds of memory that engines compete for, and amounts of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

Amounts = Mapping[str, int]
"""Bytes by pool: `RAM`, each GPU, and `ALL_GPUS`, which counts the GPUs' bytes once more, against one cap."""

RAM = "RAM"
ALL_GPUS = "all GPUs"
_SELECTORS = ("GGML_VK_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def gpu_pool(index: int, env: Mapping[str, str]) -> str:
    """An engine numbers the GPUs that it is shown from 0, so its first may be another engine's second."""
    shown = next((env[name].split(",") for name in _SELECTORS if env.get(name)), [])
    return f"GPU {shown[index].strip() if index < len(shown) else index}"


def total(amounts: Iterable[Amounts]) -> Counter[str]:
    sums: Counter[str] = Counter()
    for each in amounts:
        sums.update(each)
    return sums
