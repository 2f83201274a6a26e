"""Signatures and encrypted reasoning go back to the model that made them, and to no other."""

import base64
import contextlib
import json
import random

import pytest

from backends.cloud.litellm_signatures import call_for_litellm, call_from_litellm
from backends.interface import Capabilities
from gateway.dialects.base import Target
from gateway.dialects.chat.chunk import Choice, Delta
from gateway.dialects.chat.dialect import outgoing
from gateway.dialects.messages.from_chat import FromChat
from gateway.dialects.reasoning import StateCollector, maker_of, unsealed
from gateway.failures import Failure
from tests.support.conversations import CONVERSATIONS
from tests.support.gateways import HELLO, InThread, local
from tests.support.providers import VLLM, Gemini, OpenRouter
from tests.support.upstreams import Turn

THOUGHT = "The user wants the weather."
CALLING = Turn("I will look.", [("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})], reasoning=THOUGHT)
MAKER = Capabilities(model="m", server="openrouter")
DUMMY = {"google": {"thought_signature": Gemini.DUMMIES[0]}}
every_dialect = pytest.mark.parametrize("dialect", CONVERSATIONS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


class LateSigner(Gemini):
    """Its signature follows the calls, in an event of its own."""

    def call_deltas(self, calls):
        for index, call in enumerate(calls):
            yield {"tool_calls": [{name: call[name] for name in ("id", "type", "function")} | {"index": index}]}
        yield {"tool_calls": [{"index": 0, "extra_content": calls[0]["extra_content"]}]}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Two gateways that share nothing: one gives an answer, and the other is sent it back."""
    with contextlib.ExitStack() as stack:
        kinds = (Gemini, LateSigner, OpenRouter, VLLM)
        copies = {kind.__name__.lower(): stack.enter_context(kind(CALLING)) for kind in kinds}
        backends = {name: local(copy, model=f"model-{number}") for number, (name, copy) in enumerate(copies.items())}
        config = {"backends": backends, "routes": {f"to-{name}": {"backends": [name]} for name in copies}}
        yield [stack.enter_context(InThread(tmp_path_factory.mktemp("state"), config)) for _ in range(2)], copies


def sent_back(world, dialect, stream, maker, taker=None, **options):
    (first, second), copies = world
    conversation = CONVERSATIONS[dialect](first, **options).say("What is the weather?")
    conversation.step(f"to-{maker}", stream)
    conversation.gateway = second
    conversation.step(f"to-{taker or maker}", stream)
    return copies[taker or maker].requests[-1].json["messages"][1]


@every_dialect
@streamed_or_not
def test_geminis_signature_goes_back_on_its_call(world, dialect, stream):
    calls = sent_back(world, dialect, stream, "gemini")["tool_calls"]
    assert [call.get("extra_content") for call in calls] == [Gemini.signed(calls[0]), None]


@every_dialect
def test_a_signature_that_comes_after_its_call_goes_back_too(world, dialect):
    call = sent_back(world, dialect, True, "latesigner")["tool_calls"][0]
    assert call["extra_content"] == Gemini.signed(call)


@pytest.mark.parametrize(("expects_thinking", "kinds"), [(False, ["text"]), (True, ["thinking", "text"])])
def test_a_plain_answer_gets_a_block_for_its_state_only_if_thinking_was_asked_for(expects_thinking, kinds):
    message = {"content": "Four.", "reasoning_details": [{"type": "reasoning.encrypted", "data": "ZGF0YQ=="}]}
    reader = FromChat("m", 1, expects_thinking=expects_thinking)
    answer = json.loads(reader.whole(json.dumps({"choices": [{"message": message}]}).encode()))
    assert [block["type"] for block in answer["content"]] == kinds


@every_dialect
@streamed_or_not
def test_openrouters_details_go_back_whole(world, dialect, stream):
    assert sent_back(world, dialect, stream, "openrouter")["reasoning_details"] == [OpenRouter.detail(THOUGHT)]


@every_dialect
@streamed_or_not
def test_a_thought_goes_back_under_the_name_that_it_came_by(world, dialect, stream):
    assert sent_back(world, dialect, stream, "vllm")["reasoning"] == THOUGHT


@every_dialect
def test_gemini_gets_the_dummy_where_a_client_dropped_the_signature(world, dialect):
    assert sent_back(world, dialect, False, "gemini", forgetful=True)["tool_calls"][0]["extra_content"] == DUMMY


@pytest.mark.parametrize("dialect", ["messages", "responses"])
def test_another_model_gets_the_thought_without_the_state(world, dialect):
    message = sent_back(world, dialect, True, "openrouter", "vllm")
    assert (THOUGHT in message.values(), "reasoning_details" in message) == (True, False)


def test_a_signature_that_gemini_refuses_is_replaced_by_the_dummy(world):
    (gateway, _), copies = world
    conversation = CONVERSATIONS["chat"](gateway).say("What is the weather?")
    conversation.step("to-gemini", False)
    call = conversation.history[1]["tool_calls"][0]
    own, call["extra_content"] = call["extra_content"], {"google": {"thought_signature": "b3RoZXI="}}
    conversation.step("to-gemini", False)
    assert copies["gemini"].requests[-1].json["messages"][1]["tool_calls"][0]["extra_content"] == DUMMY
    call["extra_content"] = own
    conversation.step("to-gemini", False)
    assert copies["gemini"].requests[-1].json["messages"][1]["tool_calls"][0]["extra_content"] == own


def fitted(message, **capabilities):
    body, _ = outgoing({"messages": [*HELLO, message]}, False, Target(Capabilities(**capabilities)))
    return json.loads(body)["messages"][1]


CALL = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
SIGNED = CALL | {"extra_content": Gemini.signed(CALL)}


def test_a_model_named_gemini_gets_the_dummy_without_refusing_first():
    message = fitted({"role": "assistant", "tool_calls": [CALL]}, model="gemini-3-flash", server="openai-compatible")
    assert message["tool_calls"] == [CALL | {"extra_content": DUMMY}]


def test_vllm_gets_another_models_thought_under_the_name_that_it_reads():
    assert fitted({"role": "assistant", "reasoning_content": THOUGHT}, server="vllm")["reasoning"] == THOUGHT


def test_a_strict_server_gets_no_state():
    plain = {"role": "assistant", "content": "Look.", "tool_calls": [CALL]}
    signed = plain | {"tool_calls": [SIGNED], "reasoning_details": [OpenRouter.detail(THOUGHT)]}
    assert fitted(signed, server="groq") == plain


def test_a_signature_passes_through_litellm_and_leaves_the_id_short():
    theirs = call_for_litellm(SIGNED)
    signature = theirs["provider_specific_fields"]["thought_signature"]
    assert call_from_litellm(theirs | {"id": f"{CALL['id']}__thought__{signature}"}) == SIGNED


@pytest.mark.parametrize(("maker", "is_taken"), [("anthropic.claude-opus-4", True), ("gemini-2.5-pro", False)])
def test_claude_gets_the_signed_thinking_of_any_claude_and_of_no_other(maker, is_taken):
    collector = StateCollector(maker_of(Capabilities(model=maker)))
    delta = Delta(thinking_blocks=[{"type": "thinking", "thinking": THOUGHT, "signature": "c2ln"}])
    collector.note(Choice(message=delta), delta)
    state = unsealed([collector.seal()], Capabilities(model="claude-sonnet-4-5"))
    assert state.thinking_blocks == (delta.thinking_blocks if is_taken else [])


@pytest.mark.parametrize("seed", range(20))
def test_blocks_come_back_whole_wherever_the_stream_and_the_seals_cut_them(seed):
    chance = random.Random(seed)
    collector, seals, blocks = StateCollector(maker_of(MAKER)), [], []
    for number in range(chance.randint(1, 5)):
        pieces = [f"{number}é{piece} " for piece in range(chance.randint(1, 4))]
        text = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": chance.choice([0, number])}
        encrypted = {"type": "reasoning.encrypted", "data": f"data{number}", "index": 0}
        fragments = [*(text | {"text": piece} for piece in pieces), text | {"signature": f"sig{number}"}]
        block, fragments = chance.choice(
            [(text | {"text": "".join(pieces), "signature": f"sig{number}"}, fragments), (encrypted, [encrypted])]
        )
        blocks.append(block)
        for fragment in fragments:
            delta = Delta(reasoning_details=[fragment])
            collector.note(Choice(delta=delta), delta)
            seals += [collector.seal()] if chance.random() < 0.3 else []
    assert unsealed([*seals, collector.seal()], MAKER).reasoning_details == blocks


@pytest.mark.parametrize("document", [b"{", b"7", b'{"call_extras": [1]}', b"[" * 5000 + b"]" * 5000], ids=len)
def test_a_damaged_seal_is_the_clients_error(document):
    with pytest.raises(Failure) as raised:
        unsealed([base64.b64encode(document).decode()], MAKER)
    assert raised.value.status == 400
