"""Finding the layout that keeps the most on the GPUs."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from backends.placement.context_memory import context_bytes
from backends.placement.estimator import Estimator
from backends.placement.footprint import DeviceUsage, Footprint, compute_bytes, footprint
from backends.placement.layout import HOST, Layout
from backends.placement.options import EngineOptions
from backends.placement.shape import Shape

_RETRY_SHARES = (1.0, 0.8, 0.5, 0.0)
"""Of the first plan's GPU memory, at each retry after running out of it."""


@dataclass(slots=True)
class Search:
    """Walks down a ladder: routed experts leave the GPUs a layer at a time, then whole layers do."""

    shape: Shape
    context: int
    options: EngineOptions
    room_bytes: Mapping[str, int]
    """On each GPU."""
    cap_bytes: int
    """On all of them together."""
    estimator: Estimator | None
    listed_devices: Sequence[str]
    """All that the engine lists, used or not."""
    _estimates: dict[Layout, Footprint] = field(default_factory=dict)

    def best(self, step_down: int) -> Layout:
        layout = self._best_within(self.cap_bytes)
        first_bytes = gpu_bytes(self.measure(layout))
        for share in _RETRY_SHARES[1 : step_down + 1]:
            layout = self._best_within(min(int(first_bytes * share), gpu_bytes(self.measure(layout)) - 1))
        return layout

    def measure(self, layout: Layout) -> Footprint:
        """The engine's figures where it can give them, else ours."""
        if layout not in self._estimates:
            used = dict(footprint(self.shape, layout, self.context, self.options))
            placement = () if self.options.is_hand_placed else layout.arguments(self.listed_devices)
            if self.estimator and (told := self.estimator(self.context, placement)):
                used = self._for_all_slots(told, used, layout)
            else:
                self.estimator = None
            first = next((name for name in used if name != HOST), HOST)
            beside_bytes = self.options.companion_bytes + self._mtp_bytes()
            used[first] = replace(used[first], compute_bytes=used[first].compute_bytes + beside_bytes)
            self._estimates[layout] = used
        return self._estimates[layout]

    def holds(self, layout: Layout, cap_bytes: int) -> bool:
        used = self.measure(layout)
        return gpu_bytes(used) <= max(0, cap_bytes) and all(
            used[name].total_bytes <= room for name, room in self.room_bytes.items() if name in used
        )

    def _mtp_bytes(self) -> int:
        """An MTP draft runs as one more layer, in a context of its own. The engine's estimator leaves all that out."""
        if not self.options.has_mtp_draft:
            return 0
        shape, layers = self.shape, range(self.shape.running_layers, self.shape.layers)
        weights = sum(part.bytes for part in shape.weights if part.layer in layers) if self.estimator else 0
        cache = max(context_bytes(shape, self.context, self.options), default=0)
        return weights + cache + compute_bytes(shape, self.context, self.options, holds_output=True)

    def _for_all_slots(self, told: Footprint, ours: Footprint, layout: Layout) -> dict[str, DeviceUsage]:
        """The estimator cannot share a cache between slots as the server does. Windows and states grow with them."""
        one_slot = footprint(self.shape, layout, self.context, replace(self.options, slots=1))
        growth = {name: usage.context_bytes - one_slot[name].context_bytes for name, usage in ours.items()}
        return {
            name: replace(usage, context_bytes=usage.context_bytes + growth.get(name, 0))
            for name, usage in told.items()
            if name == HOST or (name in self.room_bytes and usage.total_bytes)
        }

    def _best_within(self, cap_bytes: int) -> Layout:
        # Our own figures find the neighbourhood. The engine's correct them there, and settle the last rungs.
        ladder = self._ladder({})
        guess = ladder[self._first_within(ladder, cap_bytes)]
        ours = footprint(self.shape, guess, self.context, self.options)
        errors = {
            name: usage.total_bytes - ours.get(name, DeviceUsage()).total_bytes
            for name, usage in self.measure(guess).items()
            if name != HOST
        }
        ladder = self._ladder(errors)
        rung = self._first_within(ladder, cap_bytes - sum(errors.values()))
        while rung < len(ladder) - 1 and not self.holds(ladder[rung], cap_bytes):
            rung += 1
        while rung and self.holds(ladder[rung - 1], cap_bytes):
            rung -= 1
        return ladder[rung]

    def _first_within(self, ladder: list[Layout], cap_bytes: int) -> int:
        def is_within(layout: Layout) -> bool:
            return gpu_bytes(footprint(self.shape, layout, self.context, self.options)) <= cap_bytes

        return bisect_left(ladder, True, hi=len(ladder) - 1, key=is_within)

    def _ladder(self, errors: Mapping[str, int]) -> list[Layout]:
        """The layouts that the devices have room for, from the most on them to nothing."""
        always = [*context_bytes(self.shape, self.context, self.options), 0]
        always = always if self.options.offloads_kv else [0] * len(always)
        routed = [0] * len(always)
        for part in self.shape.weights:
            if part.layer is not None:
                (routed if part.is_routed else always)[part.layer] += part.bytes
        boundaries = [0, *(layer + 1 for layer in self.shape.expert_layers)]
        rungs = [(0, below) for below in boundaries] + [(first, boundaries[-1]) for first in range(1, len(always))]
        ladder = []
        for first, below in rungs:
            sizes = [always[layer] + (routed[layer] if layer >= below else 0) for layer in range(first, len(always))]
            if homes := self._packed(sizes, errors):
                ladder.append(Layout((*[HOST] * first, *homes), below))
        return [*ladder, Layout((HOST,) * len(always))]

    def _packed(self, sizes: list[int], errors: Mapping[str, int]) -> list[str] | None:
        """The engine gives each device one run of layers, so fill them from the output backwards."""
        if len(self.room_bytes) == 1:  # nothing to choose, and `holds` has the last word
            return list(self.room_bytes) * len(sizes)
        homes: list[str] = []
        for name, room in reversed(list(self.room_bytes.items())):
            room -= errors.get(name, 0) + compute_bytes(self.shape, self.context, self.options, not homes)
            while len(homes) < len(sizes) and (room := room - sizes[-1 - len(homes)]) >= 0:
                homes.append(name)
        return homes[::-1] if len(homes) == len(sizes) else None


def gpu_bytes(used: Footprint) -> int:
    return sum(usage.total_bytes for name, usage in used.items() if name != HOST)
