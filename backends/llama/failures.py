"""Why a better build could not be had. Each start tries again, but a failure is told only the first time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from backends.models.errors import ModelError
from backends.models.store import announce, engines_folder

Step = Literal["release", "source"]
_WHAT_FAILED: dict[Step, str] = {
    "release": "llama.cpp's own release could not be installed.",
    "source": "llama.cpp could not be compiled. `stoker engine install` tries again.",
}


@contextmanager
def noting_failure(step: Step) -> Iterator[None]:
    """A failure ends the block, and the code after it goes on."""
    note = _note(step)
    try:
        yield
    except (ModelError, OSError) as error:
        reason = f"{_WHAT_FAILED[step]} {error}"
        if not note.exists():
            announce(reason)
        with suppress(OSError):  # a full disk may be the very cause
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(reason)
    else:
        note.unlink(missing_ok=True)


def latest_failures() -> dict[Step, str]:
    return {step: _note(step).read_text() for step in _WHAT_FAILED if _note(step).exists()}


def forget_failures() -> None:
    for step in _WHAT_FAILED:
        _note(step).unlink(missing_ok=True)


def _note(step: Step) -> Path:
    return engines_folder() / f"{step}.failed"
