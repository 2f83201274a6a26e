"""Servers that answer a prompt of which they have read only a part."""

import random

import pytest

from gateway.pipeline.cut_prompts import limit_that_cut
from gateway.pipeline.prompt_counts import Counts, least_tokens
from tests.support.gateways import in_order, local
from tests.support.upstream_base import Tokens, Turn
from tests.support.upstream_openai import OpenAIUpstream


def said(role, tokens, word="cat"):
    return {"role": role, "content": f" {word}" * tokens}


def size(messages):
    return sum(len(each["content"].split()) + 3 for each in messages)


def as_ollama_reads(request):
    """It keeps the latest messages that fit, and cuts the last if that alone does not."""
    messages = request.json["messages"]
    kept = next((messages[at:] for at in range(len(messages)) if size(messages[at:]) <= 4096), messages[-1:])
    return Turn("From a part.", usage=Tokens(min(size(kept), 4096), 3))


class Ollama(OpenAIUpstream):
    def pages(self):
        loaded = {"models": [{"name": "small:latest", "context_length": 4096}]}
        return {"/v1/models": {"data": [{"id": "small:latest", "owned_by": "library"}]}, "/api/ps": loaded}


def test_a_cut_prompt_is_moved_and_the_limit_is_learned_whatever_the_config_says(start, engine, second_engine, caplog):
    engine.default = as_ollama_reads
    backends = {"small": local(engine, context=32768), "big": local(second_engine)}
    gateway = start(backends=backends, routes=in_order("small", "big"))
    assert gateway.chat([said("user", 3000, "dog")]).backend == "small"
    moved = gateway.chat([said("user", 5610)])
    assert [each.get("error") for each in gateway.record(moved.id)["attempts"]] == ["context_overflow", None]
    assert gateway.backend("small")["context"] == 4096
    assert "small cuts prompts that are over about 4096 tokens" in caplog.text and "larger context" in caplog.text
    assert gateway.chat([said("user", 5000, "hen")]).backend == "big"
    assert len(engine.requests) == 2


def test_a_stream_that_has_gone_out_ends_in_an_overflow(start, engine):
    engine.default = as_ollama_reads
    history = [said("user", 3000), said("assistant", 1000), said("user", 1500)]
    body = start(backends={"small": local(engine)}).chat(history, stream=True).body
    assert b"context_length_exceeded" in body and b"[DONE]" not in body


def test_ollamas_stream_is_held_and_the_loss_of_one_short_message_is_noticed(start, stack, second_engine):
    ollama = stack.enter_context(Ollama(as_ollama_reads))
    gateway = start(backends={"small": local(ollama), "big": local(second_engine)}, routes=in_order("small", "big"))
    history = [said("user", 100), said("assistant", 10), said("user", 3925)]
    assert gateway.chat(history, stream=True).backend == "small"
    moved = gateway.chat([*history, said("assistant", 3, "a"), said("user", 60, "a")], stream=True)
    assert moved.backend == "big" and b"part" not in moved.body
    assert len(ollama.requests) == 2


@pytest.mark.parametrize(
    "turns", [[(5000, 5003), (1500, 1506), (3000, 3006)], [(5000, 5003), (20, 26), (20, 3000)]], ids=["hits", "evicted"]
)
def test_a_server_that_counts_only_uncached_tokens_raises_no_alarm(start, engine, turns):
    gateway, history = start(backends={"small": local(engine)}), []
    for tokens, counted in turns:
        history.append(said("user", tokens))
        engine.script(Turn(usage=Tokens(counted, 1)))
        assert gateway.chat(history).status == 200
        history.append(said("assistant", 1))
    assert gateway.backend("small")["context"] is None


@pytest.mark.parametrize(
    ("reported", "estimated", "least", "longest", "is_known_to_cut", "limit"),
    [
        (4096, 5610, 0, 0, False, 4096),
        (4096, 1500, 0, 0, False, 4096),  # digits
        (8191, 12000, 0, 5000, False, 8192),
        (4095, 4200, 0, 0, False, None),
        (4096, 4200, 0, 6000, False, None),  # it has read more before
        (3100, 9000, 7000, 0, False, 4096),
        (3100, 9000, 2900, 0, False, None),  # long words, or runs of spaces
        (12, 9000, 7000, 0, False, None),  # a server that does not count
        (12, 9000, 7000, 0, True, 4096),
        (300, 900, 800, 5000, True, None),
    ],
)
def test_what_counts_show(reported, estimated, least, longest, is_known_to_cut, limit):
    counts = Counts(reported, estimated, least)
    assert limit_that_cut(counts, None, longest, is_known_to_cut=is_known_to_cut, counts_cached_tokens=False) == limit


def test_no_text_is_said_to_have_more_tokens_than_it_has_pieces():
    rng, pieces = random.Random(1), ["word", " information", "\n\n", " " * 40, "-" * 70, " 123", "_name", "语言", "'s"]
    for _ in range(200):
        chosen = rng.choices(pieces, k=rng.randrange(60))
        assert least_tokens("".join(chosen).encode()) <= len(chosen)
    assert least_tokens(b"one, two " * 100) == 270


def test_padding_and_small_images_do_not_rule_out_a_prompt_that_fits(start, engine, second_engine):
    judge = {"engine": "vllm", "url": local(second_engine)["url"], "context": 2048}
    gateway = start(backends={"cuts": local(engine, context=2048), "judges": judge})
    padded = [{"role": "user", "content": f"| a{' ' * 500}|\n|{'-' * 500}|\n" * 20}]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    engine.default = second_engine.default = lambda request: Turn(usage=Tokens(700, 1))
    assert [gateway.chat(padded, model=name).status for name in ("cuts", "judges")] == [200, 200]
    assert gateway.chat([{"role": "user", "content": [image] * 8}], model="judges").status == 200
    assert [gateway.chat([said("user", 5000)], model=name).status for name in ("cuts", "judges")] == [400, 400]


def test_ollamas_loss_of_messages_is_noticed_in_a_language_without_spaces(start, stack):
    ollama = stack.enter_context(Ollama(lambda request: Turn(usage=Tokens(3900, 1))))
    history = [{"role": role, "content": "语言" * 300} for role in ("user", "assistant") * 10]
    reply = start(backends={"small": local(ollama)}).chat([*history, said("user", 1)])
    assert reply.json["error"]["code"] == "context_length_exceeded"
