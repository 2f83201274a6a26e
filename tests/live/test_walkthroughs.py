"""The manual's walk-throughs, run as they are printed."""

import json
import re
from collections import Counter
from datetime import date

from tests.support.agents import CLAUDE_CODE_IS_QUIET, claude_code
from tests.support.batches import read
from tests.support.upstreams import Turn
from tests.support.walkthroughs import Reader


def test_a_coding_agent_on_a_laptop(tmp_path, stack, engine, anthropic_api):
    upstreams = {"local": engine, "anthropic": anthropic_api}
    reader = Reader(tmp_path, stack, upstreams, [claude_code()], TMPDIR=str(tmp_path), **CLAUDE_CODE_IS_QUIET)
    anthropic_api.default, engine.default = Turn("From the cloud."), Turn("From the laptop.")

    printed = reader.follow("walkthrough-agent.md")

    assert re.findall(r"From the (\w+)\.", printed) == ["cloud", "laptop"]


def test_a_labelled_batch_at_a_target(tmp_path, stack, openai_api):
    is_right_until = {"gpt-6-luna": 23, "gpt-6.2-sol": 30, "gpt-6.3-astra": 31}  # a day of the month

    def weekday(request):
        day = date.fromisoformat(re.search(rb"\d{4}-\d\d-\d\d", request.body)[0].decode())
        return Turn(f"{day:%A}" if day.day <= is_right_until[request.json["model"]] else "Noday")

    openai_api.default = weekday
    reader = Reader(tmp_path, stack, {"openai": openai_api})

    reader.follow("walkthrough-batch.md")

    answers = read(reader.folder / "answers.jsonl")
    assert Counter(each["stoker"]["backend"] for each in answers) == {"medium": 300}


def test_a_team_moving_from_litellm(tmp_path, stack, openai_api, anthropic_api):
    reader = Reader(tmp_path, stack, {"openai": openai_api, "anthropic": anthropic_api})

    printed = reader.follow("walkthrough-litellm.md")

    answers = [json.loads(line) for line in printed.splitlines() if line.startswith('{"id"')]
    assert [each["choices"][0]["message"]["content"] for each in answers] == ["Hello."]
    assert len(openai_api.requests) == 1
