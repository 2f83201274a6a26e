"""Where to ask a provider to cache. A write costs more than plain input, so it is made only on evidence of reuse."""

from __future__ import annotations

from cache.history import PrefixMatch


def will_go_on(match: PrefixMatch) -> bool:
    """Whether a later request is likely to begin with the whole of this one."""
    earlier_turn, prompt = match.earlier_turn, match.turn.prompt
    if harm := match.harmful_difference:
        is_unstable = harm.change == "volatile_text" or (
            earlier_turn is not None and earlier_turn.departed_at is not None
        )
        if is_unstable:
            return False
    if match.continues:
        return True
    if not prompt.has_tools:
        return bool(match.session) and prompt.is_conversation
    # An agent. Its first turn is known for one by a conversation key, or by others that opened alike and went on.
    has_precedent = earlier_turn is not None and match.shared >= prompt.preamble and earlier_turn.prompt.is_conversation
    return bool(match.session) or has_precedent or prompt.segments[-1].role == "tool"


def worth_marking(match: PrefixMatch, held: int) -> set[int]:
    """Prefixes, as counts of segments. `held` is the longest that the provider has already."""
    prompt = match.turn.prompt
    marks = {held}  # a mark of its own keeps it in reach, however much has been added since
    if will_go_on(match):
        # The preamble's own entry serves other conversations, and survives an edit to this one.
        marks |= {len(prompt.segments), prompt.preamble}
    else:
        marks.add(match.shared)
    return marks - {0}
