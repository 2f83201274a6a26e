"""Split GGUF files, named like `model-00001-of-00003.gguf`."""

import re
from pathlib import Path

from backends.models.errors import ModelError

_SHARD = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>(?!0{5})\d{5})\.gguf")


def shard_names(name: str) -> list[str]:
    """Every file of the model that `name` is part of, in order."""
    shard = _SHARD.fullmatch(name)
    if shard is None:
        return [name]
    return [f"{shard['stem']}-{number:05}-of-{shard['count']}.gguf" for number in range(1, int(shard["count"]) + 1)]


def shard_paths(path: Path) -> list[Path]:
    """Every file of the model that `path` is part of, all of which must exist."""
    paths = [path.parent / name for name in shard_names(path.name)]
    missing = [shard.name for shard in paths if not shard.is_file()]
    if len(missing) == len(paths):
        raise ModelError(f"The model file {path} does not exist.")
    if missing:
        raise ModelError(f"{path.parent} lacks {', '.join(missing[:5])}. This model needs all {len(paths)} shards.")
    return paths
