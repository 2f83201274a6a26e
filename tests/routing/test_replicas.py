"""Which replica gets a request."""

from collections import Counter

import pytest

from routing.replicas import Placement, Replica, ReplicaShares


def placement(opening_hash=0, must_agree=False):
    return Placement(preamble=1, opening=3, opening_hash=opening_hash, must_agree=must_agree)


def holding(*held):
    return [Replica(index, segments) for index, segments in enumerate(held)]


def crowded():
    shares = ReplicaShares()
    for _ in range(100):
        shares.note(0)
    return shares


@pytest.mark.parametrize(
    ("held", "is_one_opening"),
    [((1, 0, 0, 0), False), ((2, 1, 1, 1), False), ((4, 4, 4, 4), True)],
    ids=["a preamble", "a popular document", "examples that all hold"],
)
def test_a_shared_prefix_does_not_crowd_one_replica(held, is_one_opening):
    shares, served = ReplicaShares(), Counter()
    for number in range(2000):
        index = shares.choose(holding(*held), placement(0 if is_one_opening else number))
        shares.note(index)
        served[index] += 1
    assert max(served.values()) <= 0.3 * 2000


def test_a_conversation_returns_to_its_history_even_over_the_cap():
    assert crowded().choose(holding(7, 1, 5, 1), placement()) == 0


def test_a_conversation_leaves_a_replica_that_is_swamped():
    assert ReplicaShares().choose([Replica(0, 7, in_flight=30), Replica(1, 0)], placement()) == 1


def test_gateways_that_share_replicas_agree_whatever_each_has_seen():
    for number in range(30):
        alike = placement(number, must_agree=True)
        assert crowded().choose(holding(0, 2, 0), alike) == ReplicaShares().choose(holding(0, 0, 0), alike)


def test_a_new_conversation_goes_where_more_than_its_preamble_is_held():
    assert {ReplicaShares().choose(holding(1, 1, 2, 1), placement(number)) for number in range(20)} == {2}


def test_new_conversations_are_spread_by_their_openings_from_the_first():
    assert {ReplicaShares().choose(holding(0, 0, 0), placement(number)) for number in range(40)} == {0, 1, 2}
