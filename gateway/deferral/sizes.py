"""How many tools are shown and found at a time. It stands apart so that estimates need not load the search library."""

MIN_SHOWN, MAX_SHOWN = 5, 16
TOOLS_PER_SHOWN = 12
MAX_FOUND = 10
MAX_OWN = 16


def most_shown(tools: int) -> int:
    """For a question, out of so many."""
    return min(MAX_SHOWN, max(MIN_SHOWN, tools // TOOLS_PER_SHOWN))
