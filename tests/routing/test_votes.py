import json
import random

import pytest

from routing.votes import agree, expected_vote, is_comparable, vote

ESSAY = "The town grew around its harbour, and trade made it rich. " * 9
WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer", "default": 1}, "path": {"type": "string"}},
    "required": ["city"],
}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": WEATHER}}]

SAME = [
    ('{"city": "Z\u00fcrich", "days": 2}', '{"city": "Zu\u0308rich", "days": 2}'),
    ("42", '```json\n{"reasoning": "six sevens", "answer": "42.0"}\n```'),
    ("42", '{"reasoning": "he said "so" twice",\n "answer": "42",\n}'),
    ("1200", "3 * 400 = 1200\nSo she earns $1,200 in a week."),
    ("18", "The answer is **18 dollars**."),
    ("18", "She sells nine.\n#### 18"),
    ("18", "There are 18 eggs in the box."),
    ("0.5", r"Halve it: $\boxed{\dfrac{1}{2}}$."),
    (r"\boxed{\left( 3, \pi \right)}", r"The answer is $(3,\pi)$."),
    ("5000000", "5 million"),
    ("B", "The correct answer is (B) Paris."),
    ("b", "B. Paris is the capital, and has been for a very long time."),
    ("yes", "Yes, a whale is a mammal."),
    ("Not spam.", "not spam"),
    ("positive", '{"sentiment": "Positive", "explanation": "It praises the film."}'),
    ("7", "La respuesta es 7."),
    ("7", "所以答案是7。"),
    ("7", "<think>Perhaps the answer is 8.</think>7"),
    ('{"answer": "[\'a\', 1]"}', '{"answer": ["a",1]}'),
    ('{"name": "Ada", "age": 36}', 'Here it is:\n```json\n{"age": 36.0, "name": "Ada", "title": null}\n```'),
    ("SELECT a FROM t WHERE b = 'X';", "```sql\nselect a\nfrom t where b='X'\n```"),
    ("C", "The correct answer is C because it is the only one that floats.\n\n" + ESSAY),
    ("C", "**C) Cork**\n\n" + ESSAY),
    ("D", "The answer is (D) the only one of the four that floats on water."),
    ("2 + 2 = 4", "2 + 2 is 4."),
    ("12", "15% of 80 equals 12."),
    ("Paris", "The capital of France is Paris."),
    ("Paris is the capital of France.", "The capital of France is **Paris**."),
    ("negative", "Sentiment: Negative"),
    ("SPAM", '{"answer": "SPAM"}'),
    ("5 km", '{"distance": "5 km"}'),
    ("120", "40 * 3 = 120\nSo in 3 days she earns $120."),
    (r"\boxed{2\sqrt3}", r"\boxed{2 \sqrt{3}}"),
    ("x^2 + 1", r"\boxed{x^2+1}"),
    ("{\"answer\": \"{'b': True, 'a': 2}\"}", '{"answer": {"a": 2, "b": true}}'),
    (ESSAY, ESSAY + "\n"),
]
DIFFERENT = [
    (ESSAY + "It peaked in 2024", "Cats sleep a lot. " * 30 + "One was counted in 2024"),
    ("Smith won the race in 2024.", "Jones won the race in 2024."),
    (ESSAY + "It has 12 piers.", ESSAY + "It has 12 inns."),
    ("def f():\n    x = 1\n    return 0", "def g():\n    y = 2\n    return 0"),
    ('```python\nprint(1)\n{"a": 1}\n```', '```python\nprint(2)\n{"a": 1}\n```'),
    ("not spam", "spam"),
    ("name = Ada\nage = 36", "name = Bob\nage = 36"),
    ("Q1?\nAnswer: A\nQ2?\nAnswer: B", "Q1?\nAnswer: C\nQ2?\nAnswer: B"),
    ("A) Trade\n" + ESSAY + "\nB) War", "A) Cats\n" + ESSAY + "\nB) Dogs"),
    ("The walk is 5 km.", "The walk is 5 miles."),
    ("I don't know.", "I don't know."),
    ("5!", "5"),
    ("The winner is Ada.", "The loser is Ada."),
    ("The capital is not Paris.", "Paris"),
    ('{"answer": "mTY"}', '{"answer": "mty"}'),
    ('{"answer": "ab  "}', '{"answer": "ab"}'),
    ("The answer is not 5.", "5"),
    ("The answer is 5. Wait, that is wrong.", "5"),
    ("The answer is 5 or 6.", "6"),
    ("The answer is St. Paul.", "The answer is St. Louis."),
    ("6,8,8", "688"),
    ("007", "7"),
    ("-5", "5"),
    ("5 km", "5 miles"),
    ("5 million", "5"),
    ("3 pm", "3 am"),
    ("12345678901234567890", "12345678901234567891"),
    ("C++", "C"),
    ("A cat", "A"),
    ("No one knows.", "No."),
    ("A) one\nB) two", "A"),
    ("x = 1 and y = 2", "x = 3 and y = 2"),
    (r"\boxed{1} and \boxed{2}", r"\boxed{3} and \boxed{2}"),
    ('{"answer": "\'Abc\'"}', '{"answer": "\'abc\'"}'),
    ('{"answer": "[1, 2]"}', '{"answer": "[2, 1]"}'),
    ('{"name": "Ada", "age": 36}', '{"name": "Bob", "age": 36}'),
    ('{"spam": true}', '{"safe": true}'),
    ('{"ok": true}', '{"ok": 1}'),
    ('{"reason": "refund", "urgent": true}', '{"reason": "delivery", "urgent": true}'),
    ("SELECT a FROM t WHERE b = 'X'", "SELECT a FROM t WHERE b = 'x'"),
]


