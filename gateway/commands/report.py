"""`stoker report`."""

from __future__ import annotations

from pathlib import Path

from gateway.commands.settings import config_path, load_for_ledger
from gateway.commands.stored import reading_ledger
from gateway.commands.tables import counted, dollars, percent, print_json, print_table
from gateway.ledger.database import location
from gateway.ledger.totals import start_of
from gateway.views.agreement import AgreementFigures
from gateway.views.deferral import DeferralFigures
from gateway.views.report import Figures, Report, Results, report
from gateway.views.targets import stored_standings
from routing.target import Standing
from routing.target_choice import share

_COLUMNS = ["requests", "spend", "accepted (95%)", "with verdict", "per accepted", "per passed", "cache hits"]
_TARGET_STATES = {
    "met": "meets {}.",
    "unproven": "is not yet proven to meet {}. More verdicts would tell, as from `stoker eval`.",
    "missed": "misses {}: nothing that may serve meets it. Allow a stronger backend, or lower min_acceptance.",
}


def run(given: Path | None, days: float | None, as_json: bool) -> None:
    config = load_for_ledger(config_path(given))
    with reading_ledger(config) as connection:
        found = report(connection, start_of(days))
        found.targets = stored_standings(connection, config.routes, start_of(days))
    if as_json:
        print_json(found)
    elif found.total.requests:
        _print_summary(found)
        for route, figures in found.agreement.items():
            _print_agreement(route, figures)
        for route, deferral in found.deferral.items():
            _print_deferral(route, deferral)
        _print_targets(found.targets)
        _print_details(found)
    else:
        print(f"The ledger {location(config)} has no requests yet.")


def _print_summary(found: Report) -> None:
    total = found.total
    troubles = f"{total.failed:,} failed, {counted(total.escalations, 'escalation')}"
    print(f"{counted(total.requests, 'request')} ({troubles}) cost {dollars(total.cost_usd)}.")
    saving = f"{dollars(abs(total.saving_usd))} {'less' if total.saving_usd >= 0 else 'more'} than"
    compared = saving if total.saving_usd else "the same as"
    print(f"That is {compared} the models that were asked for, or else each route's most expensive backend.")
    _print_acceptance(total, found.conversations)
    print(f"{_cache_use(found)}\n")


def _cache_use(found: Report) -> str:
    total = found.total
    if total.hit_rate is None:
        return "No backend said how many prompt tokens came from its cache."
    unpriced = ", and some have no price" if any(miss.unpriced_backends for miss in found.misses) else ""
    return (
        f"Caches hit {percent(total.hit_rate)} of prompt tokens and saved {dollars(total.cache_saved_usd)};"
        f" misses lost {dollars(total.cache_lost_usd)}{unpriced}."
    )


def _print_acceptance(total: Figures, conversations: Results) -> None:
    if total.acceptance_coverage is None:
        print("No request has a verdict: send feedback, or add a check, to see what an accepted answer costs.")
        return
    print(
        f"{_cost_of_accepted('request', total)}: {_acceptance(total)} accepted,"
        f" weighted by each backend's traffic. {percent(total.verdict_coverage)} have a verdict."
    )
    if total.acceptance_coverage < 1:
        print(
            f"The verdicts say nothing of {percent(1 - total.acceptance_coverage)} of the answers: judge some of those."
        )
    if conversations.judged:
        print(
            f"{_cost_of_accepted('conversation', conversations)}:"
            f" {_acceptance(conversations)} accepted, of the {percent(conversations.verdict_coverage)} with a verdict."
        )


def _cost_of_accepted(what: str, results: Results) -> str:
    if results.cost_per_accepted_usd is None:
        return f"No {what} with a verdict was accepted"
    return f"An accepted {what} cost {dollars(results.cost_per_accepted_usd)}"


