"""Ways to break a cache. An edit changes a request in place, and makes the same choices for the same seed."""

import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random

Edit = Callable[[dict, Random, int, int], None]
"""Given a body, its conversation's seeded source, the turn, and how many messages the turn before the fault had."""


@dataclass(frozen=True)
class Fault:
    cause: str | None
    form: str
    edit: Edit | None = None
    every_turn: bool = False
    """The edit is made from the first turn on, and differs each time. Otherwise it is made once, and stays."""
    event: str | None = None
    """What befalls the backend instead."""
    is_cloud: bool = False


def stamped(text: Callable[[Random, int], str], at: int, share: float) -> Edit:
    """A line put into one message, this share of the way down."""

    def edit(body, random, turn, known):
        lines = body["messages"][at]["content"].split("\n")
        lines.insert(round(share * len(lines)), text(random, turn))
        body["messages"][at] = body["messages"][at] | {"content": "\n".join(lines)}

    return edit


def clock(layout: str, step_seconds: int) -> Callable[[Random, int], str]:
    start = datetime(2025, 1, 1)
    return lambda random, turn: (start + timedelta(0, random.random() * 3e7 + turn * step_seconds)).strftime(layout)


def identifier(form: Callable[[Random], object]) -> Callable[[Random, int], str]:
    return lambda random, turn: f"Request id: {form(Random(random.random() + turn))}"


def shuffled_keys(value, random):
    if isinstance(value, dict):
        return {name: shuffled_keys(value[name], random) for name in random.sample(list(value), len(value))}
    return [shuffled_keys(item, random) for item in value] if isinstance(value, list) else value


def reordered_json(text, random):
    separators = (", ", ": ") if '": ' in text else (",", ":")
    return json.dumps(shuffled_keys(json.loads(text), random), separators=separators)


def tool_keys(body, random, turn, known):
    body["tools"] = shuffled_keys(body["tools"], random)


def argument_keys(body, random, turn, known):
    def reordered(call):
        arguments = reordered_json(call["function"]["arguments"], random)
        return call | {"function": call["function"] | {"arguments": arguments}}

    for at, message in enumerate(body["messages"][:known]):
        if calls := message.get("tool_calls"):
            body["messages"][at] = message | {"tool_calls": [reordered(call) for call in calls]}


def result_keys(body, random, turn, known):
    for at, message in enumerate(body["messages"][:known]):
        if message["role"] == "tool" and message["content"].startswith(("{", "[")):
            body["messages"][at] = message | {"content": reordered_json(message["content"], random)}


def tool_order(body, random, turn, known):
    body["tools"] = random.sample(body["tools"], len(body["tools"]))


def tools_changed(body, random, turn, known):
    tools, at = body["tools"], random.randrange(len(body["tools"]))
    function = tools[at]["function"]
    changes = ({"description": f"{function['description']} Ask first."}, {"name": f"{function['name']}_v2"})
    reworded, renamed = (tools[at] | {"function": function | change} for change in changes)
    body["tools"] = tools[:at] + random.choice([[], [reworded], [renamed], [tools[at], renamed]]) + tools[at + 1 :]


def system_changed(body, random, turn, known):
    lines = body["messages"][0]["content"].split("\n")
    at = random.choice([at for at, line in enumerate(lines) if line])
    lines[at : at + 1] = random.choice([[], ["Be brief.", lines[at]], [f"{lines[at]} Allow 2 exceptions."]])
    body["messages"][0] = {"role": "system", "content": "\n".join(lines)}


def message_rewritten(body, random, turn, known):
    at = random.choice([at for at in range(1, known) if body["messages"][at]["content"]])
    text = body["messages"][at]["content"]
    content = random.choice(["[removed]", f"{text[: len(text) // 2]} [cut]", f"Correction: {text}"])
    body["messages"][at] = body["messages"][at] | {"content": content}


def oldest_dropped(body, random, turn, known):
    del body["messages"][1 : 1 + known // 4 * 2]


def settings_changed(body, random, turn, known):
    body["tool_choice"] = "required"


def short_preamble(body, random, turn, known):
    body["tools"] = []
    body["messages"][0] = {"role": "system", "content": body["messages"][0]["content"][:400]}


def new_preamble(body, random, turn, known):
    words = body["messages"][0]["content"].split()
    body["messages"][0] = {"role": "system", "content": " ".join(random.sample(words, len(words)))}
    functions = [{"name": f"do_{at}", "description": " ".join(random.sample(words, 40))} for at in range(5)]
    body["tools"] = [{"type": "function", "function": function} for function in functions]


ISO = clock("Now: %Y-%m-%dT%H:%M:%S.%fZ", 7)
UUID = identifier(lambda random: uuid.UUID(int=random.getrandbits(128)))
TOKEN = identifier(
    lambda random: "req_" + "".join(random.choices("abcdefghjkmnpqrstuvwxyzABCDEFGHJKLMN0123456789", k=12))
)
VOLATILE = {
    "ISO time, top of the system prompt": stamped(ISO, 0, 0),
    "date in words, middle": stamped(clock("Today is %A, %B %d, %Y, %I:%M %p.", 40_000), 0, 0.5),
    "UUID, end": stamped(UUID, 0, 1),
    "random token, top": stamped(TOKEN, 0, 0),
    "counter, middle": stamped(lambda random, turn: f"This is step {turn + 1} of 50.", 0, 0.5),
    "ISO time, first user message": stamped(ISO, 1, 0),
}
FAULTS = [
    Fault(None, "untouched, engine"),
    Fault(None, "untouched, provider", is_cloud=True),
    Fault("first_seen", "a preamble of its own", new_preamble, every_turn=True),
    *(Fault("volatile_text", form, edit, every_turn=True) for form, edit in VOLATILE.items()),
    Fault("key_order", "in tools", tool_keys),
    Fault("key_order", "in calls' arguments", argument_keys),
    Fault("key_order", "in results", result_keys),
    Fault("tool_order", "shuffled", tool_order),
    Fault("tools_changed", "one added, dropped, renamed or reworded", tools_changed),
    Fault("system_changed", "a line added, dropped or extended", system_changed),
    Fault("history_edited", "a message rewritten", message_rewritten),
    Fault("history_edited", "the older half dropped", oldest_dropped),
    Fault("settings_changed", "`tool_choice`", settings_changed, is_cloud=True),
    Fault("backend_switched", "to a second engine", event="switch"),
    Fault("expired", "everyone idles", event="idle", is_cloud=True),
    Fault("engine_restarted", "under all conversations", event="restart"),
    Fault("below_minimum", "a short preamble", short_preamble, every_turn=True, is_cloud=True),
    Fault("evicted", "the cache is emptied unannounced", event="flush"),
]
