"""Finding `llama-server`, or fetching one."""

import asyncio
import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

from backends.models.errors import ModelError
from backends.models.store import announce, cache_folder, exclusive

_NAME = "llama-server"
_CHANNEL = "conda-forge"
_PACKAGE = "llama.cpp"
_HELP_TIMEOUT_S = 120  # --help starts the GPU drivers first
_FLAG = r"--?[A-Za-z][\w.-]*"
_FLAGS_OPENING_A_LINE = re.compile(rf"^{_FLAG}(?:,\s*{_FLAG})*", re.MULTILINE)


def find_llama_server(configured: str | None) -> Path:
    """The configured binary, else PATH's, else llama-cpp-python's, else conda-forge's, fetched once. Blocks."""
    if configured is None:
        return _executable(_NAME) or _from_llama_cpp_python() or _from_conda_forge()
    if binary := _executable(os.path.expanduser(configured)):  # noqa: PTH111 - Path would drop a leading "./"
        return binary
    raise ModelError(
        f"The configured {_NAME}, {configured!r}, is not an executable file or a command on PATH. "
        "Correct it, or remove the setting and Stoker will find or fetch one."
    )


def supported_flags(binary: Path) -> frozenset[str]:
    """Every spelling of every flag in the binary's `--help`. Builds differ, and an unknown flag is fatal."""
    try:
        result = subprocess.run(
            [binary, "--help"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_HELP_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ModelError(f"Cannot run {binary}: {error}") from error
    if result.returncode != 0:
        raise ModelError(f"`{binary} --help` ended with status {result.returncode}: {result.stderr.strip()[-500:]}")
    spellings = " ".join(_FLAGS_OPENING_A_LINE.findall(result.stdout))
    return frozenset(re.findall(_FLAG, spellings))


def _executable(command: str | Path) -> Path | None:
    found = shutil.which(command)
    return Path(found).absolute() if found else None


def _from_llama_cpp_python() -> Path | None:
    spec = importlib.util.find_spec("llama_cpp")
    return _executable(Path(spec.origin).parent / "lib" / _NAME) if spec and spec.origin else None


def _from_conda_forge() -> Path:
    # A conda prefix has its own path written into its files, so it cannot be built aside and renamed.
    # A marker, written last, tells a whole one from an interrupted one.
    prefix = cache_folder() / "engines" / _PACKAGE
    marker = prefix / ".complete"
    binary = prefix / "bin" / _NAME
    try:
        if not (marker.exists() and binary.exists()):
            with exclusive(prefix):
                if not (marker.exists() and binary.exists()):
                    marker.unlink(missing_ok=True)
                    shutil.rmtree(prefix, ignore_errors=True)
                    asyncio.run(_install(prefix))
                    supported_flags(binary)  # A build that cannot start here is not worth keeping.
                    marker.touch()
    except OSError as error:
        raise ModelError(f"Cannot install {_PACKAGE} in {prefix}: {error}") from error
    return binary


async def _install(prefix: Path) -> None:
    import rattler

    announce(f"No {_NAME} found. Fetching {_CHANNEL}'s {_PACKAGE} for this hardware into {prefix}, once")
    downloads = prefix.with_name("downloads")
    try:
        records = await rattler.solve(
            [_CHANNEL],
            [_PACKAGE],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        build = next(record for record in records if record.name.normalized == _PACKAGE)
        size_mb = sum(record.size or 0 for record in records) / 1e6
        announce(f"Installing {_PACKAGE} {build.version} ({build.build}): {len(records)} packages, {size_mb:.0f} MB")
        await rattler.install(records, prefix, cache_dir=downloads / "packages", execute_link_scripts=False)
    except Exception as error:  # rattler's errors have no common base
        raise ModelError(
            f"Could not fetch {_PACKAGE} from {_CHANNEL}: {error}\nCheck the connection and start again: finished "
            f"packages are kept. Or install {_PACKAGE} yourself and put {_NAME} on PATH."
        ) from error
