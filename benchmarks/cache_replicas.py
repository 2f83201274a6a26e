"""How near four replicas, each an LRU cache, come to one pooled cache of their total size."""

import argparse
from collections import Counter, OrderedDict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from benchmarks.cache_data import interleaved, print_head, print_row, records
from cache.index import CacheId
from cache.monitor import Monitor, ReportedCounts
from cache.prompt import BYTES_PER_TOKEN, Prompt, Segment
from cache.rules import ENGINE
from routing.replicas import Placement, Replica, ReplicaShares

REPLICAS = 4
AT_ONCE = 32
Piece = tuple[int, int]
"""Blocks that always go together: a name, and their tokens."""


class Lru:
    def __init__(self, capacity_tokens: int) -> None:
        self._free_tokens = capacity_tokens
        self._held: OrderedDict[int, int] = OrderedDict()

    def serve(self, pieces: list[Piece]) -> int:
        """Returns the tokens that were cached. A prefix outlives what follows it, as in a radix tree."""
        cached = 0
        for name, tokens in pieces:
            if name not in self._held:
                break
            cached += tokens
        for name, tokens in reversed(pieces):
            self._free_tokens += self._held.pop(name, 0) - tokens
            self._held[name] = tokens
        while self._free_tokens < 0:
            self._free_tokens += self._held.popitem(last=False)[1]
        return cached


def in_pieces(requests: list[dict], block_tokens: int, scope: int = 0) -> Iterator[list[Piece]]:
    """Runs are cut wherever any request's run begins or ends, so that equal prefixes are equal pieces."""
    cuts = sorted({edge for each in requests for first, count in each["blocks"] for edge in (first, first + count)})
    places = {cut: at for at, cut in enumerate(cuts)}
    pieces = [(hash((scope, first)), (end - first) * block_tokens) for first, end in pairwise(cuts)]
    for each in requests:
        yield [piece for first, count in each["blocks"] for piece in pieces[places[first] : places[first + count]]]


def prompt_of(pieces: list[Piece], has_answers: bool) -> Prompt:
    """The traces have no roles: the first piece is taken for instructions, and the rest for turns or for a question."""
    roles = ["system", *["user", "assistant" if has_answers else "user"] * len(pieces)]
    named = zip(roles, pieces, strict=False)
    return Prompt.of([Segment(role, name, tokens * BYTES_PER_TOKEN, b"%x" % name) for role, (name, tokens) in named])


def replicated(trace: list[list[Piece]], capacity_tokens: int, has_answers: bool) -> tuple[int, float]:
    """The cached tokens, and the busiest replica's share of requests."""
    monitor, shares, served, hits = Monitor(), ReplicaShares(), Counter(), 0
    caches = [Lru(capacity_tokens) for _ in range(REPLICAS)]
    sites = [CacheId(("pool", "model"), index, 0, ENGINE) for index in range(REPLICAS)]
    for now, pieces in enumerate(trace):
        prompt = prompt_of(pieces, has_answers)
        match = monitor.history.recognise(prompt, 0, 0, None, str(now))
        monitor.remember(match)
        predictions = [monitor.predict(match, cache_id, now, {}, True) for cache_id in sites]
        placement = Placement(prompt.preamble, prompt.opening, match.turn.chain[prompt.opening])
        index = shares.choose([Replica(at, each.held) for at, each in enumerate(predictions)], placement)
        shares.note(index)
        cached = caches[index].serve(pieces)
        monitor.settle(match, predictions[index], ReportedCounts(prompt.tokens, cached), now)
        hits += cached
        served[index] += 1
    return hits, max(served.values()) / len(trace)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    mooncake = list(in_pieces(records(folder, "mooncake"), 512))
    agents = (in_pieces(each["requests"], 64, at) for at, each in enumerate(records(folder, "claude_code")))
    traces = [
        ("`mooncake`, as turns", mooncake, True),
        ("`mooncake`, as single questions", mooncake, False),
        (f"`claude_code`, {AT_ONCE} at once", list(interleaved(agents, AT_ONCE)), True),
    ]
    print_head("Trace", "Tokens a replica", "Pooled hit rate", "Stoker's", "Of pooled", "Busiest replica")
    for name, trace, has_answers in traces:
        total = sum(tokens for pieces in trace for _, tokens in pieces)
        for millions in (4, 1):
            pooled = sum(map(Lru(REPLICAS * millions * 10**6).serve, trace))
            hits, busiest = replicated(trace, millions * 10**6, has_answers)
            shares = (pooled / total, hits / total, hits / pooled, busiest)
            print_row(name, f"{millions}M", *(f"{share:.1%}" for share in shares))


if __name__ == "__main__":
    main()
