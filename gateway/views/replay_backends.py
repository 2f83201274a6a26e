"""How the backends would have stood for each recorded request: what they had cached, and what was left to spend."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import cast

from backends.cloud.price_table import listing
from gateway.ledger.periods import Budget
from gateway.ledger.record import CapabilitiesRecord, Record
from gateway.ledger.totals import DAY_SECONDS
from gateway.policy import Policy
from routing.inputs import BackendSnapshot, Profile, RequestFeatures, Service

_BudgetPeriod = tuple[Budget, int]
"""A budget, and the first day of one of its periods."""


class ReplayedBackends:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._budgets = {key.name: policy.budgets_for(key) for key in policy.config.keys}
        self._spent_usd: defaultdict[_BudgetPeriod, float] = defaultdict(float)
        self._last_backends: dict[str | None, str] = {}
        """By conversation."""
        self._used: set[str] = set()
        # These are the same for many records.
        self._capabilities = cache(self._find_capabilities)
        self._periods = cache(self._find_periods)

    def snapshots(
        self, record: Record, features: RequestFeatures, profiles: Sequence[Profile]
    ) -> list[BackendSnapshot]:
        tokens = record.usage.prompt_tokens or features.prompt_tokens
        reused = min(record.usage.cached_tokens or round(tokens * features.reused_share), tokens)
        last_backend, periods = self._last_backends.get(record.conversation), self._periods_of(record)
        left_usd = min(period[0].usd - self._spent_usd[period] for period in periods) if periods else None
        snapshots = []
        for profile in profiles:
            name = profile.name
            rules, able = self._policy.cache_rules[name], self._capabilities(name, record.capabilities.get(name))
            warm = reused if reused >= rules.minimum_tokens else 0
            cached = warm if last_backend == name or (last_backend is None and name in self._used) else 0
            snapshot = BackendSnapshot(
                profile=profile,
                prompt_tokens=tokens,
                serves=cast("Service | None", able.serves),
                context=able.context,
                tools=able.tools,
                images=able.images,
                budget_left_usd=left_usd,
                cached_tokens=cached,
                write_tokens=tokens - cached if warm and rules.charges_writes else 0,
                warm_tokens=warm,
            )
            snapshots.append(snapshot)
        return snapshots

    def note_answer(self, record: Record, backend: str) -> None:
        self._last_backends[record.conversation] = backend
        self._used.add(backend)

    def spend(self, record: Record, profile: Profile, usd: float) -> None:
        for period in self._periods_of(record) if profile.is_billed else ():
            self._spent_usd[period] += usd

    def _periods_of(self, record: Record) -> list[_BudgetPeriod]:
        return self._periods(record.key or "", int(record.at // DAY_SECONDS))

    def _find_periods(self, key: str, day: int) -> list[_BudgetPeriod]:
        return [(budget, budget.first_day(day)) for budget in self._budgets.get(key, self._policy.budgets_for(None))]

    def _find_capabilities(self, name: str, seen: CapabilitiesRecord | None) -> CapabilitiesRecord:
        """What the config or the price table states, and else what the same model was seen to do at the time."""
        config, model = self._policy.config.backends[name], self._policy.profiles[name].model
        listed = listing(model) if config.is_cloud else None
        if seen is None or seen.model != model:
            seen = CapabilitiesRecord(model, None, None, None, None)
        return CapabilitiesRecord(
            model,
            config.serves or (listed.serves if listed else None) or seen.serves,
            config.context or (listed.context if listed else None) or seen.context,
            seen.tools if config.tools is None else config.tools,
            seen.images if config.images is None else config.images,
        )
