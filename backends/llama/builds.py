"""The builds of llama.cpp that Stoker has installed in its cache folder."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from backends.llama import conda
from backends.llama.binary import SERVER
from backends.llama.machine import Accelerator, instruction_sets
from backends.models.store import engines_folder, replacing

Origin = Literal["config", "PATH", "llama-cpp-python", "release", "source", "conda-forge"]
_RECEIPT = "build.json"
_DESCRIPTIONS: dict[Origin, str] = {
    "config": "your own, named in the config",
    "PATH": "your own, found on PATH",
    "llama-cpp-python": "your own, from llama-cpp-python",
    "release": "llama.cpp's release {version}",
    "source": "compiled for this processor from llama-cpp-python {version}",
    "conda-forge": "conda-forge's build {version}",
}


@dataclass(frozen=True, slots=True)
class Build:
    binary: Path
    origin: Origin
    version: str = ""
    accelerator: Accelerator | None = None

    @property
    def is_own(self) -> bool:
        """The user installed it, so Stoker never replaces it."""
        return self.origin in ("config", "PATH", "llama-cpp-python")

    @property
    def is_stopgap(self) -> bool:
        """conda-forge's builds use no vector instructions on x86-64, so they serve only until there is a better one."""
        return self.origin == "conda-forge"

    def __str__(self) -> str:
        description = _DESCRIPTIONS[self.origin].format(version=self.version)
        return f"{description} ({self.accelerator})" if self.accelerator else description


class Receipt(msgspec.Struct, frozen=True):
    """Written last into a build's folder, so a folder without one is not a build."""

    origin: Literal["release", "source"]
    version: str
    accelerator: Accelerator
    instruction_sets: frozenset[str]
    """What a processor must have to run it."""


def installed_builds() -> list[Build]:
    """Those that this processor can run: the newest first, and the stopgap last."""
    receipts = sorted(engines_folder().glob(f"*/{_RECEIPT}"), key=lambda file: file.stat().st_mtime_ns, reverse=True)
    builds = [build for file in receipts if (build := build_in(file.parent))]
    if version := conda.engine_version():
        builds.append(Build(conda.engine_binary(), "conda-forge", version))
    return builds


def build_in(folder: Path) -> Build | None:
    """None if it is unfinished, damaged, or made for another processor."""
    with suppress(OSError, msgspec.DecodeError):
        receipt = msgspec.json.decode((folder / _RECEIPT).read_bytes(), type=Receipt)
        if receipt.instruction_sets <= instruction_sets() and (folder / SERVER).is_file():
            return Build(folder / SERVER, receipt.origin, receipt.version, receipt.accelerator)
    return None


def keep(folder: Path, receipt: Receipt) -> Build:
    with replacing(folder / _RECEIPT) as draft:
        draft.write_bytes(msgspec.json.encode(receipt, order="deterministic"))
    return Build(folder / SERVER, receipt.origin, receipt.version, receipt.accelerator)
