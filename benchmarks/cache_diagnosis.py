"""Whether misses get the right names: faults put into real conversations, against a simulated cache."""

import argparse
import re
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random

import msgspec

from benchmarks.cache_data import interleaved, print_head, print_row, records, turns_of
from benchmarks.cache_faults import FAULTS, Fault
from cache.config import CacheConfig
from cache.index import CacheId
from cache.monitor import Monitor, ReportedCounts
from cache.rules import ENGINE, OTHER_CLOUD
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.table import CHAT
from gateway.pipeline.fingerprint import Fingerprinter

AT_ONCE = 8
PROVIDER_MINIMUM_TOKENS = 1024
PROVIDER_LIFETIME_SECONDS = 300
SMALL_LOSS_TOKENS = 64


class Template:
    """A chat template and a tokenizer that share no code with Stoker. A token is one character of the result."""

    def __init__(self) -> None:
        self._vocabulary: dict[str, str] = {}
        self._line = cache(self._tokens)

    def _tokens(self, line: str) -> str:
        words, known = re.findall(r" ?[A-Za-z]{1,8}|\d{1,3}|[^\w\s]{1,2}|.|\n", line + "\n"), self._vocabulary
        return "".join([known.setdefault(word, chr(len(known))) for word in words])

    def text(self, text: str) -> str:
        return "".join(map(self._line, text.split("\n")))

    def message(self, message: dict) -> str:
        calls = [call["function"]["name"] + call["function"]["arguments"] for call in message.get("tool_calls") or ()]
        return self.text("\n".join([f"<{message['role']}>", message["content"] or "", *calls, "<end>"]))

    def prompt(self, body: dict, tools_first: bool) -> str:
        system, *turns = map(self.message, body["messages"])
        tools = self.text(b"\n".join(map(msgspec.json.encode, body["tools"])).decode())
        preamble = tools + system if tools_first else system + tools
        return preamble + self.text(body.get("tool_choice", "auto")) + "".join(turns)


def common_length(one: str, other: str) -> int:
    return bisect_left(range(1, len(one) + 1), True, key=lambda size: not other.startswith(one[:size]))


class PrefixCache:
    def __init__(self, minimum_tokens: int) -> None:
        self.held: list[str] = []
        self._minimum_tokens = minimum_tokens

    def serve(self, prompt: str, answer: str) -> int:
        at = bisect_left(self.held, prompt)
        cached = max((common_length(prompt, near) for near in self.held[max(at - 1, 0) : at + 1]), default=0)
        insort(self.held, prompt + answer)
        return cached if cached >= self._minimum_tokens else 0


def requests(conversation: dict, number: int, fault: Fault, seed: int) -> Iterator[tuple[int, bool, dict, dict]]:
    """A faulty conversation is followed for two turns past a seeded place, and an untouched one to its end."""
    turns, source = turns_of(conversation["messages"]), f"{seed} {number} {fault.form}"
    place = Random(f"place {source}").randrange(1, len(turns))
    for turn, (messages, answer) in enumerate(turns[: place + 3] if fault.cause else turns):
        body = {"model": "auto", "tools": conversation["tools"], "messages": list(messages)}
        if fault.edit and (fault.every_turn or turn >= place):
            fault.edit(body, Random(source), turn, len(turns[place - 1][0]))
        yield number, turn == place, body, answer


def outcomes(conversations: list[dict], fault: Fault, seed: int) -> Iterator[tuple[str | None, str | None, int]]:
    """For each turn that has one right answer: that, Stoker's, and the tokens that were really lost."""
    monitor, memo, template, config = Monitor(), SegmentMemo(), Template(), CacheConfig(repair=False)
    minimum_tokens = PROVIDER_MINIMUM_TOKENS * fault.is_cloud
    caches = {name: PrefixCache(minimum_tokens) for name in "ab"}
    now, epoch, last_prompts, struck, moved = 0.0, 0, {}, set(), set()
    lines = (requests(each, number, fault, seed) for number, each in enumerate(conversations))
    for number, is_place, body, answer in interleaved(lines, AT_ONCE):
        now += 0.01
        if is_place or fault.every_turn:
            struck.add(number)
        if is_place and fault.event == "switch":
            moved.add(number)
        elif is_place and fault.event:
            caches["a"].held.clear()
            struck.update(last_prompts)
            epoch += fault.event == "restart"
            now += (PROVIDER_LIFETIME_SECONDS + 1) * (fault.event == "idle")
        backend = "b" if number in moved else "a"
        prompt, said = template.prompt(body, fault.is_cloud), template.message(answer)
        cached = caches[backend].serve(prompt, "" if fault.is_cloud else said)

        parsed, fingerprinter = CHAT.parse(msgspec.json.encode(body), memo), Fingerprinter(monitor, memo)
        _, fingerprint = fingerprinter.analyze(parsed, config, None, None, str(now))
        fingerprinter.commit(fingerprint)
        match = fingerprint.match
        cache_id = CacheId((backend, "model"), 0, epoch, OTHER_CLOUD if fault.is_cloud else ENGINE)
        start = answer["content"] or "".join(each["function"]["name"] for each in answer.get("tool_calls", ())[:1])
        report = ReportedCounts(len(prompt), cached, len(said), start)
        miss = monitor.settle(match, monitor.predict(match, cache_id, now, {}, False), report, now)

        named, before = miss and miss.cause, last_prompts.get(number)
        if before is not None:
            is_faulty = number in struck and (cached < len(before) or not prompt.startswith(before))
            yield fault.cause if is_faulty else None, named, min(len(before), len(prompt)) - cached
        elif fault.cause == "first_seen":
            yield fault.cause, named, len(prompt) - cached
        elif cached and not fault.every_turn:
            yield None, named, 0
        last_prompts[number] = prompt
        struck.discard(number)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cause", nargs="*", help="only these")
    arguments = parser.parse_args()
    conversations = records(arguments.data, "conversations")
    large = f"Of those losing {SMALL_LOSS_TOKENS} tokens or more"
    print_head("Cause", "Form", "Faults", "Named rightly", large, "Otherwise", "False alarms")
    for fault in (each for each in FAULTS if not arguments.cause or each.cause in arguments.cause):
        found = list(outcomes(conversations, fault, arguments.seed))
        faults = [(named, lost) for truth, named, lost in found if truth]
        rights = (
            [named == fault.cause for named, lost in faults if lost >= least] for least in (-1e9, SMALL_LOSS_TOKENS)
        )
        shares = (f"{sum(each) / len(each):.1%}" if each else "" for each in rights)
        wrong = Counter(named or "a hit" for named, _ in faults if named != fault.cause)
        alarms = [bool(named) for truth, named, _ in found if not truth]
        otherwise = ", ".join(f"{count} {named}" for named, count in wrong.most_common())
        print_row(fault.cause or "", fault.form, len(faults), *shares, otherwise, f"{sum(alarms)} of {len(alarms)}")


if __name__ == "__main__":
    main()
