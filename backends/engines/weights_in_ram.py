"""The sizing of an engine that Stoker cannot place, and of which it knows only the weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from backends.engines.engine import Footprint
from backends.interface import MemoryUse, Tier
from backends.placement.host_memory import host_memory
from backends.sharing.pools import RAM, Amounts


@dataclass(frozen=True, slots=True)
class WeightsInRam:
    weight_bytes: int

    def survey(self) -> Amounts:
        return {RAM: host_memory()[0]}

    def fit(self, room: Amounts, step_down: int) -> Footprint:
        return Footprint({RAM: self.weight_bytes}, MemoryUse({"ram": self.weight_bytes}), self.weight_bytes)

    def allocated(self, start_log: str) -> Mapping[Tier, int]:
        return {}
