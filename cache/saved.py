"""The index as bytes that a later process can read: hashes and counts, and no text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_digest as checksum

from cache.answer import Answer
from cache.index import CacheEntry, PrefixIndex
from cache.monitor import Monitor
from cache.prediction import CachePredictor
from cache.tokens import Calibration, TokenCounter

_CHECKSUM_BYTES = 8
_LOST = -1
"""An epoch that no cache is in."""


class Source(Struct, frozen=True):
    """A backend, as far as the index cares."""

    address: str
    """A digest of where it is. Under another address, the same name is another cache."""
    epochs: Sequence[int]
    """Of each replica whose cache outlives Stoker. A launched engine has none."""


class _Replica(Struct):
    entries: list[tuple[CacheEntry, list[int]]]
    """Each with its prefixes. Times are by the wall clock, and the epoch is 0 for what was still held."""
    parts: list[tuple[int, int]]


class _Backend(Struct):
    identity: tuple[str, str]
    address: str
    replicas: dict[int, _Replica]
    calibrations: list[tuple[int, Calibration]]
    answers: list[tuple[int, Answer]]


class _Index(Struct):
    format: Literal[1]
    backends: list[_Backend]
    tool_orders: list[tuple[tuple[int, int], list[int]]]


def dump(monitor: Monitor, sources: Mapping[tuple[str, str], Source], clock_offset: float) -> bytes:
    """`clock_offset` is the wall clock less the monitor's. It may run in a thread: it iterates only over copies."""
    answers: defaultdict[tuple[str, str], list[tuple[int, Answer]]] = defaultdict(list)
    for turn in monitor.history.turns():
        if turn.cache_id and turn.answer_start:
            answers[turn.cache_id.backend].append((turn.chain[-1], Answer.of(turn)))
    backends = [
        _dump_backend(identity, predictor, sources[identity], answers[identity], clock_offset)
        for identity, predictor in monitor.predictors.copy().items()
        if identity in sources
    ]
    orders = [(tool_set, list(places)) for tool_set, places in monitor.tool_order.first_seen.items()]
    body = msgspec.json.encode(_Index(1, backends, orders))
    return checksum(body) + body


def load(monitor: Monitor, saved: bytes, addresses: Mapping[tuple[str, str], str], clock_offset: float) -> None:
    """Into a new monitor. Raises `ValueError`, having changed nothing, if the bytes are not what `dump` returns."""
    body = saved[_CHECKSUM_BYTES:]
    if checksum(body) != saved[:_CHECKSUM_BYTES]:
        raise ValueError("it is damaged")
    try:
        index = msgspec.json.decode(body, type=_Index)
    except msgspec.DecodeError:
        raise ValueError("another version of Stoker wrote it") from None
    for backend in index.backends:
        if addresses.get(backend.identity) == backend.address:
            _load_backend(monitor.predictors[backend.identity], backend, clock_offset)
    for tool_set, order in index.tool_orders:
        monitor.tool_order.first_seen.put(tool_set, {identity: at for at, identity in enumerate(order)})


def _dump_backend(
    identity: tuple[str, str],
    predictor: CachePredictor,
    source: Source,
    answers: list[tuple[int, Answer]],
    clock_offset: float,
) -> _Backend:
    epochs = dict(enumerate(source.epochs))
    replicas = {at: _dump_replica(each, epochs.get(at), clock_offset) for at, each in predictor.indexes.copy().items()}
    calibrations = [(owner, counter.calibration()) for owner, counter in predictor.counters.copy().items()]
    return _Backend(identity, source.address, replicas, calibrations, [*predictor.saved_answers.items(), *answers])


def _dump_replica(index: PrefixIndex, epoch: int | None, clock_offset: float) -> _Replica:
    prefixes: defaultdict[CacheEntry, list[int]] = defaultdict(list)
    for prefix, entry in index.entries.items():
        prefixes[entry].append(prefix)
    entries = [
        (replace(entry, at=entry.at + clock_offset, epoch=0 if entry.epoch == epoch else _LOST), prefixes[entry])
        for entry in sorted(prefixes, key=lambda entry: entry.at)
    ]
    return _Replica(entries, index.wholes.items())


def _load_backend(predictor: CachePredictor, backend: _Backend, clock_offset: float) -> None:
    for at, replica in backend.replicas.items():
        index = predictor.indexes[at]
        for entry, prefixes in replica.entries:
            index.put(prefixes, replace(entry, at=entry.at - clock_offset))
        for part, whole in replica.parts:
            index.put_parts([part], whole)
    for owner, calibration in backend.calibrations:
        predictor.counters[owner] = TokenCounter(calibration)
    for prompt, answer in backend.answers:
        predictor.saved_answers.put(prompt, answer)
