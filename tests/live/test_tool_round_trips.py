"""The real Granite model calls a tool and uses its result, in every dialect; real strict templates still work."""

import json
from pathlib import Path

import pytest

from gateway.config.starter import STARTER_MODEL
from tests.support.gateways import WEATHER, InProcess

pytestmark = pytest.mark.timeout(900)

GRANITE = {
    "engine": "llama.cpp",
    "model": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "context": 4096,
    "chat_template": str(Path(__file__).with_name("granite-tools.jinja")),
}
QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
RESULT = "It is 31 degrees and sunny in Paris."
TOOL = WEATHER["function"]


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    with InProcess(tmp_path_factory.mktemp("granite"), {"backends": {"granite": GRANITE}}) as gateway:
        yield gateway


@pytest.mark.parametrize("stream", [False, True])
def test_chat(granite, stream):
    def ask(messages, tool_choice):
        chat = granite.openai().chat.completions
        options = {"model": "auto", "messages": messages, "tools": [WEATHER], "tool_choice": tool_choice}
        if not stream:
            return chat.create(**options, temperature=0, max_tokens=80).choices[0].message
        with chat.stream(**options, temperature=0, max_tokens=80) as events:
            return events.get_final_completion().choices[0].message

    said = ask([QUESTION], "required")
    call = said.tool_calls[0]
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Paris"})
    result = {"role": "tool", "tool_call_id": call.id, "content": RESULT}
    assert "31" in ask([QUESTION, said, result], "auto").content


@pytest.mark.parametrize("stream", [False, True])
def test_responses(granite, stream):
    def ask(items, tool_choice):
        responses = granite.openai().responses
        options = {"model": "auto", "input": items, "tools": [{"type": "function", **TOOL}], "tool_choice": tool_choice}
        if not stream:
            return responses.create(**options, temperature=0, max_output_tokens=80)
        with responses.stream(**options, temperature=0, max_output_tokens=80) as events:
            return events.get_final_response()

    said = ask([QUESTION], "required").output
    (call,) = [item for item in said if item.type == "function_call"]
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Paris"})
    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    assert "31" in ask([QUESTION, *said, result], "auto").output_text


@pytest.mark.parametrize("stream", [False, True])
def test_messages(granite, stream):
    def ask(messages, choice):
        api = granite.anthropic().messages
        tools = [{"name": "weather", "description": TOOL["description"], "input_schema": TOOL["parameters"]}]
        options = {"model": "auto", "messages": messages, "tools": tools, "tool_choice": {"type": choice}}
        options |= {"max_tokens": 80, "extra_body": {"temperature": 0}}
        if not stream:
            return api.create(**options)
        with api.stream(**options) as events:
            return events.get_final_message()

    said = ask([QUESTION], "any")
    (call,) = [block for block in said.content if block.type == "tool_use"]
    assert (said.stop_reason, call.name, call.input) == ("tool_use", "weather", {"city": "Paris"})
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": RESULT}]}
    assert "31" in ask([QUESTION, {"role": "assistant", "content": said.content}, result], "auto").content[0].text


def test_a_named_tool_is_called_though_the_question_is_about_another(granite):
    joke = {"type": "function", "function": {"name": "joke", "parameters": {"type": "object", "properties": {}}}}
    named = {"type": "function", "function": {"name": "joke"}}
    reply = granite.chat([QUESTION], tools=[WEATHER, joke], tool_choice=named, temperature=0, max_tokens=80)
    assert {call["function"]["name"] for call in reply.json["choices"][0]["message"]["tool_calls"]} == {"joke"}


TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
FUSSY = {
    "refuses": "{% if m.role == 'system' and not loop.first %}{{ raise_exception('No.') }}{% endif %}" + TURN,
    "drops": "{% if m.role != 'system' or loop.first %}" + TURN + "{% endif %}",
}


@pytest.mark.parametrize("body", FUSSY.values(), ids=FUSSY)
def test_a_late_system_message_reaches_a_model_whose_template_has_no_place_for_it(launch, tmp_path, body):
    template = tmp_path / "template.jinja"
    template.write_text("{% for m in messages %}" + body + "{% endfor %}<|im_start|>assistant\n")
    gateway = launch(
        backends={"small": {"engine": "llama.cpp", "model": STARTER_MODEL, "chat_template": str(template)}}
    )
    messages = [{"role": "user", "content": "Hello."}, {"role": "system", "content": "Be brief. " * 100}]
    answer = gateway.anthropic().messages.create(model="auto", system="Be kind.", messages=messages, max_tokens=2)
    assert answer.usage.input_tokens > 300


def test_a_template_that_wants_ids_of_nine_characters_gets_them(launch, tmp_path):
    check = (
        "{% for m in messages if m.role == 'tool' and m.tool_call_id|length != 9 %}"
        "{{ raise_exception('Tool call IDs should be alphanumeric strings with length 9!') }}{% endfor %}"
    )
    template = tmp_path / "template.jinja"
    template.write_text(check + Path(GRANITE["chat_template"]).read_text())
    small = {"engine": "llama.cpp", "model": STARTER_MODEL, "chat_template": str(template), "tools": True}
    gateway = launch(backends={"small": small})
    call = {"id": "toolu_0123456789", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": call["id"], "content": RESULT}
    messages = [QUESTION, {"role": "assistant", "tool_calls": [call]}, result]

    replies = [gateway.chat(messages, max_tokens=2) for _ in range(2)]

    assert [(reply.status, len(gateway.record(reply.id)["attempts"])) for reply in replies] == [(200, 2), (200, 1)]
