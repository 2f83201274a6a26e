"""Cache: am I hitting, what did misses cost, and why?"""

from deploy.grafana.panels import COUNT, SHARE, USD, bars, board, chart, choice, figure, window
from deploy.grafana.queries import Ledger, events, own, rate, ratio

LEDGER, HOUR = Ledger(("route", "backend")), Ledger(("route", "backend"), "1h")
REPORTED = rate("cache_reported_tokens_total")

CACHE = board(
    "Cache",
    "Am I hitting, what did misses cost, and why?",
    [window(), choice("route", "stoker_report_requests"), choice("backend", "stoker_backend_up")],
    [
        figure(
            "Hit rate",
            "Prompt tokens read from a cache, where the backend says.",
            SHARE,
            LEDGER.ratio("cached_tokens", "reported_tokens"),
        ),
        figure(
            "Predicted hit rate",
            "What Stoker expected of the same tokens.",
            SHARE,
            LEDGER.ratio("predicted_tokens", "reported_tokens"),
        ),
        figure("Saved", "Against no cache, less cache writes and refreshes.", USD, LEDGER.total("saved_usd")),
        figure(
            "Lost to misses", "What the missed tokens cost, over their cached price.", USD, LEDGER.total("lost_usd")
        ),
    ],
    [
        bars(
            "Dollars lost, by cause",
            "`stoker report` gives the fix for each.",
            USD,
            "{{cause}}",
            LEDGER.total("lost_usd", "cause"),
        ),
        bars(
            "Tokens lost, by cause",
            "On a local engine these are mostly waiting.",
            COUNT,
            "{{cause}}",
            LEDGER.total("lost_tokens", "cause"),
        ),
        bars(
            "Hit rate, by backend",
            "A backend that reports no cached tokens is absent.",
            SHARE,
            "{{backend}}",
            LEDGER.ratio("cached_tokens", "reported_tokens", "backend"),
        ),
    ],
    "When did it change?",
    [
        chart(
            "Predicted against reported",
            "Reported below predicted means that an engine loses prefixes. All routes.",
            SHARE,
            {
                "{{backend}} reported": ratio(rate("cached_tokens_total"), REPORTED),
                "{{backend}} predicted": ratio(rate("cache_predicted_tokens_total"), REPORTED),
            },
        ),
        chart(
            "Saved and lost",
            "In the hour before each point.",
            USD,
            {"saved": HOUR.total("saved_usd"), "lost to {{cause}}": HOUR.total("lost_usd", "cause")},
        ),
    ],
    [
        chart(
            "Misses",
            "Around each point, by cause. All routes.",
            COUNT,
            {"{{cause}}": events(own("cache_misses_total"), "cause")},
        ),
        chart(
            "Repairs",
            "Edits that Stoker made to keep a prefix whole. All routes.",
            COUNT,
            {"{{repair}}": events(own("cache_repairs_total"), "repair")},
        ),
    ],
)
