"""Programs from conda-forge: its llama.cpp, and the tools to compile a better one."""

import asyncio
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from backends.llama.binary import SERVER, supported_flags
from backends.models.errors import ModelError
from backends.models.store import announce, engines_folder, exclusive

_CHANNEL = "conda-forge"
_ENGINE = "llama.cpp"
# A prefix has its own path written into its files, so it cannot be built aside and renamed.
# This marker, written last, tells a whole one from an interrupted one.
_COMPLETE = ".complete"


def engine_binary() -> Path:
    return engines_folder() / _ENGINE / "bin" / SERVER


def engine_version() -> str | None:
    """None if it is not installed."""
    prefix = engines_folder() / _ENGINE
    if not ((prefix / _COMPLETE).exists() and engine_binary().exists()):
        return None
    return next((record.name.split("-")[1] for record in prefix.glob(f"conda-meta/{_ENGINE}-*.json")), "unknown")


def install_engine() -> None:
    """A build that cannot start here is not kept."""
    install(engines_folder() / _ENGINE, [_ENGINE], SERVER, supported_flags)


def install(prefix: Path, specs: Sequence[str], program: str, prove: Callable[[Path], object] = Path.stat) -> None:
    """Install the packages, unless `program` is there from a finished install. Blocks."""
    marker, binary = prefix / _COMPLETE, prefix / "bin" / program
    try:
        with exclusive(prefix):
            if not (marker.exists() and binary.exists()):
                marker.unlink(missing_ok=True)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(prefix, specs))
                prove(binary)
                marker.touch()
    except OSError as error:
        raise ModelError(f"Cannot install {', '.join(specs)} in {prefix}: {error}") from error


async def _install(prefix: Path, specs: Sequence[str]) -> None:
    import rattler

    downloads, names = engines_folder() / "downloads", ", ".join(specs)
    try:
        records = await rattler.solve(
            [_CHANNEL],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        size_mb = sum(record.size or 0 for record in records) / 1e6
        announce(f"Fetching {names} from {_CHANNEL} into {prefix}, once: {len(records)} packages, {size_mb:.0f} MB")
        await rattler.install(records, prefix, cache_dir=downloads / "packages", execute_link_scripts=False)
    except Exception as error:  # rattler's errors have no common base
        raise ModelError(
            f"Could not fetch {names} from {_CHANNEL}: {error}\nCheck the connection and start again: finished "
            f"packages are kept. Or install {_ENGINE} yourself and put {SERVER} on PATH."
        ) from error
