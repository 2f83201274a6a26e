"""Between a live request and the pure router: ranks the backends as they stand, and plans an attempt on the best."""

from __future__ import annotations

import time
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from backends.fleet import Fleet
from backends.interface import Backend, Capabilities
from cache.prediction import CachePrediction
from gateway.dialects.workarounds import Lessons
from gateway.failures import Workaround
from gateway.pipeline.request import RequestContext
from gateway.pipeline.retry import RetryState
from gateway.pipeline.snapshots import Snapshots
from routing.agreement_kinds import kind_of
from routing.agreement_poll import Plan
from routing.decision import Candidate, Decision
from routing.inputs import BackendSnapshot, Profile
from routing.router import Router


class Ranking(Struct, frozen=True):
    decision: Decision
    snapshots: list[BackendSnapshot]
    predictions: dict[str, CachePrediction]


class AttemptPlan(Struct, frozen=True):
    """Everything that is settled about an attempt before it is made."""

    request: RequestContext
    ranking: Ranking
    backend: Backend
    capabilities: Capabilities
    replica: int
    profile: Profile
    candidate: Candidate
    prediction: CachePrediction
    reason: str
    workarounds: frozenset[Workaround]
    exact_room_tokens: int | None
    """For the answer, if the backend has told it."""
    follows_rejection: bool
    counted_tokens: int | None = None
    """Of the prompt, if the provider has been asked. Zero if it did not tell."""


class Ranker:
    def __init__(self, router: Router, fleet: Fleet, snapshots: Snapshots) -> None:
        self._router = router
        self._fleet = fleet
        self._snapshots = snapshots
        self._rng = Random()
        self._lessons = Lessons()

    def rank(self, request: RequestContext, retry: RetryState | None = None, *, explore: bool = False) -> Ranking:
        """Changes nothing. Without `explore`, nothing is left to chance."""
        retry, snapshots, predictions = retry or RetryState(request), [], {}
        for profile in request.destination.profiles:
            snapshot, predictions[profile.name] = self._snapshots.take(profile, request, retry)
            if request.features.images and "note_images" in self._workarounds(request, profile, retry):
                snapshot = replace(snapshot, images=False)
            snapshots.append(snapshot)
        route, rng = request.destination.route, self._rng if explore else None
        decision = self._router.decide(route, request.features, snapshots, time.time(), retry.progress, rng)
        return Ranking(decision, snapshots, predictions)

    def commit(self, request: RequestContext, ranking: Ranking) -> None:
        """A client's request is acting on its first ranking."""
        self._router.commit(request.features, ranking.decision)

    def plan(self, request: RequestContext, ranking: Ranking, retry: RetryState) -> AttemptPlan:
        """An attempt on the first candidate. Raises the client's refusal if none is left."""
        decision = ranking.decision
        if not decision.candidates or retry.progress.attempts >= request.destination.route.max_attempts:
            raise retry.refusal(request.destination.name, decision, ranking.snapshots)
        candidate = decision.candidates[0]
        if retry.searcher:
            candidate = next((each for each in decision.candidates if each.backend == retry.searcher), candidate)
        name = candidate.backend
        backend, profile = self._fleet.backends[name], request.policy.profiles[name]
        capabilities, prediction = backend.capabilities, ranking.predictions[name]
        workarounds = self._workarounds(request, profile, retry)
        if request.features.images and capabilities.images is False:
            workarounds |= {"note_images"}
        self._snapshots.note_placement(name, prediction.cache_id.replica)
        return AttemptPlan(
            request=request,
            ranking=ranking,
            backend=backend,
            capabilities=capabilities,
            replica=prediction.cache_id.replica,
            profile=profile,
            candidate=candidate,
            prediction=prediction,
            reason="it searched for tools" if name == retry.searcher else _reason(decision, retry),
            workarounds=workarounds,
            exact_room_tokens=retry.exact_room_tokens.get(name),
            follows_rejection=retry.progress.was_rejected,
            counted_tokens=retry.counted_tokens.get(name),
        )

    def plan_vote(self, request: RequestContext, ranking: Ranking, *, explore: bool = False) -> Plan:
        """For a route with `strategy: agree`. Changes nothing. Without `explore`, nothing is left to chance."""
        route, kind = request.destination.route, kind_of(request.parsed.prompt, request.parsed.constrains_form)
        rng = self._rng if explore else None
        return self._router.agreement.plan(route, request.features, kind, ranking.snapshots, ranking.decision, rng)

    def commit_vote(self, request: RequestContext, plan: Plan) -> None:
        self._router.agreement.commit(request.features, plan)

    def note_answered(self, plan: AttemptPlan, retry: RetryState) -> None:
        """What it took to get an answer is likely to be needed again."""
        profile, features = plan.profile, plan.request.features
        if tried := retry.workarounds.get(profile.name):
            helpful = [each for each in tried if (profile.name, each) not in retry.tried_in_vain]
            self._lessons.note(profile.identity, features.key, features.effort, helpful)

    def _workarounds(self, request: RequestContext, profile: Profile, retry: RetryState) -> frozenset[Workaround]:
        known = self._lessons.recall(profile.identity, request.features.key, request.features.effort)
        if known and not request.features.images_are_past:  # a question about a picture is always worth a try
            known -= {"note_images"}
        return known.union(retry.workarounds.get(profile.name, ()))


def _reason(decision: Decision, retry: RetryState) -> str:
    if retry.last_outcome:
        return f"{retry.last_outcome}, and {decision.reason}"
    if decision.candidates[0].local:
        return decision.reason
    told = decision.excluded[:5]  # a long route would swell every record
    return decision.reason + "".join(f"; not {each.backend}: {each.reason}" for each in told)
