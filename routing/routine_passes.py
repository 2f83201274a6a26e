"""Nearly every answer passes the built-in checks. After a long run of passes, the router learns of them in batches."""

from __future__ import annotations

from cache.recent import Recent
from routing.acceptance import Observation
from routing.evidence import MAX_RATES

LONG_RUN = 400
"""By then a few more passes hardly move a rate."""
BATCH = 16


class RoutinePasses:
    def __init__(self) -> None:
        self._runs: Recent[Observation, int] = Recent(MAX_RATES)

    def due(self, observation: Observation, good: float, count: float) -> list[tuple[float, float]]:
        """The good outcomes and all outcomes to learn of now, in order. Anything but a pass ends a run."""
        if observation.about != "passing" or observation.check_set_id:
            return [(good, count)]
        run = self._runs.get(observation) or 0
        held = max(run - LONG_RUN, 0) % BATCH
        if not good == count == 1:
            self._runs.put(observation, 0)
            return [(held, held), (good, count)] if held else [(good, count)]
        self._runs.put(observation, run + 1)
        return [(held + 1, held + 1)] if run < LONG_RUN or held + 1 == BATCH else []
