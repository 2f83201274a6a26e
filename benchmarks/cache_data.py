"""What the cache benchmarks share: reading the data, interleaving conversations, and printing a table."""

import gzip
import json
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path


def records(folder: Path, name: str) -> list[dict]:
    with gzip.open(folder / f"{name}.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def turns_of(messages: list[dict]) -> list[tuple[list[dict], dict]]:
    """Each request's messages, with the answer that it got."""
    return [(messages[:at], message) for at, message in enumerate(messages) if message["role"] == "assistant"]


def interleaved(conversations: Iterable[Iterable], at_once: int) -> Iterator:
    """A request from each in turn. When one ends, the next begins."""
    waiting = map(iter, conversations)
    live = deque(islice(waiting, at_once))
    while live:
        conversation = live.popleft()
        if (request := next(conversation, None)) is None:
            live.extend(islice(waiting, 1))
        else:
            yield request
            live.append(conversation)


def print_head(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
