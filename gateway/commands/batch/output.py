"""The output file, which is also all that a run needs in order to resume. Results are appended as they come."""

from __future__ import annotations

import codecs
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from gateway.commands.batch.inputs import CustomId, Entry
from gateway.commands.batch.lock import LockFile
from gateway.commands.batch.results import OPENING, Error, Notes, Result
from gateway.errors import UserError

_RESULT = msgspec.json.Decoder(Result)


class Stored(NamedTuple):
    offset: int
    size: int
    is_answered: bool
    notes: Notes
    error: Error | None


class Output:
    """Making one reads what is there. If that is not this input's, it raises `UserError` and changes nothing."""

    def __init__(self, path: Path, entries: Mapping[CustomId, Entry], lock: LockFile) -> None:
        self.path, self._entries, self._lock = path, entries, lock
        self.stored: dict[CustomId, Stored] = {}
        """The result that counts for each line: its answer, or else its latest failure."""
        self.write_error: str | None = None
        self.kept = self.lost = 0
        """Answers that the file could not take: those in the lock file, and those that did not fit there either."""
        self._lines = 0
        try:
            self._file = path.open("a+b", buffering=0)
            self._read()
            for line in lock.kept_lines():
                result = _RESULT.decode(line)
                if self._is_for_input(result) and not self.has_answer(result.custom_id):
                    self._append(result, line)
            self.sync()
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from None
        lock.clear()

    @property
    def is_complete(self) -> bool:
        return all(map(self.has_answer, self._entries))

    def has_answer(self, custom_id: CustomId) -> bool:
        return custom_id in self.stored and self.stored[custom_id].is_answered

    def add(self, result: Result) -> None:
        line = result.encode()
        try:
            self._append(result, line)
        except OSError as error:
            self.write_error = error.strerror
            if result.is_answered:
                is_kept = self._lock.keep(line)
                self.kept, self.lost = self.kept + is_kept, self.lost + (not is_kept)

    def result(self, custom_id: CustomId) -> Result:
        return _RESULT.decode(self._line(self.stored[custom_id]))

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def tidy(self) -> None:
        """Leave one whole line for each result, in the input's order. Nothing can be added after this."""
        ordered = [self.stored[custom_id] for custom_id in self._entries if custom_id in self.stored]
        if len(ordered) == self._lines and [each.offset for each in ordered] == sorted(each.offset for each in ordered):
            self.sync()
            return
        try:
            replace_file(self.path, map(self._line, ordered))
        except UserError:
            if len(ordered) < self._lines:  # their order alone is no reason to fail
                raise

    def close(self) -> None:
        self._file.close()

    def _line(self, stored: Stored) -> bytes:
        return os.pread(self._file.fileno(), stored.size, stored.offset) + b"\n"

    def _append(self, result: Result, line: bytes) -> None:
        """All of it, or none."""
        end = self._file.seek(0, os.SEEK_END)
        unwritten = line if not end or os.pread(self._file.fileno(), 1, end - 1) == b"\n" else b"\n" + line
        offset = end + len(unwritten) - len(line)
        try:
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError:
            self._file.truncate(end)
            raise
        self._lines += 1
        self._note(result, offset, len(line) - 1)

    def _note(self, result: Result, offset: int, size: int) -> None:
        if result.custom_id in self._entries and not self.has_answer(result.custom_id):
            self.stored[result.custom_id] = Stored(offset, size, result.is_answered, result.stoker, result.error)

    def _read(self) -> None:
        end, has_own, has_strays = 0, False, False
        with self.path.open("rb") as file:
            for number, whole in enumerate(file, 1):
                end += len(whole)
                self._lines += 1
                line = whole.removeprefix(codecs.BOM_UTF8)
                if not line.strip(b"\0 \r\n"):  # a power cut can leave zeros
                    continue
                try:
                    result = _RESULT.decode(line)
                except (msgspec.DecodeError, UnicodeError):
                    if _is_torn(line, follows_a_result=has_own):
                        continue
                    raise self._foreign(f"its line {number} is not a batch's result") from None
                is_own = self._is_for_input(result)
                if result.is_answered and not is_own:
                    raise self._foreign(f"its line {number} answers a different request, {result.custom_id!r}")
                # A line that failed may since have been mended or removed.
                has_own, has_strays = has_own or result.custom_id in self._entries, has_strays or not is_own
                self._note(result, end - len(line), len(line.rstrip()))
        if has_strays and not has_own:
            raise self._foreign("none of its lines is for this input")

    def _is_for_input(self, result: Result) -> bool:
        entry = self._entries.get(result.custom_id)
        return entry is not None and result.stoker.digest in (None, entry.digest)

    def _foreign(self, why: str) -> UserError:
        return UserError(f"{self.path} does not belong to this input: {why}. It is untouched. Give another --out.")


def _is_torn(line: bytes, follows_a_result: bool) -> bool:
    with suppress(msgspec.DecodeError, UnicodeError):
        msgspec.json.decode(line, type=msgspec.Raw)
        return False
    opening = b"{" if follows_a_result else OPENING
    return line.startswith(opening) or opening.startswith(line.rstrip(b"\0\r\n"))


def replace_file(path: Path, lines: Iterable[bytes]) -> int:
    """The number of lines. An interruption leaves the old file or the new one."""
    real = path.resolve()
    draft = real.with_name(f".{real.name}.draft")
    try:
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            if real.exists():
                shutil.copymode(real, draft)
            count = sum(1 for line in lines if file.write(line))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(real)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Run the same command again to finish.") from None
    finally:
        draft.unlink(missing_ok=True)
    return count
