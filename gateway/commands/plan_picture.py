"""A plan's tiers, drawn in the terminal."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from itertools import accumulate

from rich.console import Console
from rich.table import Table
from rich.text import Text

from backends.placement.planner import Plan
from backends.placement.refusal import size
from backends.placement.tiers import Tier

_BAR_CELLS = 28
# Each has its own glyph, so that the picture survives without colour.
_PARTS = (
    ("█", "cyan", "attention and shared"),
    ("▓", "magenta", "routed experts"),
    ("▒", "yellow", "KV cache"),
    ("░", "blue", "buffers"),
    ("·", "dim", "free"),
)


def print_plan(model: str, plan: Plan, args: Sequence[str]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(Text.assemble((model, "bold"), f" with a context of {plan.context:,}\n"), soft_wrap=True)
    console.print(_tiers(plan))
    console.print()
    console.print(Text("  ").join(Text.assemble((glyph, style), f" {name}") for glyph, style, name in _PARTS))
    console.print()
    if plan.refusal:
        console.print(Text.assemble(("Does not fit. ", "bold red"), plan.refusal))
        return
    speed = f"About {plan.decode_tokens_per_second:,.{int(plan.decode_tokens_per_second < 10)}f} tokens/s."
    console.print(Text.assemble(("Fits. ", "bold green"), (speed, "bold"), f" {_placement(plan)}"))
    whose = " and ".join(["the GPU's"] * plan.is_gpu_timed + ["the CPU's"] * plan.is_cpu_timed)
    timed = f", and {whose} speed from llama-bench" if whose else ""
    console.print(f"Sizes are from {'llama-fit-params' if plan.is_engine_estimate else 'the header'}{timed}.")
    console.print(f"llama-server --ctx-size {plan.context} {shlex.join([*plan.arguments, *args])}", soft_wrap=True)


def _tiers(plan: Plan) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(style="bold")
    table.add_column(no_wrap=True)
    for title in ("holds", "of", "a token", "GB/s"):
        table.add_column(title, justify="right", no_wrap=True)
    for tier in plan.tiers:
        if tier.kind != "disk" or tier.total_bytes:
            room = "" if tier.room_bytes is None else size(tier.room_bytes)
            figures = (size(tier.total_bytes), room, size(tier.read_bytes_per_token), _rate(tier))
            table.add_row(tier.name, _bar(tier), *figures)
    return table


def _rate(tier: Tier) -> str:
    return f"{tier.bytes_per_s / 1e9:,.0f}" if tier.bytes_per_s >= 100e9 else f"{tier.bytes_per_s / 1e9:.3g}"


def _bar(tier: Tier) -> Text:
    free_bytes = max(0, (tier.room_bytes or 0) - tier.total_bytes)
    sizes = (tier.dense_bytes, tier.expert_bytes, tier.context_bytes, tier.compute_bytes, free_bytes)
    bar = Text()
    for (glyph, style, _), end_bytes in zip(_PARTS, accumulate(sizes), strict=True):
        bar.append(glyph * (round(_BAR_CELLS * end_bytes / (sum(sizes) or 1)) - len(bar)), style)
    return bar


def _placement(plan: Plan) -> str:
    if not plan.gpu_bytes:
        return "It runs on the CPU."
    if plan.gpu_layers < plan.layers:
        return f"Only {plan.gpu_layers} of {plan.layers} layers are on the GPU."
    if plan.cpu_expert_layers:
        return f"The CPU runs the experts of {plan.cpu_expert_layers} of {plan.expert_layers} layers."
    return "Every layer is on the GPU."
