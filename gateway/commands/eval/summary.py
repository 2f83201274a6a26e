"""An evaluation, for a person to read."""

from __future__ import annotations

from collections.abc import Iterator

from gateway.commands.eval.results import AGREEMENT, Evaluation, Figures
from gateway.commands.eval.trials import Cause
from gateway.commands.tables import counted, dollars, percent, print_table
from routing.evaluation import CloseCall

_CAUSES: dict[Cause, str] = {
    "unavailable": "it was down or busy",
    "budget": "the budget was spent",
    "refused": "it may not or cannot serve them",
    "unlabelled": "they have no label",
}


def print_summary(result: Evaluation) -> None:
    task = f", task {result.task}" if result.task else ""
    print(f"Route {result.route}{task}: {counted(result.examples, 'example')}, for {dollars(result.cost_usd)}.\n")
    rows: list[tuple[str, Figures]] = [*result.backends.items()]
    rows += [(AGREEMENT, result.agreement)] if result.agreement else []
    header = ["backend", "right", "accuracy", "90% interval", "cost", "per 1,000", "median time"]
    print_table(header, [_row(name, figures) for name, figures in rows])
    for line in (*_notes(result), *_advice(result)):
        print(line)


def _row(name: str, figures: Figures) -> list[str]:
    return [
        name,
        f"{figures.accepted:,} of {figures.total:,}",
        percent(figures.accuracy),
        " to ".join(map(percent, figures.interval)) if figures.interval else "-",
        dollars(figures.cost_usd),
        dollars(None if figures.answer_usd is None else 1000 * figures.answer_usd),
        "-" if figures.median_seconds is None else f"{figures.median_seconds:.2f} s",
    ]


def _notes(result: Evaluation) -> Iterator[str]:
    for name, figures in result.backends.items():
        for gap in figures.unanswered:
            yield f"Not counted for {name}: {gap.examples:,} of the examples, as {_CAUSES[gap.cause]}."
            yield f"  Line {gap.first_line}: {gap.message}"
    if count := result.labelled_by_reference:
        yield f"For {count:,} without `expected`, the answer of {result.reference} is the label, right or not."
    if count := result.open_ended:
        yield f"For {count:,}, the label is prose or a program, which only the same text matches."
    if agreement := result.agreement:
        yield (
            f"With `{AGREEMENT}`, {', '.join(agreement.voters)} would have settled {agreement.agreed:,}, and left "
            f"{agreement.total - agreement.agreed:,} to {agreement.reference}. Audits would add to its cost."
        )


def _advice(result: Evaluation) -> Iterator[str]:
    if result.basis is None:
        yield "No backend answered, so none is recommended."
        return
    target = percent(result.target)
    near_best = "it is the most accurate, and any that is cheaper is clearly worse"
    if result.recommended != result.best:
        near_best = f"it is the cheapest that is not clearly worse than the best, {result.best}"
    why = {
        "meets_target": f"it is the cheapest that is proven to meet the target of {target}",
        "none_proven": f"it is the safest choice, but none is proven to meet the target of {target}",
        "near_best": near_best,
    }
    yield f"Recommended: {result.recommended}, as {why[result.basis]}."
    if result.agreement and result.agreement.is_recommended:
        yield f"By the same measure, `{AGREEMENT}` would be a better choice than any one backend."
    for call in result.close_calls:
        yield _close_call(call, target)


def _close_call(call: CloseCall, target: str) -> str:
    question = f"is worse than {call.against}" if call.against else f"meets {target}"
    if call.more_labels is None:
        return f"Whether {call.backend} {question} is too close for more labels to settle soon."
    return f"About {counted(call.more_labels, 'more label')} would settle whether {call.backend} {question}."
