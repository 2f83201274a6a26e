"""What can be measured from outside an engine that places its own weights."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping
from pathlib import Path

from backends.sharing.pools import Amounts

_FREE_MEMORY = ("nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits")


def free_on_nvidia_gpus(env: Mapping[str, str]) -> Amounts:
    """Under both of the names that CUDA_VISIBLE_DEVICES may use."""
    try:
        listing = subprocess.run(_FREE_MEMORY, env=env, capture_output=True, text=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    rows = [line.split(", ") for line in listing.splitlines()]
    return {f"GPU {name}": int(mib) * 2**20 for *names, mib in rows if mib.isdecimal() for name in names}


def safetensors_bytes(model: str) -> int:
    """0 until the engine has downloaded the model."""
    folder = Path(model).expanduser()
    if "/" in model and not folder.is_absolute() and not folder.exists():
        from huggingface_hub import try_to_load_from_cache

        config_file = try_to_load_from_cache(model.removeprefix("hf:"), "config.json")
        folder = Path(config_file).parent if isinstance(config_file, str) else folder
    return sum(file.stat().st_size for file in folder.glob("*.safetensors"))