def _print_agreement(route: str, figures: AgreementFigures) -> None:
    print(
        f"Route {route}: voters agreed on {percent(figures.agreed_share)} of {counted(figures.requests, 'request')};"
        f" {figures.requests - figures.voted:,} went straight to the reference."
    )
    if figures.match_interval:
        low, high = map(percent, figures.match_interval)
        rate = "an unknown share" if figures.match_rate is None else percent(figures.match_rate)
        print(
            f"  Answers match the reference's in {rate} of requests (95% interval: {low} to {high})."
            f" {figures.audits_matched:,} of {counted(figures.audits, 'audit')} matched."
        )
    if figures.unconfirmed:
        answers = counted(figures.unconfirmed, "answer")
        print(f"  Nothing is known of the match of {answers}: the reference could not be asked.")
    print(
        f"  They cost {dollars(figures.cost_usd)}, against {dollars(figures.reference_usd)} on the reference alone:"
        f" {dollars(abs(figures.saving_usd))} {'saved' if figures.saving_usd >= 0 else 'more'}.\n"
    )


def _print_deferral(route: str, figures: DeferralFigures) -> None:
    if figures.requests:
        print(
            f"Route {route}: deferring the tools of {counted(figures.requests, 'request')}"
            f" {_effect(figures.saved_tokens, figures.saved_usd)},"
            f" with {counted(figures.searches, 'search', 'searches')} counted.\n"
        )
    if figures.deferrable_requests and figures.would_save_usd >= 0:
        print(
            f"Route {route}: {counted(figures.deferrable_requests, 'request')} sent many tools. By estimate,"
            f" `defer_tools: true` would have {_effect(figures.would_save_tokens, figures.would_save_usd)}.\n"
        )


def _effect(tokens: int, usd: float) -> str:
    on_tokens = f"{'saved' if tokens >= 0 else 'added'} {counted(abs(tokens), 'token')}"
    return f"{on_tokens} and {'saved' if usd > 0 else 'cost'} {dollars(abs(usd))}" if usd else on_tokens


def _print_targets(standings: list[Standing]) -> None:
    for each in sorted(standings, key=lambda each: each.state != "missed"):
        whose = (f", task {each.task}" if each.task else "") + (f", key {each.key}" if each.key else "")
        (low, high), what = each.interval, _TARGET_STATES[each.state].format(share(each.min_acceptance))
        print(f"Route {each.route}{whose} (acceptance {low:.1%} to {high:.1%}) {what}")
    if standings:
        print()


def _print_details(found: Report) -> None:
    for name, rows in (found.by | {"key": found.by_key or {}}).items():
        if any(rows):
            print_table([name, *_COLUMNS], (_row(*row) for row in rows.items()))
    if costly := [miss for miss in found.misses if miss.lost_tokens]:
        print("The most expensive misses:")
        for miss in costly:
            waited = f", {miss.lost_seconds:,.1f} s of prefill" if miss.lost_seconds else ""
            lost = "not priced" if miss.unpriced_backends and not miss.lost_usd else dollars(miss.lost_usd)
            times, tokens = counted(miss.misses, "time"), counted(miss.lost_tokens, "token")
            print(f"  {lost}  {miss.cause}: {times}, {tokens}{waited}")
            print(f"      {miss.fix}")
            if miss.unpriced_backends:
                print(f"      No cache price is set for {', '.join(miss.unpriced_backends)}: set `price.cache_read`.")


def _row(name: str, figures: Figures) -> list[str]:
    return [
        name or "(none)",
        f"{figures.requests:,}",
        dollars(figures.cost_usd),
        _acceptance(figures),
        percent(figures.verdict_coverage),
        dollars(figures.cost_per_accepted_usd),
        dollars(figures.cost_per_passed_usd),
        percent(figures.hit_rate),
    ]


def _acceptance(results: Results) -> str:
    if results.acceptance_interval is None:
        return "-"
    low, high = results.acceptance_interval
    return f"{results.acceptance:.0%} ({low * 100:.0f}-{high * 100:.0f})"
