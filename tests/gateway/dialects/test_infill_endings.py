"""A fill-in-the-middle answer ends for the same reasons as a chat answer."""

import json

import pytest

from gateway.dialects.infill.answer import read_completion
from gateway.failures import Failure


def ended_by(reason):
    return read_completion(json.dumps({"choices": [{"text": "x", "finish_reason": reason}]}).encode())


def test_an_answer_that_was_cut_off_says_so():
    assert ended_by("max_tokens").finish_reason == "length"


def test_an_answer_that_the_provider_gave_up_on_fails():
    with pytest.raises(Failure, match="gave up"):
        ended_by("insufficient_system_resource")
