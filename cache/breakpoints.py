"""Where to ask a provider to cache. A write costs more than plain input, so it is made only on evidence of reuse."""

from __future__ import annotations

from cache.history import Sighting


def will_go_on(sighting: Sighting) -> bool:
    """Whether a later request is likely to begin with the whole of this one."""
    relative, prompt = sighting.relative, sighting.turn.prompt
    if harm := sighting.harmful_difference:
        is_unstable = harm.change == "volatile_text" or (relative is not None and relative.departed_at is not None)
        if is_unstable:
            return False
    if sighting.continues:
        return True
    if not prompt.has_tools:
        return bool(sighting.session) and prompt.is_conversation
    # An agent. Its first turn is known for one by a conversation key, or by others that opened alike and went on.
    has_precedent = relative is not None and sighting.shared >= prompt.preamble and relative.prompt.is_conversation
    return bool(sighting.session) or has_precedent or prompt.segments[-1].role == "tool"


def worth_marking(sighting: Sighting, held: int) -> set[int]:
    """Prefixes, as counts of segments. `held` is the longest that the provider has already."""
    prompt = sighting.turn.prompt
    marks = {held}  # a mark of its own keeps it in reach, however much has been added since
    if will_go_on(sighting):
        # The preamble's own entry serves other conversations, and survives an edit to this one.
        marks |= {len(prompt.segments), prompt.preamble}
    else:
        marks.add(sighting.shared)
    return marks - {0}
