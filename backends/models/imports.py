"""Which imports exist, and making the missing ones. The conversion itself is in `importer`."""

import hashlib
from pathlib import Path

from backends.models.store import announce, exclusive, models_folder, replacing

QUANTS = ("Q8_0", "F16", "BF16", "F32")
DEFAULT_QUANT = QUANTS[0]
_SOURCE_SUFFIXES = (".safetensors", ".json", ".jinja", ".txt")


def import_path(folder: Path, name: str, quant: str) -> Path:
    """Where the import of `folder`, as it is now, belongs. Any edit to a source file gives another path."""
    sources = [*folder.iterdir(), *folder.glob("additional_chat_templates/*")]
    stats = sorted((path.name, path.stat()) for path in sources if path.suffix in _SOURCE_SUFFIXES)
    # ctime, because a copy or an unpacked archive can keep the size and mtime of the file it replaces.
    contents = _digest([(file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats])
    return models_folder() / "imported" / _digest(str(folder.resolve())) / quant / f"{name}-{quant}-{contents}.gguf"


def imported(folder: Path, name: str, quant: str) -> Path:
    target = import_path(folder, name, quant)
    if not target.exists():
        with exclusive(target.parent):
            if not target.exists():
                from backends.models.importer import write_gguf

                announce(f"Importing {name} as {quant} into {target}, once")
                target.parent.mkdir(exist_ok=True)
                for outdated in target.parent.iterdir():
                    outdated.unlink()
                with replacing(target) as draft:
                    write_gguf(folder, draft, name, quant)
    return target


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