def call(name="weather", **arguments):
    return {"id": "1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def calling(*calls):
    return vote("", calls, tools=TOOLS)


@pytest.mark.parametrize(("one", "other"), SAME, ids=range(len(SAME)))
def test_the_same_answer_in_other_words_agrees(one, other):
    assert agree(vote(one), vote(other))
    assert hash(vote(one)) == hash(vote(other))


@pytest.mark.parametrize(("one", "other"), DIFFERENT, ids=range(len(DIFFERENT)))
def test_different_answers_that_look_alike_do_not_agree(one, other):
    assert not agree(vote(one), vote(other))


def test_empty_answers_do_not_agree():
    assert not agree(vote(" "), vote(" "))


def test_prose_is_not_comparable():
    assert [is_comparable(vote(text)) for text in (ESSAY, "", "42")] == [False, False, True]


def test_calls_agree_whatever_their_order_case_and_defaults():
    one = calling(call(city="Paris", days=1), call(city="Rome", days=2))
    assert agree(one, calling(call(days=2.0, city="rome"), call(city="Paris")))


@pytest.mark.parametrize(
    ("declared", "given", "is_default"),
    [
        ({"type": "string", "description": "The gas. Default is 'air'."}, "Air", True),
        ({"type": "number", "description": "Gravity (defaults to 9.8)"}, 9.8, True),
        ({"type": "boolean", "description": "Default: False."}, False, True),
        ({"type": "boolean", "default": False}, "false", False),
        ({"type": "integer", "description": "Default is 5 for cars and 2 for bikes."}, 5, False),
    ],
)
def test_a_default_may_be_declared_in_words(declared, given, is_default):
    tools = [{"name": "weather", "parameters": {"properties": {"extra": declared}}}]
    assert agree(vote("", [call(extra=given)], tools=tools), vote("", [call()], tools=tools)) == is_default


def test_a_repeated_call_and_the_case_of_a_path_count():
    assert calling(call(city="a")) != calling(call(city="a"), call(city="a"))
    assert calling(call(city="a", path="Notes")) != calling(call(city="a", path="notes"))


@pytest.mark.parametrize(
    "broken", [call("other", city="a"), call(days=2), {"function": {"name": "weather", "arguments": "{"}}]
)
def test_a_call_that_cannot_be_run_has_no_vote(broken):
    assert calling(broken) is None


def test_answers_without_a_call_agree_unless_the_text_is_the_answer():
    assert agree(vote(ESSAY, tools=TOOLS), vote("No tool fits.", tools=TOOLS))
    assert agree(vote("I can't help.", tools=TOOLS), vote("No tool fits.", tools=TOOLS))
    assert not agree(vote("The answer is 4.", tools=TOOLS), vote("The answer is 5.", tools=TOOLS))
    assert not agree(vote(ESSAY, tools=TOOLS, agent_turn=True), vote("Done.", tools=TOOLS, agent_turn=True))


@pytest.mark.parametrize(
    ("expected", "text"),
    [
        (42, "The answer is 42."),
        (True, "True"),
        ([1, 2], "[1,2]"),
        ({"a": 1, "b": "x"}, '{"b": "x", "a": 1}'),
        ("B", "(B)"),
    ],
)
def test_an_expected_value_agrees_with_an_answer_that_gives_it(expected, text):
    assert agree(expected_vote(expected), vote(text))


@pytest.mark.parametrize(
    "expected",
    [[call(city="Rome")], {"name": "weather", "arguments": {"city": "Rome"}}, {"tool_calls": [call(city="Rome")]}],
)
def test_expected_calls_may_be_written_in_several_ways(expected):
    assert agree(expected_vote(expected, tools=TOOLS), calling(call(city="Rome")))


def test_with_tools_an_expected_text_needs_that_text_and_an_empty_list_does_not():
    assert agree(expected_vote("Paris", tools=TOOLS), vote("paris", tools=TOOLS))
    assert not agree(expected_vote("Paris", tools=TOOLS), vote(ESSAY, tools=TOOLS))
    assert agree(expected_vote([], tools=TOOLS), vote(ESSAY, tools=TOOLS))


def test_numbers_agree_exactly_when_they_are_equal():
    draw = random.Random(1)
    forms = [
        "{}",
        "{:,}",
        "{:.2f}",
        "The answer is {:,}.",
        "\\boxed{{{}}}",
        '{{"answer": {}}}',
        "1 + 1 = 2, so it is\n#### {}",
    ]
    for _ in range(500):
        one = draw.randrange(-(10**7), 10**7) // 10 ** draw.randrange(7)
        other = draw.choice([one, one, -one, one + 1, one * 10])
        texts = draw.choice(forms).format(one), draw.choice(forms).format(other)
        assert agree(*map(vote, texts)) == (one == other), texts


def test_any_text_has_a_hashable_vote_that_agrees_with_itself():
    draw = random.Random(2)
    pieces = [
        *"{}[]()\"'\\$.,:=-/ \n1A0",
        "```",
        "json",
        '"answer": ',
        "answer is ",
        "\\boxed{",
        "**",
        "1e99",
        "\ud800",
        "NaN",
        "٣",
    ]
    for _ in range(4000):
        text = "".join(draw.choices(pieces, k=draw.randrange(1, 12)))
        assert len({vote(text), vote(text)}) == 1, text


@pytest.mark.parametrize(
    "piece", ["{", '{"a":', "[", "\\boxed{", "answer is ", "1,", " \n", "'", "select a ", "```", "9"]
)
def test_a_huge_repetitive_text_does_not_pass_for_its_last_number(piece):
    assert not agree(vote("x" + piece * 50_000 + "} 7"), vote("7"))
    assert not agree(vote(piece * 50_000 + "7]"), vote("7"))
