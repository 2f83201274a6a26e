"""Edits between the two ways in which Claude's models think: adaptively, or within a budget."""

from __future__ import annotations

from gateway.dialects.quirks.draft import LIMITS, Draft, objects

LEAST_BUDGET_TOKENS = 1024
_BUDGET_TOKENS = {"low": 2048, "medium": 8192}
_HIGH_BUDGET_TOKENS = 16_384


def think_within_a_budget(draft: Draft) -> None:
    thinking = draft.object("thinking")
    if thinking.get("type") != "adaptive":
        return
    effort = str(draft.object("output_config").get("effort") or "high")
    if draft.endpoint != "messages":  # litellm makes a budget of an effort
        del draft.body["thinking"]
        draft.body.setdefault("reasoning_effort", effort)
        return
    limit = draft.get("max_tokens")
    if not isinstance(limit, int) or limit <= LEAST_BUDGET_TOKENS or _forbids_a_budget(draft):
        stop_thinking(draft)
        return
    budget = min(_BUDGET_TOKENS.get(effort, _HIGH_BUDGET_TOKENS), max(limit // 2, LEAST_BUDGET_TOKENS))
    draft.body["thinking"] = thinking | {"type": "enabled", "budget_tokens": budget}


def drop_budget_that_cannot_be_kept(draft: Draft) -> None:
    """In chat, where an effort becomes a budget too."""
    if draft.get("reasoning_effort") in (None, "none") and draft.object("thinking").get("type") != "enabled":
        return
    is_short = any(isinstance(limit := draft.get(name), int) and 0 < limit <= LEAST_BUDGET_TOKENS for name in LIMITS)
    is_forced = draft.get("tool_choice") == "required" or "function" in draft.object("tool_choice")
    if is_short or is_forced or _opened_without_thought(draft):
        draft.drop("thinking", "reasoning_effort")


def think_adaptively(draft: Draft) -> None:
    thinking = draft.object("thinking")
    if thinking.get("type") == "enabled":
        draft.left_out += ["thinking.budget_tokens"] * (thinking.pop("budget_tokens", None) is not None)
        draft.body["thinking"] = thinking | {"type": "adaptive"}


def leave_thinking_on(draft: Draft) -> None:
    if draft.object("thinking").get("type") == "disabled":
        draft.drop("thinking")


def drop_effort(draft: Draft) -> None:
    draft.drop_inside("output_config", "effort")


def stop_thinking(draft: Draft) -> None:
    draft.drop("thinking")
    if management := draft.object("context_management"):  # clearing thinking is refused where there is none
        kept = [edit for edit in objects(management.get("edits")) if "clear_thinking" not in str(edit.get("type"))]
        draft.body["context_management"] = management | {"edits": kept}


def _forbids_a_budget(draft: Draft) -> bool:
    is_sampled = draft.get("temperature") not in (None, 1) or "top_k" in draft.body or "top_p" in draft.body
    return is_sampled or draft.object("tool_choice").get("type") in ("any", "tool") or _opened_without_thought(draft)


def _opened_without_thought(draft: Draft) -> bool:
    opening = None
    for message in draft.backwards():
        kinds = [block.get("type") for block in objects(message.get("content"))]
        if message.get("role") == "assistant":
            opening = kinds + ["thinking"] * bool(message.get("thinking_blocks"))
        elif message.get("role") == "user" and "tool_result" not in kinds:
            break
    return opening is not None and "thinking" not in opening and "redacted_thinking" not in opening
