"""Known outcomes put through the router, the records and the observations that serve, with no network between them."""

from __future__ import annotations

import copy
from collections import deque
from random import Random
from statistics import fmean, mode

from benchmarks.routing_data import FEEDBACK, UNJUDGED, Answer, Outcomes, Question, Scenario, Score, Served, laptop
from gateway.config.model import Route
from gateway.ledger.observations import ObservationCounts, observed
from gateway.ledger.record import AttemptRecord, DecisionRecord, Feedback, Judgement, Record, copy_as
from routing.decision import ExclusionReason
from routing.inputs import BackendSnapshot, Profile, RequestFeatures, RetryProgress
from routing.price import Usage
from routing.router import Router
from routing.shape import Shape
from routing.speed import Timing

FEEDBACK_DELAY_REQUESTS = 30
TOKENS_PER_SECOND = 40
SHARE_WINDOW = 50
LEFT_AT_SHARE = 0.2


class Simulation:
    """A cold start with default settings. The router hears of an answer only once it has chosen it."""

    def __init__(
        self, profiles: dict[str, Profile], scenario: Scenario, seed: int, delay: int = FEEDBACK_DELAY_REQUESTS
    ) -> None:
        self.router = Router()
        self._profiles, self._scenario, self._delay = profiles, scenario, delay
        self._route = Route(backends=tuple(profiles), min_acceptance=scenario.min_acceptance)
        if scenario.has_check:
            checks = (*self._route.checks, {"http": "http://127.0.0.1/check"})
            self._route = Route(backends=tuple(profiles), checks=checks, min_acceptance=scenario.min_acceptance)
        self._rng, self._now = Random(seed), 0.0
        self._unjudged: deque[tuple[Record, bool]] = deque()

    def serve(self, question: Question, shape: Shape = "chat", stream: bool = False) -> Served:
        self._now += 1
        tokens = min(answer.prompt_tokens for answer in question.answers.values())
        features = RequestFeatures("auto", shape, tokens, task=question.task, stream=stream)
        record = Record("", self._now, "chat/completions", route="auto", shape=shape, task=question.task, status="ok")
        record.answer_with(self._answer(record, features, question))
        self._learn(observed([record]))
        is_right = question.answers[record.backend].is_right
        if self._scenario.has_feedback:
            self._unjudged.append((record, is_right))
            if len(self._unjudged) > self._delay:
                self._hear(*self._unjudged.popleft())
        return Served([attempt.backend for attempt in record.attempts], record.cost_usd, is_right)

    def teach(self, question: Question) -> None:
        """As `stoker eval` does: every backend answers a labelled example."""
        features = RequestFeatures("auto", "chat", 0, task=question.task)
        for name, answer in question.answers.items():
            record = Record("", self._now, "chat/completions", shape="chat", task=question.task, status="ok")
            record.add(self._attempt(features, name, answer, False))
            record.take_feedback(Feedback(answer.is_right))
            self._learn(observed([record]))

    def _answer(self, record: Record, features: RequestFeatures, question: Question) -> AttemptRecord:
        rejected: dict[str, float] = {}
        while len(rejected) < self._route.max_attempts:
            snapshots = [
                BackendSnapshot(
                    profile=profile,
                    prompt_tokens=question.answers[name].prompt_tokens,
                    exclusion=ExclusionReason("tried", "") if name in rejected else None,
                )
                for name, profile in self._profiles.items()
            ]
            progress = RetryProgress(len(rejected), bool(rejected), bool(rejected))
            decision = self.router.decide(self._route, features, snapshots, self._now, progress, self._rng)
            if not rejected:
                self.router.commit(features, decision)
                record.decision = copy_as(DecisionRecord, decision)
            if not decision.candidates:
                break
            best = decision.candidates[0]
            record.add(attempt := self._attempt(features, best.backend, question.answers[best.backend], bool(rejected)))
            if attempt.outcome == "ok" or features.stream:
                return attempt
            rejected[best.backend] = best.p_accepted
        return max(reversed(record.attempts), key=lambda each: rejected[each.backend])

    def _attempt(self, features: RequestFeatures, name: str, answer: Answer, is_retry: bool) -> AttemptRecord:
        profile, seconds = self._profiles[name], answer.output_tokens / TOKENS_PER_SECOND
        timing = Timing(answer.prompt_tokens, answer.output_tokens, seconds, seconds)
        self.router.estimates.add(profile, features, timing, self._now)
        judgement = Judgement(answer.passes, check_set_id=self._route.check_set.id, is_verdict=self._scenario.has_check)
        attempt = AttemptRecord(name, profile.model, profile.local, 0, "", is_retry, judgement=judgement)
        attempt.outcome = "ok" if answer.passes else "rejected"
        attempt.cost_usd = profile.price.cost_usd(Usage(answer.prompt_tokens, answer.output_tokens), seconds)
        return attempt

    def _hear(self, record: Record, is_right: bool) -> None:
        before = copy.copy(record)
        record.take_feedback(Feedback(is_right))
        self._learn(observed([record], [before]))

    def _learn(self, counts: ObservationCounts) -> None:
        for observation, (good, count) in counts.items():
            self.router.learn(observation, good, count, self._now)


def simulated(outcomes: Outcomes, scenario: Scenario, seed: int) -> Score:
    simulation = Simulation(outcomes.profiles, scenario, seed)
    return Score.of([simulation.serve(question) for question in outcomes.questions])


def verdicts_to_leave(outcomes: Outcomes, seed: int) -> int:
    """After one pass the busiest backend loses half its right answers. Counts feedback until its share is down."""
    simulation, rng = Simulation(outcomes.profiles, FEEDBACK, seed), Random(f"drift {seed}")
    firsts = [simulation.serve(question).tried[0] for question in outcomes.dealt(FEEDBACK, seed).questions]
    busiest, on_it = mode(firsts[-200:]), []
    for task, answers in outcomes.dealt(FEEDBACK, -seed - 1).questions:
        worse = answers[busiest]._replace(is_right=answers[busiest].is_right and rng.random() < 0.5)
        on_it.append(simulation.serve(Question(task, answers | {busiest: worse})).tried == [busiest])
        if len(on_it) >= SHARE_WINDOW and fmean(on_it[-SHARE_WINDOW:]) <= LEFT_AT_SHARE:
            break
    return max(len(on_it) - FEEDBACK_DELAY_REQUESTS, 0)


def cloud_share(clouds: list[Profile], malformed: float, stream: bool, seed: int, count: int = 1000) -> float:
    """Of a batch with no verdicts, beside a local backend of whose answers some fail a built-in check."""
    profiles = {profile.name: profile for profile in (*clouds, laptop())}
    simulation, rng, reached = Simulation(profiles, UNJUDGED, seed), Random(f"malformed {seed}"), 0
    for _ in range(count):
        answer = Answer(True, rng.randint(100, 900), rng.randint(50, 400))
        answers = dict.fromkeys(profiles, answer) | {"laptop": answer._replace(passes=rng.random() >= malformed)}
        reached += simulation.serve(Question(None, answers), "batch", stream).tried != ["laptop"]
    return reached / count
