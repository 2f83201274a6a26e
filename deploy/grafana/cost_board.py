"""Cost: what does an accepted result cost?"""

from deploy.grafana.panels import COUNT, SHARE, USD, bars, board, chart, choice, figure, window
from deploy.grafana.queries import Ledger, named, ratio

DIMENSIONS = ("route", "backend", "shape", "task")
LEDGER, HOUR = Ledger(DIMENSIONS), Ledger(DIMENSIONS, "1h")
ROUTES = Ledger(("route",))
PER_ACCEPTED = "All spend, rejected attempts and audits included, over the answers times their acceptance."
JUDGED_ANSWERS = f"({LEDGER.total('judged', 'backend')} + {LEDGER.total('judged_escalations', 'backend')})"
SPENT = 'max by (key, per) (stoker_budget_spent_usd{job="$job"} / (stoker_budget_usd{job="$job"} > 0))'


def by_place(query: str) -> str:
    return (
        f'label_replace(label_replace({query}, "place", "local", "local", "true"), "place", "cloud", "local", "false")'
    )


COST = board(
    "Cost",
    "What does an accepted result cost?",
    [window(), *(choice(name, "stoker_report_requests") for name in DIMENSIONS)],
    [
        figure("Cost per accepted result", PER_ACCEPTED, USD, LEDGER.per_accepted()),
        figure(
            "Verdict coverage",
            "Requests that have a verdict. With few, trust cost per passed result.",
            SHARE,
            LEDGER.ratio("judged", "requests"),
        ),
        figure("Acceptance", "By the verdicts on each backend, weighted by its answers.", SHARE, LEDGER.acceptance()),
        figure(
            "Cost per passed result",
            "All spend, over answers that no check rejected.",
            USD,
            LEDGER.ratio("cost_usd", "passed"),
        ),
        figure("Spend", "Tokens at their prices, and engine time at `per_hour`.", USD, LEDGER.total("cost_usd")),
        figure("Requests", "However they ended.", COUNT, LEDGER.total("requests")),
    ],
    [
        bars(
            f"Per accepted result, by {name}",
            PER_ACCEPTED,
            USD,
            "{{" + name + "}}",
            named(LEDGER.per_accepted(name), name),
        )
        for name in DIMENSIONS
    ],
    "Where does the money go?",
    [
        bars(
            "Spend, local against cloud",
            "Rejected and failed attempts included.",
            USD,
            "{{place}}",
            by_place(LEDGER.total("cost_usd", "local")),
        ),
        bars(
            "Acceptance, by backend",
            "Its answers that were rejected and replaced count against it.",
            SHARE,
            "{{backend}}",
            named(ratio(LEDGER.total("accepted", "backend"), JUDGED_ANSWERS), "backend"),
        ),
        bars(
            "Escalations, by backend",
            "Its answers that were rejected and replaced.",
            COUNT,
            "{{backend}}",
            named(LEDGER.total("escalations", "backend"), "backend"),
        ),
        bars(
            "Budgets spent",
            "In each one's own period. The overall budget has no key.",
            SHARE,
            "key {{key}}, this {{per}}",
            named(SPENT, "key"),
        ),
    ],
    [
        bars(
            "Spend, by key",
            "The twenty that spent most, on all routes, backends, shapes and tasks.",
            USD,
            "{{key}}",
            named(f"topk(20, {Ledger(()).total('key_cost_usd', 'key')})", "key"),
        ),
    ],
    "Does agreement pay?",
    [
        bars(title, f"On routes with `strategy: agree`. {description}", unit, "{{route}}", query)
        for title, description, unit, query in (
            (
                "Match with the reference",
                "Estimated from audits.",
                SHARE,
                ROUTES.total("agreement_match_rate", "route"),
            ),
            (
                "Match, at least",
                "The lower end of its 95% interval.",
                SHARE,
                ROUTES.total("agreement_match_low", "route"),
            ),
            (
                "Voters agreed",
                "Of all answered requests.",
                SHARE,
                ROUTES.ratio("agreement_agreed", "agreement_requests", "route"),
            ),
            (
                "Spend, against the reference",
                "Voters and audits included. The reference alone is 1.",
                COUNT,
                ROUTES.ratio("agreement_cost_usd", "agreement_reference_usd", "route"),
            ),
        )
    ],
    "When did it change?",
    [
        chart(
            "Cost per result",
            "In the hour before each point.",
            USD,
            {"accepted": HOUR.per_accepted(), "passed": HOUR.ratio("cost_usd", "passed")},
        ),
        chart(
            "Spend in an hour",
            "The hour before each point.",
            USD,
            {"{{place}}": by_place(HOUR.total("cost_usd", "local"))},
        ),
        chart(
            "Outcomes",
            "In the hour before each point. Acceptance is of requests with a verdict; the rest are of all.",
            SHARE,
            {
                "acceptance": HOUR.acceptance(),
                "verdict coverage": HOUR.ratio("judged", "requests"),
                "escalations": HOUR.ratio("escalations", "requests"),
                "failures": HOUR.ratio("failed", "requests"),
            },
        ),
    ],
)
