import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.checks.answer import Answer, ExpectedForm, ToolCall
from gateway.checks.schemas import fits
from gateway.checks.tool_calls import fault_in_calls
from tests.support.checks import faults_of
from tests.support.properties import seeded

EXPECTED = ExpectedForm(tools={"weather": {"type": "object"}, "time": None})


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(f"| row {number} | 0 | 0 | 0 |" for number in range(200)),
        "=" * 80 + "\nA title\n" + "Some prose that goes on. " * 5,
        "la " * 100,
    ],
)
def test_tables_rules_and_refrains_are_not_loops(text):
    assert faults_of(Answer(text, []), ExpectedForm())["complete"] is None


@pytest.mark.parametrize(
    ("text", "leaks"),
    [
        ('{"name": "weather", "arguments": {}}', True),
        ('```json\n[{"name": "weather", "parameters": {}}]\n```', True),
        ("Let me look. <function=weather>", True),
        ("Models write `<tool_call>` to call weather.", False),
        ('{"name": "Ann", "likes": "weather"}', False),
    ],
)
def test_a_call_written_as_text_is_told_from_talk_about_calls(text, leaks):
    assert bool(fault_in_calls(Answer(text, []), EXPECTED)) == leaks


def test_tool_choice_is_obeyed():
    answer = Answer("", [ToolCall("time", "")])
    choices = [EXPECTED, ExpectedForm(EXPECTED.tools, "none"), ExpectedForm(EXPECTED.tools, "required", "weather")]
    assert [fault_in_calls(answer, expected) is None for expected in choices] == [True, False, False]


def test_local_references_are_followed_and_remote_ones_never_fetched(engine):
    assert not fits({"a": 1}, {"properties": {"a": {"$ref": "#/$defs/word"}}, "$defs": {"word": {"type": "string"}}})
    assert (fits(1, {"$ref": f"{engine.url}/v1/models"}), engine.probes) == (True, [])


def test_a_schema_that_is_broken_or_endless_rejects_nothing_and_ends():
    levels = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}}
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schemas = [{"type": 7}, {"$ref": "#"}, {"pattern": "^(a|a)+$"}, {"$ref": "#/$defs/d0", "$defs": levels, **draft}]
    assert [fits("a" * 60 + "!", schema) for schema in schemas] == [True] * 4


@seeded
@given(
    st.text(), st.lists(st.builds(ToolCall, st.sampled_from(["weather", "x"]), st.text()), max_size=2), st.booleans()
)
def test_any_answer_gets_a_judgement_that_quotes_none_of_it(text, calls, wants_json):
    answer, expected = Answer(text + "zebra", calls), ExpectedForm(EXPECTED.tools, wants_json=wants_json)
    assert not any("zebra" in (fault or "") for fault in faults_of(answer, expected).values())
