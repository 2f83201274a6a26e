import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from backends.units import Duration, Size
from gateway.config.interpolation import InterpolationError, interpolate

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
seconds = TypeAdapter(Duration).validate_python
size = TypeAdapter(Size).validate_python
counts = st.integers(1, 10**6)
awkward_text = st.lists(st.sampled_from(["$", "{", "}", "${", "${A}", ":-", "A", " ", "\\1", "é"])).map("".join)


@seeded
@given(counts, counts, counts, st.sampled_from(["", " "]))
def test_the_parts_of_a_duration_add_up(hours, minutes, millis, gap):
    expected = hours * 3600 + minutes * 60 + millis / 1000
    assert seconds(f"{hours}{gap}H{gap}{minutes}m{millis}{gap}ms") == pytest.approx(expected, rel=1e-12)


@seeded
@given(counts, st.sampled_from([("K", 1), ("M", 2), ("G", 3), ("T", 4)]))
def test_binary_and_decimal_sizes_differ(count, unit):
    prefix, power = unit
    assert size(f"{count}{prefix}iB") == count * 1024**power
    assert size(f"{count}.5 {prefix}B") == (2 * count + 1) * 1000**power // 2


@seeded
@given(counts)
def test_a_number_without_its_unit_is_ambiguous(count):
    for parse, text in ((seconds, f"{count}"), (size, f"{count}"), (size, f"{count}G")):
        with pytest.raises(ValidationError, match="ambiguous"):
            parse(text)


@pytest.mark.parametrize("text", ["", "-1s", "1,5s", "1e3s", "5 months", "1m30", "nans", "6 gigs", "-1GB", "1,5GB"])
@pytest.mark.parametrize("parse", [seconds, size], ids=["duration", "size"])
def test_other_text_is_refused_with_an_example(parse, text):
    with pytest.raises(ValidationError, match="Write it like"):
        parse(text)


@seeded
@given(awkward_text.filter(bool))
def test_a_variable_is_put_in_verbatim(value):
    assert interpolate("<${V}|${V:-other}>", {"V": value, "A": "again"}) == f"<{value}|{value}>"


@seeded
@given(awkward_text)
def test_any_text_can_be_escaped(text):
    assert interpolate(text.replace("${", "$${"), {"A": "a"}) == text


@pytest.mark.parametrize("environ", [{}, {"V": ""}])
def test_an_unset_or_empty_variable_needs_a_default(environ):
    assert interpolate("${V:-http://a:1}|${V:-}", environ) == "http://a:1|"
    with pytest.raises(InterpolationError, match="V and W"):
        interpolate("${V}${W}", environ)


@pytest.mark.parametrize("text", ["${", "${V", "${}", "${1}", "${V-x}", "${ V }", "${U:-${V}}"])
def test_a_broken_reference_is_refused(text):
    with pytest.raises(InterpolationError, match="names no variable"):
        interpolate(text, {"V": "v"})
