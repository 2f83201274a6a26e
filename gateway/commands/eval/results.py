"""What the trials add up to. This is the JSON of `stoker eval --json`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median

from msgspec import Struct
from msgspec.structs import asdict

from gateway.commands.eval.agreement import poll
from gateway.commands.eval.examples import Example
from gateway.commands.eval.trials import Answered, Cause, Trial, Unanswered
from gateway.policy import Destination
from routing.agreement_voters import reference_of
from routing.evaluation import Basis, CloseCall, Score, recommend
from routing.proof import interval
from routing.votes import is_comparable

AGREEMENT = "strategy: agree"


class Marked(Struct, frozen=True):
    """One backend's trials, and which of its answers were right. Both are by line number."""

    trials: dict[int, Trial]
    is_right: dict[int, bool]

    @property
    def answers(self) -> dict[int, Answered]:
        return {line: trial for line, trial in self.trials.items() if isinstance(trial, Answered)}


class Figures(Struct):
    accepted: int
    total: int
    """The examples that it answered."""
    cost_usd: float
    accuracy: float | None
    interval: tuple[float, float] | None
    """At 90% or more: the one that `min_acceptance` goes by."""
    answer_usd: float | None
    median_seconds: float | None


class Gap(Struct):
    """Examples that are neither right nor wrong."""

    cause: Cause
    examples: int
    first_line: int
    message: str


class BackendFigures(Figures):
    unanswered: list[Gap]


class AgreementFigures(Figures):
    """Its cost is what it would have been, without audits. Nothing more was spent."""

    reference: str
    voters: list[str]
    agreed: int
    is_recommended: bool


class Evaluation(Struct):
    route: str
    task: str | None
    examples: int
    reference: str
    labelled_by_reference: int
    open_ended: int
    """Labels that are prose or a program, which only the same text matches."""
    target: float | None
    backends: dict[str, BackendFigures]
    agreement: AgreementFigures | None
    recommended: str | None
    """Always a backend. Null if none answered."""
    basis: Basis | None
    best: str | None
    close_calls: list[CloseCall]
    cost_usd: float


def evaluation(
    route: Destination, task: str | None, examples: Sequence[Example], marked: Mapping[str, Marked]
) -> Evaluation:
    names, target = route.route.backends, route.route.min_acceptance
    reference, scores = reference_of(route.route, route.profiles).name, [_score(name, marked[name]) for name in names]
    backends = {
        score.name: BackendFigures(**asdict(_figures(score, len(names))), unanswered=_gaps(marked[score.name]))
        for score in scores
    }
    for name, figures in backends.items():
        figures.cost_usd = sum(trial.cost_usd for trial in marked[name].trials.values())  # failures may be billed
    # A route pays for a confirmer only where that saves money.
    ways = filter(None, (_agreement(route, examples, marked, scores, may_confirm) for may_confirm in (False, True)))
    references = marked[reference].answers
    labels = [each.expected for each in examples if each.expected is not None]
    borrowed = [references[each.line].vote for each in examples if each.expected is None and each.line in references]
    choice = recommend(scores, target, len(names))
    return Evaluation(
        route=route.name,
        task=task,
        examples=len(examples),
        reference=reference,
        labelled_by_reference=len(borrowed),
        open_ended=sum(not is_comparable(label) for label in (*labels, *borrowed)),
        target=target,
        backends=backends,
        agreement=min(ways, key=lambda way: way.cost_usd, default=None),
        recommended=choice.name if choice else None,
        basis=choice.basis if choice else None,
        best=choice.best if choice else None,
        close_calls=choice.close_calls if choice else [],
        cost_usd=sum(figures.cost_usd for figures in backends.values()),
    )


def _score(name: str, marked: Marked) -> Score:
    answers = marked.answers.values()
    seconds = median([each.seconds for each in answers] or [0.0])
    return Score(name, marked.is_right, sum(each.cost_usd for each in answers), seconds)


def _figures(score: Score, backends: int) -> Figures:
    if not score.total:
        return Figures(0, 0, 0.0, None, None, None, None)
    bounds = interval(score.accepted, score.total, backends)
    return Figures(score.accepted, score.total, score.cost_usd, score.accuracy, bounds, score.answer_usd, score.seconds)


def _gaps(marked: Marked) -> list[Gap]:
    gaps: dict[Cause, Gap] = {}
    for line, trial in sorted(marked.trials.items()):
        if isinstance(trial, Unanswered):
            gaps.setdefault(trial.cause, Gap(trial.cause, 0, line, trial.message)).examples += 1
    return list(gaps.values())


def _agreement(
    route: Destination,
    examples: Sequence[Example],
    marked: Mapping[str, Marked],
    scores: Sequence[Score],
    may_confirm: bool,
) -> AgreementFigures | None:
    """None if the route has no two backends that would vote."""
    answers, polls = {name: each.answers for name, each in marked.items()}, {}
    for example in examples:
        given = {name: each[example.line] for name, each in answers.items() if example.line in each}
        if polled := poll(route, given, bool(example.form["tools"]), may_confirm):
            polls[example.line] = polled
    if not (voters := Counter(name for each in polls.values() for name in each.voters)):
        return None
    is_right = {line: marked[each.backend].is_right[line] for line, each in polls.items()}
    cost_usd, seconds = sum(each.cost_usd for each in polls.values()), median(each.seconds for each in polls.values())
    score = Score(AGREEMENT, is_right, cost_usd, seconds)
    choice = recommend([*scores, score], route.route.min_acceptance, len(scores))
    return AgreementFigures(
        **asdict(_figures(score, len(scores))),
        reference=reference_of(route.route, route.profiles).name,
        voters=list(voters),
        agreed=sum(each.has_agreed for each in polls.values()),
        is_recommended=choice is not None and choice.name == AGREEMENT,
    )
