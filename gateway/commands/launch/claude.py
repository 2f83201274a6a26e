"""Claude Code, which takes all that it needs from its environment."""

from __future__ import annotations

from gateway.commands.launch.client import RUN_HEADER, Client, Connection, Environment, Invocation, output_tokens
from gateway.commands.launch.models import BACKGROUND_TIER, WORKING_TIERS, Models, any_name_in

MIN_WINDOW, MAX_WINDOW = 100_000, 1_000_000
"""Claude Code takes no other window for a model that it knows."""
MIN_ENFORCED_CONTEXT = 48_000
"""For a model that it does not know, it keeps 13,000 more tokens free. Below this it would compact at every turn."""
_OTHER_PROVIDERS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "GATEWAY", "ANTHROPIC")
_LEADS_ELSEWHERE = (
    "ANTHROPIC_",
    "CLAUDE_CODE_OAUTH_",
    "CLAUDE_CODE_API_KEY_",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    *(f"CLAUDE_CODE_USE_{provider}" for provider in _OTHER_PROVIDERS),
)


def _invocation(connection: Connection, inherited: Environment) -> Invocation:
    kept = {name: value for name, value in inherited.items() if not name.startswith(_LEADS_ELSEWHERE)}
    own = {
        "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",  # or an address or a key in a settings file would win over these
        "ANTHROPIC_BASE_URL": connection.url,
        "ANTHROPIC_AUTH_TOKEN": connection.key,  # unlike an API key, it outranks a login without the user's approval
        "ANTHROPIC_CUSTOM_HEADERS": f"{RUN_HEADER}: {connection.run_id}",
    }
    window = _window(connection.context, connection.models) if connection.context else {}
    return Invocation([], kept | own | _names(connection.models) | window)


def _names(models: Models) -> dict[str, str]:
    if models.keeps_claudes_names:
        return {} if BACKGROUND_TIER in models.aliased else {"ANTHROPIC_DEFAULT_HAIKU_MODEL": models.background}
    tiers = {f"ANTHROPIC_DEFAULT_{tier.upper()}_MODEL": route for tier, route in models.tiers.items()}
    return tiers | {"ANTHROPIC_MODEL": models.tiers["sonnet"]}


def _window(context: int, models: Models) -> dict[str, str]:
    """So that it compacts its history before that outgrows the route."""
    window = {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": context}
    if context < MIN_WINDOW:
        window["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = output_tokens(context)
    if models.keeps_claudes_names:
        window["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] = min(max(context, MIN_WINDOW), MAX_WINDOW)
        if context < MIN_WINDOW:
            window["CLAUDE_AUTOCOMPACT_PCT_OVERRIDE"] = max(
                100 * (context - output_tokens(context)) // MIN_WINDOW - 1, 1
            )
    elif context < MIN_ENFORCED_CONTEXT:  # it then compacts when Stoker says that the prompt is too long
        window["CLAUDE_CODE_DISABLE_UNKNOWN_MODEL_WINDOW_ENFORCEMENT"] = 1
    return {name: str(value) for name, value in window.items()}


def _working_names(models: Models) -> list[str]:
    return [any_name_in(tier) if models.keeps_claudes_names else models.tiers[tier] for tier in WORKING_TIERS]


CLAUDE_CODE = Client("Claude Code", "@anthropic-ai/claude-code", 13_000, _invocation, _working_names)
