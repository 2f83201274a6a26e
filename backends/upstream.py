"""The far side of a backend: a cloud API, engines attached by URL, or an engine that Stoker launches."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable

from backends.cloud.provider import Cloud
from backends.config import BackendConfig
from backends.interface import Capabilities, MemoryUse, Outgoing, Response, State
from backends.relay import Relay
from backends.sharing.policy import Obstacle

log = logging.getLogger(__name__)
_NO_OBSTACLE = Obstacle()


class Upstream(ABC):
    """The defaults describe an upstream that is always there."""

    def __init__(self, name: str, config: BackendConfig) -> None:
        self.name = name
        self.config = config
        self.learned = Capabilities()
        """What the upstream says of itself. Replaced whole whenever it changes."""
        self.state: State = "ready"
        self.loads = 0
        self.restarts = 0
        self.last_error: str | None = None
        self._notes_logged: set[str] = set()

    @abstractmethod
    def accepts(self, config: BackendConfig) -> bool:
        """Whether it can take on this edit, rather than make way for a new upstream."""

    def reconfigure(self, config: BackendConfig) -> None:
        self.config = config

    @abstractmethod
    async def post(self, request: Outgoing, *, on_close: Callable[[], None]) -> Response:
        """Send a request, between `hold` and `release`. `on_close` is called exactly once, whatever happens."""

    async def start(self) -> None:
        """Learn what can be learned quickly."""
        return

    async def hold(self) -> None:
        """Wait until it can take a request, and keep it so until `release`."""
        return

    def must_restart_for(self, request: Outgoing) -> bool:
        """Between `hold` and `release`. If so, the restart has been ordered, and the next `hold` waits for it."""
        return False

    def release(self) -> None:
        return

    def retire(self) -> None:
        """It has left the config: finish what is under way, then let go of everything."""
        return

    async def close(self) -> None:
        return

    async def context_in_force(self, replica: int) -> int | None:
        return None

    def load_seconds(self, now: float) -> float:
        return 0.0

    def obstacle(self) -> Obstacle:
        return _NO_OBSTACLE

    def memory_use(self) -> MemoryUse | None:
        return None

    def unavailable_seconds(self, replica: int, now: float) -> float:
        return 0.0

    def epoch(self, replica: int) -> int:
        return 0

    def kept_prefixes(self) -> Callable[[int], bool] | None:
        return None

    def _learn(self, capabilities: Capabilities) -> None:
        self.learned = capabilities
        for note in capabilities.notes:
            if note not in self._notes_logged:
                self._notes_logged.add(note)
                log.warning("%s: %s", self.name, note)


class CloudUpstream(Upstream):
    def __init__(self, name: str, config: BackendConfig, relay: Relay) -> None:
        super().__init__(name, config)
        self._cloud = Cloud(config, relay)
        self.learned = self._cloud.capabilities

    def accepts(self, config: BackendConfig) -> bool:
        return config == self.config

    async def start(self) -> None:
        await self._cloud.warm()
        self._learn(self._cloud.capabilities)

    async def post(self, request: Outgoing, *, on_close: Callable[[], None]) -> Response:
        return await self._cloud.post(request, on_close=on_close)
