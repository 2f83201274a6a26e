"""What a record's votes can tell a replay. Answers are not stored, so a vote cannot be held again."""

from __future__ import annotations

from collections.abc import Sequence

from gateway.ledger.record import Record
from routing.agreement_voters import panel_of
from routing.config import RouteConfig
from routing.inputs import Profile


def vote_stands(record: Record, route: RouteConfig, reference: Profile, able: Sequence[Profile]) -> bool:
    """Whether the route would have asked the same models, under the same reference."""
    agreement = record.agreement
    if agreement is None or agreement.reference != reference.name:
        return False
    identities = {profile.identity for profile in able}
    if any((made.backend, made.model) not in identities for made in record.attempts):
        return False
    panel = panel_of(route, reference, able, bool(record.features and record.features.tools))
    voters = [vote for vote in agreement.votes if vote.role == "voter"]
    seated = {each.name for each in panel.seated([vote.backend for vote in voters if vote.abstained == "failed"])}
    answered = {vote.backend for vote in voters if vote.abstained != "failed"}
    # Where they disagreed, a further voter might have settled it.
    return answered == seated if agreement.outcome == "disagreed" else answered <= seated


def gave_the_served_answer(record: Record, backend: str) -> bool | None:
    """None if its vote, or that of the answer which was served, is not known."""
    choices = {vote.backend: vote.choice for vote in record.agreement.votes} if record.agreement else {}
    own, served = choices.get(backend), choices.get(record.backend or "")
    return None if own is None or served is None else own == served
