"""Edits to a request's options: its limit, sampling, effort and format."""

from __future__ import annotations

from collections.abc import Callable

from gateway.dialects.quirks.draft import LIMITS, Draft, decoded

SAMPLING = ("temperature", "top_p", "top_k")
THINKING = ("reasoning_effort", "reasoning", "thinking", "enable_thinking", "chat_template_kwargs")
MOST_STOPS = 4
_USUAL_EFFORTS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}
_EFFORT_HOLDERS = {"messages": "output_config", "responses": "reasoning"}


def dropping(*names: str) -> Callable[[Draft], None]:
    return lambda draft: draft.drop(*names)


def limit_as_max_tokens(draft: Draft) -> None:
    _rename_limit(draft, "max_completion_tokens", "max_tokens")


def limit_as_max_completion_tokens(draft: Draft) -> None:
    _rename_limit(draft, "max_tokens", "max_completion_tokens")


def _rename_limit(draft: Draft, old: str, new: str) -> None:
    """Given both, the larger stands: that is the one that a budget has set aside for."""
    if old in draft.body:
        given = [decoded(draft.body.pop(name)) for name in LIMITS if name in draft.body]
        if limits := [limit for limit in given if limit not in (None, -1)]:
            draft.body[new] = max(limits)


def always_stream(draft: Draft) -> None:
    """The reader gives the client the form that it asked for, here and in `never_stream`."""
    if not draft.get("stream"):
        draft.body |= {"stream": True, "stream_options": {"include_usage": True}}


def never_stream(draft: Draft) -> None:
    draft.body.pop("stream", None)
    draft.body.pop("stream_options", None)


def drop_endless_limit(draft: Draft) -> None:
    for name in LIMITS:
        if draft.get(name) == -1:
            del draft.body[name]


def lower_limit(draft: Draft, most: str) -> None:
    for name in (*LIMITS, "max_output_tokens"):
        if isinstance(limit := draft.get(name), int) and limit > int(most) > 0:
            draft.body[name] = int(most)


def drop_sampling_while_reasoning(draft: Draft) -> None:
    """Some of these models can be told not to reason, and then take it."""
    effort = draft.get("reasoning_effort") or draft.object("reasoning").get("effort")
    if effort == "none" or (effort is None and draft.capabilities.supports.get("none_reasoning_effort")):
        return
    if draft.get("temperature") != 1:
        draft.drop("temperature")
    draft.drop("top_p", "presence_penalty", "frequency_penalty", "logprobs", "top_logprobs", "logit_bias")


def drop_top_p_beside_temperature(draft: Draft) -> None:
    if draft.get("temperature") is not None:
        draft.drop("top_p")


def keep_four_stops(draft: Draft) -> None:
    if isinstance(stops := draft.get("stop"), list) and len(stops) > MOST_STOPS:
        draft.body["stop"] = stops[:MOST_STOPS]
        draft.left_out.append("stop")


def rename_seed(draft: Draft) -> None:
    if "seed" in draft.body:
        draft.body["random_seed"] = draft.body.pop("seed")


def use_usual_effort(draft: Draft) -> None:
    """The nearest of low, medium and high, unless the model is known to have the level that was asked for."""
    holder = _EFFORT_HOLDERS.get(draft.endpoint)
    asked = str(draft.object(holder).get("effort") if holder else draft.get("reasoning_effort"))
    if asked in _USUAL_EFFORTS and not draft.capabilities.supports.get(f"{asked}_reasoning_effort"):
        level = _USUAL_EFFORTS[asked]
        draft.body[holder or "reasoning_effort"] = draft.object(holder) | {"effort": level} if holder else level
        draft.left_out.append(f"{holder}.effort" if holder else "reasoning_effort")


def switch_thinking_by_type(draft: Draft) -> None:
    """Templates take the switch as an argument, and some providers as `thinking`."""
    is_on = draft.object("chat_template_kwargs").get("enable_thinking")
    if isinstance(is_on, bool):
        draft.body.setdefault("thinking", {"type": "enabled" if is_on else "disabled"})


def json_object_as_schema(draft: Draft) -> None:
    if draft.object("response_format").get("type") == "json_object":
        schema = {"name": "output", "schema": {"type": "object"}}
        draft.body["response_format"] = {"type": "json_schema", "json_schema": schema}
