"""A short run of benchmarks/cache_live.py, on made-up text."""

import pytest

from benchmarks import cache_live as live
from tests.live.conftest import MODEL
from tests.support.gateways import InProcess

pytestmark = pytest.mark.timeout(600)


def tool(name, description):
    parameters = {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


RULES = (
    "You help the readers of a small library. Look a book up before you promise it, and never lend more than three at "
    "once. A loan lasts a fortnight, and may be renewed if nobody else is waiting for the book. Maps and newspapers "
    "stay in the reading room. Be brief, and say so plainly when you do not know."
)
TALK = [
    *("Do you have anything about lighthouses?", "We have two books on them."),
    *("May I borrow the shorter one?", "Yes, for a fortnight."),
    *("And could I keep it longer?", "If nobody is waiting."),
    *("Where are the maps?", "In the reading room."),
]
CONVERSATION = {
    "tools": [tool("find", "Look a book up."), tool("lend", "Lend a book out."), tool("renew", "Extend a loan.")],
    "messages": [
        {"role": "system", "content": RULES},
        *({"role": ("user", "assistant")[at % 2], "content": words} for at, words in enumerate(TALK)),
    ],
}


def llama_cpp(folder):
    template = live.template_in(folder, "tools-last")
    return {"engine": "llama.cpp", "model": MODEL, "context": 4096, "chat_template": template, "args": ["-t", "1"]}


@pytest.mark.parametrize("engine", ["llama.cpp", "sglang"])
def test_misses_are_foreseen_named_and_repaired(engine, request, tmp_path):
    backend = llama_cpp(tmp_path)
    if engine == "sglang":
        backend = request.getfixturevalue("sglang_backend")
        args = [*backend["args"], "--tool-call-parser", "qwen"]
        backend = backend | {"chat_template": live.template_in(tmp_path, "tools-first"), "args": args}
    with InProcess(tmp_path, live.configured(backend, repair=False)) as gateway:
        replays = {}
        for name, (label, (fault, cause)) in zip(live.NAMES, live.FAULTS.items(), strict=True):
            replays[label] = served = live.replay(gateway, [CONVERSATION], name, fault)
            assert [each.cause for each in served[1:]] == [cause] * 3, served
        live.set_repair(gateway, True)
        repaired = live.replay(gateway, [CONVERSATION], "Front", live.shuffled_tools)

    assert all(each.is_predicted() for each in replays["Clean"][1:] + repaired[1:])
    last_turns = [served[-1] for served in replays.values()]  # by then the template has been learned
    assert all(each.is_predicted(slack_tokens=24) for each in last_turns), last_turns
    shuffled, clean = (live.hit_rate(replays[label][1:]) for label in ("Shuffled tools", "Clean"))
    assert live.hit_rate(repaired[1:]) >= 0.95 * clean > shuffled


@pytest.mark.parametrize("persist", [False, True])
def test_the_first_turn_after_a_restart_hits_only_with_persist(tmp_path, persist):
    gateway = InProcess(tmp_path, live.configured(llama_cpp(tmp_path), persist=persist))
    served = live.across_a_restart(gateway, CONVERSATION)
    assert served.cached_tokens > 0.9 * served.prompt_tokens if persist else served.cached_tokens == 0
