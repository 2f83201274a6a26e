"""One backend's refusal says nothing about the next, and the client hears the reason."""

import json

import pytest

from gateway.dialects.upstream_errors import failure_from
from gateway.failures import Overflow
from tests.support.gateways import HELLO, in_order, local, paid
from tests.support.upstreams import Turn

LM_STUDIO = (
    "Trying to keep the first 5610 tokens when context the overflows. "
    "However, the model is loaded with context length of only 4096 tokens, which is not enough."
)
NO_QUOTA = {"message": "You exceeded your current quota.", "type": "insufficient_quota", "code": "insufficient_quota"}


def as_json(value):
    return json.dumps(value).encode()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (as_json({"error": "no such thing"}), "no such thing"),
        (as_json([{"error": {"code": 400, "message": "no such thing"}}]), "no such thing"),
        (as_json({"detail": [{"loc": ["body", "n"], "msg": "too many"}]}), "body.n: too many"),
        (as_json({"object": "error", "message": {"detail": [{"msg": "too many"}]}}), "too many"),
        (as_json({"error": {"message": "Failed", "metadata": {"raw": '{"error": "why"}'}}}), "Failed: why"),
        (as_json({"errors": [{"message": "one"}, {"message": "two"}]}), "one; two"),
        (as_json("no such thing"), "no such thing"),
        (b"no such\nthing\n", "no such thing"),
        (b"<html><head><title>Blocked</title></head></html>", "Blocked"),
        (b"the key sk-abcdefghijklmnop may not", "the key … may not"),
        (b"too hot in /opt/engine/sampler.py", "too hot in …"),
        (b"", "no message"),
    ],
)
def test_the_reason_is_found_in_whatever_form_it_came(body, reason):
    assert failure_from(400, body).message == f"it answered 400: {reason}"


@pytest.mark.parametrize(
    "message",
    [
        LM_STUDIO,
        "The number of tokens to keep is greater than the context length (n_keep: 5610 >= n_ctx: 4096).",
        "This model's maximum prompt length is 4096 but the request contains 5610 tokens.",
        "Prompt contains 5610 tokens and 0 draft tokens, too large for model with 4096 maximum context length",
    ],
)
def test_an_overflow_is_known_with_its_counts(message):
    failure = failure_from(400, as_json({"error": message}))
    assert (type(failure), failure.prompt_tokens, failure.context) == (Overflow, 5610, 4096)


@pytest.mark.parametrize(
    "message",
    ["model 'm' not found", "The model `m` does not exist.", "model: m", "File Not Found", "404 page not found"],
)
def test_a_404_for_what_the_config_names_is_the_backends_fault(message):
    assert failure_from(404, as_json({"error": {"message": message}})).is_backends_fault


def test_a_refused_request_goes_on_and_the_most_telling_refusal_comes_back(start, engine, openai_api):
    gateway = start(backends={"small": local(engine), "big": paid(openai_api)}, routes=in_order("small", "big"))

    for status in (400, 403, 404, 413, 422):
        engine.script(Turn(status=status, error="Not like that."))
        assert gateway.chat().backend == "big", status

    engine.default = Turn(status=400, error="Files are not supported.")
    for status, error, code in [
        (404, "No such File object: file-1", "not_found"),
        (403, {"message": "Not in your region.", "code": "unsupported_region"}, "unsupported_region"),
        (429, NO_QUOTA, "insufficient_quota"),
        (402, "Insufficient Balance", "insufficient_quota"),
    ]:
        openai_api.script(Turn(status=status, error=error))
        reply, reason = gateway.chat(), error if isinstance(error, str) else error["message"]
        assert (reply.status, reply.json["error"]["code"]) == (status, code)
        assert reply.json["error"]["message"].startswith(f"big: it answered {status}: {reason}; small: ")
    assert reply.headers["x-should-retry"] == "false"
    assert [each["is_up"] for each in gateway.status()["backends"]] == [True, True]

    sent = len(openai_api.requests)
    private = gateway.chat(HELLO, {"x-stoker-local-only": "true"})
    assert (private.status, len(openai_api.requests)) == (400, sent)
