"""Running llama.cpp's programs, and the flags that a build knows."""

import re
import subprocess
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from backends.models.errors import ModelError

SERVER = "llama-server"
_TIMEOUT_S = 120  # even --help starts the GPU drivers
_FLAG = r"--?[A-Za-z][\w.-]*"
_FLAGS_OPENING_A_LINE = re.compile(rf"^{_FLAG}(?:,\s*{_FLAG})*", re.MULTILINE)


def output_of(
    program: Path, arguments: Sequence[str], env: Mapping[str, str] | None = None, timeout_s: float = _TIMEOUT_S
) -> subprocess.CompletedProcess[str]:
    """Run a program to its end. Any kind of failure is a `ModelError`."""
    try:
        result = subprocess.run(
            [program, *arguments],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ModelError(f"Cannot run {program}: {error}") from error
    if result.returncode != 0:
        raise ModelError(f"{program} ended with status {result.returncode}: {result.stderr.strip()[-500:]}")
    return result


def tool_beside(server: Path, name: str) -> Path | None:
    """Another program of the same build, if the build has it."""
    program = server.resolve().with_name(name)
    return program if program.is_file() else None


def supported_flags(binary: Path) -> frozenset[str]:
    """Every spelling of every flag in the binary's `--help`. Builds differ, and an unknown flag is fatal."""
    spellings = " ".join(_FLAGS_OPENING_A_LINE.findall(output_of(binary, ["--help"]).stdout))
    return frozenset(re.findall(_FLAG, spellings))


def spelled_for(flags: Collection[str], arguments: Sequence[str]) -> list[str]:
    """A plan's arguments, in the form that a build with these flags takes."""
    words = [word for word in arguments if word != "--no-repack" or word in flags]
    if "--fit" in words and "--fit" not in flags:
        del words[words.index("--fit") : words.index("--fit") + 2]
    if "--no-mmap" in words and "--load-mode" in flags:
        words[words.index("--no-mmap") : words.index("--no-mmap") + 1] = ["--load-mode", "none"]
    return words
