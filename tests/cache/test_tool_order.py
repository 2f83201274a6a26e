"""Repairing tools changes their order, and nothing else."""

import json

from hypothesis import given
from hypothesis import strategies as st

from benchmarks.cache_faults import shuffled_keys
from cache.tool_order import ToolOrder
from tests.support.properties import seeded

VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, "1", "é"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=5,
)
TOOLS = st.lists(st.dictionaries(st.sampled_from("xyz"), VALUES), max_size=4)


def encoded(tools):
    return [json.dumps(tool).encode() for tool in tools]


def contents(tools):
    return sorted(json.dumps(json.loads(tool), sort_keys=True) for tool in tools)


@seeded
@given(TOOLS, TOOLS, st.randoms(use_true_random=False))
def test_no_tool_is_changed_added_or_lost(first, others, random):
    order, later = ToolOrder(), encoded(shuffled_keys(first[1:] + others, random))
    order.remember(order.restore(1, encoded(first), None))
    assert contents(order.restore(1, later, encoded(first)).tools) == contents(later)


@seeded
@given(TOOLS.filter(lambda tools: len(set(contents(encoded(tools)))) == len(tools)), st.randoms(use_true_random=False))
def test_a_shuffle_is_undone_for_its_owner_alone(tools, random):
    order, shuffled = ToolOrder(), encoded(shuffled_keys(random.sample(tools, len(tools)), random))
    order.remember(order.restore(1, encoded(tools), None))
    assert order.restore(1, shuffled, encoded(tools)).tools == encoded(tools)
    assert ((other := order.restore(2, shuffled, None)).tools, other.repairs) == (shuffled, ())
