"""A worker process. It reads pickled calls from its input, and writes what each returns to its output."""

from __future__ import annotations

import pickle
import resource
import signal
import struct
import sys
from contextlib import suppress

LENGTH = struct.Struct("!Q")
"""It comes before each result."""
MAX_MEMORY_BYTES = 2**30
ORPHAN_SECONDS = 30
"""The gateway ends a call long before this, unless the gateway itself was killed."""


def main() -> None:
    for limit, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, MAX_MEMORY_BYTES)):
        with suppress(ValueError, OSError):  # it is lower already, or this system has no such limit
            resource.setrlimit(limit, (most, most))
    while True:
        function, arguments = pickle.load(sys.stdin.buffer)  # raises once the gateway has gone
        signal.alarm(ORPHAN_SECONDS)
        result = pickle.dumps(function(*arguments))
        signal.alarm(0)
        sys.stdout.buffer.write(LENGTH.pack(len(result)) + result)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
