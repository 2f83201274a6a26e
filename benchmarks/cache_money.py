"""What `cache.repair` saves a plain OpenAI chat client, at a scripted Anthropic that enforces the caching rules."""

import argparse
import copy
import re
import tempfile
from pathlib import Path

from benchmarks.cache_data import interleaved, print_head, print_row, records, turns_of
from tests.support.gateways import InProcess, claude
from tests.support.upstreams import CachingAnthropic, Turn

AT_ONCE = 8


class Replaying(CachingAnthropic):
    """It bills an answer as it does a prompt, by the word and the mark of punctuation, tool calls included."""

    def _begin_answer(self, request, turn):
        turn = super()._begin_answer(request, turn)
        said = " ".join([turn.text or "", *(part for call in turn.calls for part in call)])
        turn.extra["usage"]["output_tokens"] = len(re.findall(r"\w+|[^\w\s]", said))
        return turn


def apart(conversation: dict, number: int) -> dict:
    """With a first tool and a system prompt that no other conversation has."""
    own = copy.deepcopy(conversation)
    own["tools"][0]["function"]["description"] += f" Branch {number}."
    own["messages"][0]["content"] = f"Branch {number}.\n{own['messages'][0]['content']}"
    return own


def spent_usd(conversations: list[dict], repair: bool) -> float:
    requests = ([(each["tools"], *turn) for turn in turns_of(each["messages"])] for each in conversations)
    with tempfile.TemporaryDirectory() as folder, Replaying() as upstream:
        config = {"backends": {"sonnet": claude(upstream)}, "cache": {"repair": repair}, "budget": "none"}
        with InProcess(folder, config) as gateway:
            for tools, messages, answer in interleaved(requests, AT_ONCE):
                calls = [call["function"] for call in answer.get("tool_calls") or ()]
                upstream.default = Turn(answer["content"], [(call["name"], call["arguments"]) for call in calls])
                reply = gateway.chat(messages, tools=tools)
                if reply.status != 200:
                    raise RuntimeError(f"Stoker answered {reply.status}: {reply.body!r}")
            return gateway.request("/stoker/report").json["total"]["cost_usd"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only every Nth conversation")
    arguments = parser.parse_args()
    recorded = records(arguments.data, "conversations")[:: arguments.every]
    separate = [apart(each, number) for number, each in enumerate(recorded)]
    print_head("Conversations", "Without repair", "With repair", "Saved")
    for name, conversations in (("as recorded", recorded), ("sharing no preamble", separate)):
        without, repaired = (spent_usd(conversations, repair) for repair in (False, True))
        print_row(
            f"{len(conversations)} {name}", f"${without:.2f}", f"${repaired:.2f}", f"{1 - repaired / without:.1%}"
        )


if __name__ == "__main__":
    main()
