"""A growing conversation is translated from where it had got to, and goes upstream as if it were translated afresh."""

import json
import random
from itertools import islice

import pytest
from msgspec import Raw
from msgspec.structs import replace

from backends.interface import Capabilities
from benchmarks.overhead_coding import coding_turns
from gateway.dialects import translations
from gateway.dialects.base import Target
from gateway.dialects.chat import to_messages
from gateway.dialects.chat.other_apis import in_the_backends_api
from gateway.dialects.hints import Hints, Mark
from gateway.dialects.quirks.table import QUIRKS
from gateway.dialects.reasoning import StateCollector, maker_of
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.table import DIALECTS
from gateway.dialects.translations import Part, Source, Translations
from gateway.failures import Declined

CHAT, MESSAGES, RESPONSES = PATHS = "/v1/chat/completions", "/v1/messages", "/v1/responses"
BACKENDS = [
    Capabilities("qwen", "llama.cpp"),
    Capabilities("gemma", "llama.cpp", needs_strict_roles=True),
    Capabilities("qwen", "vllm"),
    Capabilities("gpt-5", "openai"),
    Capabilities("deepseek-reasoner", "deepseek"),
    Capabilities("devstral", "mistral"),
    Capabilities("gemini-3", "gemini"),
    Capabilities("claude", "bedrock", {"reasoning": True, "assistant_prefill": False}),
]
WORKAROUNDS = [quirk.name for quirk in QUIRKS if quirk.edit] + ["without:cache_control", "without:messages.name"]
SEEDS = 30
SCHEMA = {"type": "object", "required": ["path"]}
IMAGE = "https://example.com/a.png"
BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


def text(rng):
    return rng.choice(["", "Yes.", f'{rng.random()} é"\n' * 30, f"{rng.random()} " * 60])


def call_id(rng):
    """Few, so that a result may belong to a call many turns earlier."""
    return rng.choice(["a", "b.c", "toolu_1", "abcdefghi", "x" * 50])


def seal(rng):
    collector = StateCollector(maker_of(rng.choice(BACKENDS)))
    collector.note_call(call_id(rng), {"google": {"thought_signature": "signed"}})
    return collector.seal()


def chat_item(rng):
    calls = [{"id": call_id(rng), "type": "function", "function": {"name": "read", "arguments": text(rng)[:4]}}]
    custom = {"id": call_id(rng), "type": "custom", "custom": {"name": "patch", "input": "+"}}
    calls += [custom] * (rng.random() < 0.1)
    return rng.choice([
        {"role": rng.choice(["system", "developer", "user", "assistant"]), "content": text(rng)},
        {"role": "user", "name": "me", "content": [{"type": "image_url", "image_url": {"url": IMAGE}}]},
        {"role": "assistant", "content": text(rng), "reasoning_content": text(rng), "tool_calls": []},
        {"role": "assistant", "tool_calls": calls, "extra_content": {"a": 1}},
        {"role": "assistant", "tool_calls": calls, "thinking_blocks": [{"thinking": "Hm.", "signature": "signed"}]},
        {"role": "tool", "tool_call_id": call_id(rng), "content": text(rng)},
    ])  # fmt: skip


def messages_item(rng):
    thought = {"type": "thinking", "thinking": text(rng), "signature": "c3Rva2VyOnN0YXRl" + seal(rng)}
    image = {"type": "image", "source": {"type": "url", "url": IMAGE}}
    return rng.choice([
        {"role": rng.choice(["system", "user", "assistant"]), "content": text(rng)},
        {"role": "assistant", "content": [thought, {"type": "tool_use", "id": call_id(rng), "name": "read"}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id(rng), "content": text(rng)}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id(rng), "content": [image]}]},
    ])  # fmt: skip


def responses_item(rng):
    summary, image = [{"type": "summary_text", "text": text(rng)}], {"type": "input_image", "image_url": IMAGE}
    return rng.choice([
        {"role": rng.choice(["developer", "user", "assistant"]), "content": text(rng)},
        {"role": rng.choice(["user", "assistant"]), "content": text(rng)},
        {"type": "reasoning", "summary": summary, "encrypted_content": rng.choice(["theirs", "stoker:" + seal(rng)])},
        {"type": "function_call", "call_id": call_id(rng), "name": "read", "arguments": "{}"},
        {"type": "function_call_output", "call_id": call_id(rng), "output": rng.choice([text(rng), [image]])},
        rng.choice([{"type": "web_search_call"}, {"type": "additional_tools", "tools": tools(rng, RESPONSES)}]),
    ])  # fmt: skip


def tools(rng, path):
    function = {"name": rng.choice(["read", "my.read"]), "description": str(rng.random()) * rng.choice([1, 300])}
    if path == CHAT:
        return [{"type": "function", "function": function}]
    return [function | ({"input_schema": SCHEMA} if path == MESSAGES else {"type": "function", "strict": True})]


def options(rng, path):
    output = {"type": "json_schema", "schema": SCHEMA}
    offered = {
        CHAT: {"response_format": rng.choice([output, {"type": "json_object"}]), "reasoning_effort": "low"},
        MESSAGES: {"system": text(rng), "output_format": output, "output_config": {"effort": "low"}},
        RESPONSES: {"instructions": text(rng), "text": {"format": output}, "reasoning": {"effort": "low"}},
    }[path] | {"tools": tools(rng, path)}
    return {name: value for name, value in offered.items() if rng.random() < 0.6}


def target(rng):
    workarounds = frozenset(rng.sample(WORKAROUNDS, rng.choice([0, 1, 6])))
    workarounds |= {"use_responses"} if rng.random() < 0.2 else set()
    hints = rng.choice([Hints()] * 6 + [Hints((Mark(0, None), Mark(3, 0))), Hints(for_an_hour=True)])
    return Target(rng.choice(BACKENDS), None, workarounds, {}, hints)


