import pytest
from hypothesis import given
from hypothesis import strategies as st

from routing.checks.answer import Answer, Asked, ToolCall
from routing.checks.built_in import BUILT_IN, complete, tool_calls
from routing.checks.schemas import fits
from tests.support.properties import seeded

ASKED = Asked(tools={"weather": {"type": "object"}, "time": None})


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(f"| row {number} | 0 | 0 | 0 |" for number in range(200)),
        "=" * 80 + "\nA title\n" + "Some prose that goes on. " * 5,
        "la " * 100,
    ],
)
def test_tables_rules_and_refrains_are_not_loops(text):
    assert complete(Answer(text, []), Asked()) is None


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
    assert bool(tool_calls(Answer(text, []), ASKED)) == leaks


def test_tool_choice_is_obeyed():
    answer = Answer("", [ToolCall("time", "")])
    choices = [ASKED, Asked(ASKED.tools, "none"), Asked(ASKED.tools, "required", "weather")]
    assert [tool_calls(answer, asked) is None for asked in choices] == [True, False, False]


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
    answer, asked = Answer(text + "zebra", calls), Asked(ASKED.tools, wants_json=wants_json)
    assert not any("zebra" in (check(answer, asked) or "") for check in BUILT_IN.values())
