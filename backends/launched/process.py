"""An engine's process: what it inherits, what it logs, and how it and all its children end."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from backends.engines.environment import inherited_environment, names_a_secret
from backends.threads import in_thread

if TYPE_CHECKING:
    import psutil

TERM_GRACE_SECONDS = 3.0
TAIL_BYTES = 16384
TAIL_LINES = 20
START_LOG_BYTES = 2**21
LINE_CHARACTERS = 300

# The group's leader. Its input is a pipe from Stoker, which the kernel closes however Stoker ends. While it
# lives, the group's id cannot pass to a stranger.
_GUARD = ("/bin/sh", "-c", "trap '' TERM HUP INT; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0")

_OUT_OF_MEMORY = (
    "out of memory",
    "failed to allocate",
    "unable to allocate",
    "OutOfDeviceMemory",
    "Insufficient Memory",
)
_KNOWN_CAUSES = (*_OUT_OF_MEMORY, "CUDA error", "GGML_ASSERT", "DeviceLost", "Watchdog timeout")


def mentions_lack_of_memory(log: str) -> bool:
    log = log.lower()
    return any(sign.lower() in log for sign in _OUT_OF_MEMORY)


class EngineProcess:
    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        writes_prompts: bool = False,
        on_line: Callable[[str], None] = lambda line: None,
    ) -> None:
        """`on_line` hears each line of its output, in another thread."""
        inherited = inherited_environment()
        self._on_line = on_line
        self._secrets = [value for name, value in env.items() if value and names_a_secret(name)]
        self._tail = b""
        self._start_log = bytearray()
        self._is_starting = True
        self.has_seen_prompts = False
        self._guard = subprocess.Popen(
            _GUARD,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": inherited.get("PATH", os.defpath)},
            process_group=0,
        )
        try:
            self._engine = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**inherited, **env},
                process_group=self._guard.pid,
                umask=0o077 if writes_prompts else -1,
            )
        except (OSError, ValueError):
            self._kill_group()
            raise
        self.exited = in_thread(self._engine.wait)
        self._log_ended = in_thread(self._keep_tail)

    async def stop(self) -> None:
        """SIGKILL follows SIGTERM, because SGLang drains with no deadline and children outlive their parent."""
        if self._guard.returncode is not None:  # stopped already, and the group's id may be a stranger's by now
            return
        import psutil

        family = self._family()  # a wrapper script may have given its server a group of its own
        self._signal_group(signal.SIGTERM)
        try:
            await asyncio.wait([self.exited], timeout=TERM_GRACE_SECONDS)
        finally:
            self._kill_group()
            for process in family:
                with suppress(psutil.Error):
                    process.kill()
        await asyncio.wait([self.exited], timeout=TERM_GRACE_SECONDS)
        await asyncio.wait([self._log_ended], timeout=TERM_GRACE_SECONDS)

    def listening_hosts(self, port: int) -> set[str]:
        """The addresses at which it, or a child of it, has this port open."""
        import psutil

        hosts: set[str] = set()
        for process in self._family():
            with suppress(psutil.Error):
                sockets = [each.laddr for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
                hosts |= {address.ip for address in sockets if address and address.port == port}
        return hosts

    def describe_exit(self) -> str:
        code = self.exited.result()
        return f"exited with code {code}" if code >= 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"

    def ran_out_of_memory(self) -> bool:
        return self.exited.done() and mentions_lack_of_memory(self._tail.decode(errors="replace"))

    def take_start_log(self) -> str:
        """What it has logged while loading. From here on, only the end of its log is kept."""
        self._is_starting = False
        log, self._start_log = self._start_log, bytearray()
        return log.decode(errors="replace")

    def describe_log(self) -> str:
        text = self._tail.decode(errors="replace")
        if self.has_seen_prompts:  # any line may quote one, so only words of our own leave here
            causes = [cause for cause in _KNOWN_CAUSES if cause.lower() in text.lower()]
            return f"The end of its log mentions: {', '.join(causes)}." if causes else ""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        # llama.cpp logs the last characters of its key.
        lines = [line[:LINE_CHARACTERS] for line in text.splitlines() if line.strip() and "api_keys:" not in line]
        return "\n".join(["The end of its log:", *lines[-TAIL_LINES:]]) if lines else ""

    def _family(self) -> list[psutil.Process]:
        """The engine and all below it, while it runs."""
        import psutil

        with suppress(psutil.Error):
            if self._engine.returncode is None:
                engine = psutil.Process(self._engine.pid)
                return [engine, *engine.children(recursive=True)]
        return []

    def _keep_tail(self) -> None:
        assert self._engine.stdout
        with self._engine.stdout as output:
            while line := output.readline(TAIL_BYTES):
                self._tail = (self._tail + line)[-TAIL_BYTES:]
                if self._is_starting and len(self._start_log) < START_LOG_BYTES:
                    self._start_log += line
                self._on_line(line.decode(errors="replace").rstrip())

    def _kill_group(self) -> None:
        self._signal_group(signal.SIGKILL)
        self._guard.communicate()

    def _signal_group(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):  # how Linux and macOS say that only zombies are left
            os.killpg(self._guard.pid, number)
