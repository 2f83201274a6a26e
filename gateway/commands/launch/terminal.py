"""Running a client in the foreground, with the terminal to itself."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import sys
import termios
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gateway.commands.launch.client import Environment
from gateway.errors import UserError

STDIN, STDOUT, STDERR = 0, 1, 2
_TYPED_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
_SIGNALS = (*_TYPED_SIGNALS, signal.SIGTERM, signal.SIGHUP)


async def run_in_foreground(command: Sequence[str], environment: Environment, log: Path) -> int:
    """Its exit code, as a shell gives it. Meanwhile, all that this process writes goes to `log`."""
    loop, has_terminal = asyncio.get_running_loop(), any(map(os.isatty, (STDIN, STDOUT, STDERR)))
    with ExitStack() as stack:
        stack.enter_context(_restoring_terminal())
        stdout, stderr = (stack.enter_context(_diverted(each, log)) for each in (STDOUT, STDERR))

        def pass_on(number: signal.Signals) -> None:
            # A terminal sends what is typed to the client as well, for which Ctrl-C may only end a turn.
            if not (has_terminal and number in _TYPED_SIGNALS):
                client.send_signal(number)

        for number in _SIGNALS:  # they stay: one Ctrl-C too many must not cost the ledger its last records
            loop.add_signal_handler(number, pass_on, number)
        client = _start(command, environment, stdout, stderr)  # without a wait, so no handler runs before it exists
        status = await asyncio.to_thread(client.wait)
    return status if status >= 0 else 128 - status


def _start(command: Sequence[str], environment: Environment, stdout: int, stderr: int) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, env=environment, stdout=stdout, stderr=stderr)
    except OSError as error:
        raise UserError(f"Cannot run {command[0]}: {error.strerror}. Install it again.") from None


@contextmanager
def _diverted(descriptor: int, log: Path) -> Iterator[int]:
    """Gives a descriptor for where this one led before."""

    def lead_to(target: int) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        os.dup2(target, descriptor)

    original = os.dup(descriptor)
    with log.open("ab") as file:
        lead_to(file.fileno())
    try:
        yield original
    finally:
        lead_to(original)
        os.close(original)


@contextmanager
def _restoring_terminal() -> Iterator[None]:
    """A client that is killed leaves it in raw mode."""
    modes = termios.tcgetattr(STDIN) if os.isatty(STDIN) else None
    try:
        yield
    finally:
        with suppress(termios.error):  # it has hung up
            if modes and modes != termios.tcgetattr(STDIN):
                termios.tcsetattr(STDIN, termios.TCSANOW, modes)
