"""Standard output and error, written by threads: a reader that is slow, stuck or gone never holds up a request."""

from __future__ import annotations

import logging
import os
import select
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

log = logging.getLogger(__name__)

MAX_WAITING_LINES = 20_000
PAUSE_SECONDS = 0.05
"""After a write, so that a busy server's lines go out many at a time."""
CLOSING_SECONDS = 2.0
_OUTPUT, _ERROR = 1, 2


class LineWriter:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()
        self._dropped = 0
        self._is_closed = False
        self._has_lines = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log-writer", daemon=True)
        self._thread.start()

    def write(self, line: bytes) -> None:
        """Without its line break."""
        if len(self._lines) >= MAX_WAITING_LINES:
            self._dropped += 1
            return
        self._lines.append(line)
        if not self._has_lines.is_set():
            self._has_lines.set()

    def close(self) -> None:
        self._is_closed = True
        self._has_lines.set()
        self._thread.join(CLOSING_SECONDS)

    def _run(self) -> None:
        while self._lines or not self._is_closed:
            self._has_lines.wait(PAUSE_SECONDS if self._is_closed else None)
            self._has_lines.clear()
            with suppress(OSError):  # the reader has gone or the disk is full, and there is nowhere to say so
                self._write_all(b"".join([self._lines.popleft() + b"\n" for _ in range(len(self._lines))]))
            if dropped := self._dropped:
                self._dropped -= dropped
                log.warning("%d lines of the log were dropped, as nothing was reading them.", dropped)
            if not self._is_closed:
                time.sleep(PAUSE_SECONDS)

    def _write_all(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:  # another process has made the pipe non-blocking
                select.select([], [self._descriptor], [])


class LineHandler(logging.Handler):
    def __init__(self, lines: LineWriter) -> None:
        super().__init__()
        self._lines = lines

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.write(self.format(record).encode(errors="backslashreplace"))


@contextmanager
def standard_streams() -> Iterator[tuple[LineWriter, LineWriter]]:
    """Output and error. Where they are one file they have one writer, so that no line is cut by another."""
    # A stream that was closed at the start must not have its number given to a socket.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= _ERROR:
        os.set_inheritable(spare, True)
    os.close(spare)
    with ExitStack() as stack:
        errors = stack.enter_context(closing(LineWriter(_ERROR)))
        is_one_file = os.path.sameopenfile(_OUTPUT, _ERROR)
        yield errors if is_one_file else stack.enter_context(closing(LineWriter(_OUTPUT))), errors
