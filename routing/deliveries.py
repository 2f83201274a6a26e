"""What a route with `min_acceptance` has delivered to one key: how far ahead of the target it is, and each task."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from routing.acceptance import Observation
from routing.samples import Sample

MAX_SURPLUS = 15.0
"""In accepted answers. A long good run must not pay for a long bad one."""
MAX_DEFICIT = 30.0
"""The most that is made up for after a time below the target."""
NEW_TASK_CREDIT = 24.0
CREDIT_HALF_LIFE = 200
"""A task's first verdicts say little, so the route carries it at first. It pays that back, in halves, over verdicts."""
RECENT_HALF_LIFE = 20
"""In answers: how fast the share that gets a verdict, and each backend's share, follow the traffic."""
MOSTLY = 0.75
COVERAGE_PRIOR_WEIGHT = 3.0
MAX_AWAITED = 100
MAX_TASKS = 1000


@dataclass(slots=True)
class TaskDeliveries:
    surplus: float = 0.0
    """Accepted answers beyond the target's share of those with a verdict."""
    credit: float = NEW_TASK_CREDIT
    sample: Sample = field(default_factory=Sample)
    served: dict[Observation, float] = field(default_factory=dict)
    """Recent answers, by backend and kind."""
    judged: float = 0.0
    """The verdicts that came meanwhile."""
    at: float = 0.0

    def is_fully_judged(self, has_check: bool) -> bool:
        """About every answer gets a verdict. With a check of the user's own, that is presumed until it is not so."""
        weight = COVERAGE_PRIOR_WEIGHT
        return self.judged + weight * has_check >= MOSTLY * (sum(self.served.values()) + weight)


class Deliveries:
    def __init__(self, target: float) -> None:
        self.tasks: dict[str | None, TaskDeliveries] = {}
        self._target = target
        self._surplus = 0.0
        self._awaited: deque[float] = deque(maxlen=MAX_AWAITED)
        """For each answer whose verdict has yet to come, how far below the target it may turn out."""

    def of(self, task: str | None) -> TaskDeliveries:
        return self.tasks.get(task) or TaskDeliveries()

    def margin(self, task: str | None) -> float:
        """The accepted answers that both the route and this task have to spare."""
        own = self.of(task)
        return min(self._surplus, own.surplus + own.credit) - sum(self._awaited)

    def note_sent(self, risk: float) -> None:
        self._awaited.append(risk)

    def note_served(self, observation: Observation, count: float, now: float) -> None:
        own, kept = self._touch(observation.task), 0.5 ** (count / RECENT_HALF_LIFE)
        own.served = {kind: left for kind, answers in own.served.items() if (left := answers * kept) > 0.001}
        own.served[observation] = own.served.get(observation, 0.0) + _faded(count)
        own.judged, own.at = own.judged * kept, now

    def note_verdicts(self, observation: Observation, accepted: float, count: float) -> None:
        own, gain = self._touch(observation.task), accepted - self._target * count
        own.judged = max(own.judged + (_faded(count) if count > 0 else count), 0)
        own.sample.add(accepted, count)
        for _ in range(min(round(count), len(self._awaited))):
            self._awaited.popleft()
        # Where few answers get a verdict, those few may be only a built-in check's rejections.
        if own.is_fully_judged(bool(observation.check_set_id)):
            self.correct(observation.task, gain)
            own.credit *= 0.5 ** (count / CREDIT_HALF_LIFE)

    def correct(self, task: str | None, gain: float) -> None:
        own = self._touch(task)
        own.surplus, self._surplus = _bounded(own.surplus + gain), _bounded(self._surplus + gain)

    def _touch(self, task: str | None) -> TaskDeliveries:
        """Clients name tasks freely, so the one that was idle longest makes room."""
        own = self.tasks.pop(task) if task in self.tasks else TaskDeliveries()
        self.tasks[task] = own
        if len(self.tasks) > MAX_TASKS:
            del self.tasks[next(iter(self.tasks))]
        return own


def _faded(count: float) -> float:
    """What so many in a row weigh at the end of it, so that one entry of the log counts as its parts would."""
    return float((1 - 0.5 ** (count / RECENT_HALF_LIFE)) / (1 - 0.5 ** (1 / RECENT_HALF_LIFE)))


def _bounded(surplus: float) -> float:
    return min(max(surplus, -MAX_DEFICIT), MAX_SURPLUS)
