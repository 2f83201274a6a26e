"""Acceptance against cost per accepted result, a panel for each outcome set. Mid-tones read on light and on dark."""

from collections.abc import Iterator
from math import ceil, floor, log10

from benchmarks.routing_data import Score

INK = "#7a828c"
STOKER = "#e8590c"
FIXED = "#2f81f7"
PANEL, GAP, LEFT, TOP, HEIGHT = 240, 50, 56, 34, 220
CIRCLE = "m-5.5 0a5.5 5.5 0 1 0 11 0a5.5 5.5 0 1 0-11 0z"
SQUARE = "m-5-5h10v10h-10z"
TRIANGLE = "m0-6l6 11h-12z"
DIAMOND = "m0-6.5l6.5 6.5l-6.5 6.5l-6.5-6.5z"
CROSS = "m-5-5l10 10m0-10l-10 10"
RING = "m-9 0a9 9 0 1 0 18 0a9 9 0 1 0-18 0z"
MARKS = {
    "Stoker, perfect check": (CIRCLE, STOKER, STOKER),
    "Stoker, 80% check and feedback": (SQUARE, STOKER, STOKER),
    "Stoker, feedback only": (TRIANGLE, STOKER, STOKER),
    "Fixed cascade, perfect check": (CIRCLE, FIXED, "none"),
    "Fixed cascade, 80% check": (SQUARE, FIXED, "none"),
    "Oracle": (DIAMOND, FIXED, "none"),
    "Always the strongest": (CROSS, INK, "none"),
    "Best single model": (RING, INK, "none"),
}


def chart(scores: dict[str, dict[str, Score]]) -> str:
    width, height = LEFT + len(scores) * (PANEL + GAP) - GAP + 24, TOP + HEIGHT + 136
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img"'
        f' font-family="system-ui, sans-serif" font-size="13" fill="{INK}">',
        "<title>Acceptance against cost per accepted result. Up and to the left is better.</title>",
        f'<g transform="rotate(-90)">{_text(-TOP - HEIGHT / 2, 14, "Accepted")}</g>',
        _text(
            width / 2, TOP + HEIGHT + 44, "Cost per accepted result, as a share of the strongest model's (log scale)"
        ),
    ]
    for at, (name, policies) in enumerate(scores.items()):
        parts += _panel(name, policies, LEFT + at * (PANEL + GAP))
    for at, policy in enumerate(MARKS):
        x, y = LEFT + 10 + at // 3 * (PANEL + GAP), TOP + HEIGHT + 76 + at % 3 * 22
        parts += [_mark(policy, x, y), _text(x + 16, y + 4.5, policy, "start")]
    return "\n".join([*parts, "</svg>\n"])


def _panel(name: str, policies: dict[str, Score], left: float) -> Iterator[str]:
    strongest, percents = policies["Always the strongest"], [100 * each.acceptance for each in policies.values()]
    low, high = 5 * floor(min(percents) / 5 - 0.1), 5 * ceil(max(percents) / 5 + 0.1)

    def x_of(share: float) -> float:
        return left + PANEL * (log10(share) + 2) / 2.1

    def y_of(percent: float) -> float:
        return TOP + HEIGHT * (high - percent) / (high - low)

    yield f'<g font-weight="600" font-size="15">{_text(left, 20, name, "start")}</g>'
    for percent in range(low, high + 1, 5):
        yield f'<path d="M{left} {y_of(percent):.1f}h{PANEL}" stroke="{INK}" opacity=".25"/>'
        yield _text(left - 5, y_of(percent) + 4, f"{percent}%", "end")
    for share in (0.01, 0.03, 0.1, 0.3, 1):
        yield f'<path d="M{x_of(share):.1f} {TOP}v{HEIGHT}" stroke="{INK}" opacity=".25"/>'
        yield _text(x_of(share), TOP + HEIGHT + 19, f"{share:.0%}")
    yield f'<path d="M{left} {y_of(100 * strongest.acceptance):.1f}h{PANEL}" stroke="{INK}" stroke-dasharray="4 4"/>'
    for policy in MARKS:
        score = policies[policy]
        yield _mark(policy, x_of(score.accepted_usd / strongest.accepted_usd), y_of(100 * score.acceptance))


def _mark(policy: str, x: float, y: float) -> str:
    outline, stroke, fill = MARKS[policy]
    return (
        f'<path d="M{x:.1f} {y:.1f}{outline}" stroke="{stroke}" stroke-width="{2 * (fill == "none")}" fill="{fill}"/>'
    )


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{words}</text>'