def with_breakpoint(item):
    content = item.get("content")
    return item | {"content": [{"type": "text", "text": content} | BREAKPOINT]} if isinstance(content, str) else item


def conversation(rng, path):
    """Its requests, each with a target. Now and then it is cut back or edited, or its options or targets change."""
    item = {CHAT: chat_item, MESSAGES: messages_item, RESPONSES: responses_item}[path]
    items, others, targets = [item(rng) for _ in range(12)], options(rng, path), [target(rng), target(rng)]
    indent = rng.choice([None, None, 1])
    for _ in range(10):
        match rng.randrange(12):
            case 0:
                items[rng.randrange(len(items))] = item(rng)
            case 1:
                items[-rng.randint(1, 5) :] = []
            case 2:
                others = options(rng, path)
            case 3:
                targets[0] = target(rng)
        items += [item(rng) for _ in range(rng.randint(1, 4))]
        history = {"input" if path == RESPONSES else "messages": [*items[:-1], with_breakpoint(items[-1])]}
        yield json.dumps(others | history, indent=indent).encode(), rng.choice(targets)


def sent(path, body, target, memo):
    parsed = DIALECTS[path].parse(body, memo)
    try:
        request = in_the_backends_api(parsed.dialect.request_for(parsed, target), target, parsed.translations)
    except Declined as refusal:
        return str(refusal)
    return json.loads(request.body), sorted(request.left_out), request.reader.tool_names


@pytest.mark.parametrize("path", PATHS)
def test_a_conversation_goes_upstream_as_if_each_turn_were_translated_whole(path, monkeypatch):
    requests = [request for seed in range(SEEDS) for request in conversation(random.Random(seed), path)]
    assert_the_same_in_parts_and_whole(path, requests, monkeypatch)


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
@pytest.mark.parametrize(
    "supports", [{"reasoning": True}, {"mid_conversation_system": True, "assistant_prefill": False}]
)
def test_so_does_one_that_goes_on_to_claude(path, supports, monkeypatch):
    claude = Capabilities("claude", "anthropic", supports, native=frozenset({"messages"}))
    requests = [
        (body, replace(target, capabilities=claude))
        for seed in range(SEEDS // 2)
        for body, target in conversation(random.Random(seed), path)
    ]
    results = assert_the_same_in_parts_and_whole(path, requests, monkeypatch)
    assert sum(not isinstance(each, str) for each in results) > len(results) / 4  # Claude takes no custom call


def test_a_turn_for_claude_translates_only_its_end_though_the_breakpoints_move(monkeypatch):
    lengths, mended_history = [], to_messages.mended_history
    monkeypatch.setattr(to_messages, "mended_history", lambda *it: lengths.append(len(it[0])) or mended_history(*it))
    claude, memo = Capabilities("claude", "anthropic", native=frozenset({"messages"})), SegmentMemo()
    for body in islice(coding_turns("chat/completions", random.Random(0)), 6):
        lengths.clear()
        count = len(json.loads(body)["messages"])
        marks = Mark(0, None), Mark(count - 3, None), Mark(count - 1, None)
        assert json.dumps(sent(CHAT, body, Target(claude, hints=Hints(marks)), memo)).count("ephemeral") == 3
    assert (count, sum(lengths)) == (34, 6)


def assert_the_same_in_parts_and_whole(path, requests, monkeypatch):
    memo = SegmentMemo()
    in_parts = [sent(path, *request, memo) for request in requests]
    monkeypatch.setattr(translations, "LEAST_BYTES", 2**40)
    for request, result in zip(requests, in_parts, strict=True):
        assert result == sent(path, *request, memo)
    return in_parts


def translated_counts(memory, turns):
    """How many items were translated at each turn, for conversations that are known by their first word."""
    counts = []

    def translate(items, before):
        counts[-1] += len(items)
        return Part(items)

    for name, length in turns:
        items = [f"{'user' if at % 2 == 0 else 'assistant'} {name} {'.' * 100}" for at in range(length)]
        history = Raw(json.dumps(items).encode())
        counts.append(0)
        memory.history(Source(history, lambda item: json.loads(bytes(item)).split()[0], translate, ()))
    return counts


def test_a_turn_translates_only_what_has_settled_since_the_last():
    turns = [("a", 101), ("b", 101), ("a", 103), ("a", 103), ("b", 111)]
    assert translated_counts(Translations(2**20), turns) == [99, 99, 2, 0, 10]


def test_the_oldest_translations_make_room_for_new_ones():
    turns = [*((name, 101) for name in range(100)), (99, 103), (0, 103)]
    assert translated_counts(Translations(2**20), turns)[-2:] == [2, 101]


@pytest.mark.parametrize(("endpoint", "items_a_turn"), [("messages", 2), ("responses", 3)])
def test_an_agent_that_changes_its_billing_block_breakpoint_or_metadata_is_translated_once(endpoint, items_a_turn):
    dialect, memo, lengths = DIALECTS[f"/v1/{endpoint}"], SegmentMemo(), []
    history = memo.translations.history

    def counting(source):
        def translate(items, before):
            lengths.append(len(items))
            return source.translate(items, before)

        return history(replace(source, translate=translate))

    memo.translations.history = counting
    for body in islice(coding_turns(endpoint, random.Random(0)), 10):
        dialect.request_for(dialect.parse(body, memo), Target(BACKENDS[1]))
    assert lengths[0] > 10
    assert lengths[1:] == [items_a_turn] * 9
