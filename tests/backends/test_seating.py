"""Which of llama.cpp's slots a request gets with `cache.persist`, and what must be written or read for it."""

from backends.interface import Prefixes
from backends.launched.seating import Slot, choose, crowded_out, must_save
from backends.launched.state_files import SavedState


def prompt(*prefixes, **fields):
    return Prefixes({prefix: 100 * at for at, prefix in enumerate(prefixes, 1)}, **{"may_go_on": True} | fields)


def slots(*prompts):
    """The least recently used first."""
    return [Slot(at, each, bool(each and each.may_go_on), 300 * bool(each), at) for at, each in enumerate(prompts)]


def test_a_conversation_keeps_its_slot_and_writes_nothing_even_when_it_is_edited():
    idle = slots(prompt(1, 2), prompt(1, 3), None)
    for turn in (prompt(1, 2, 4), prompt(1, 5, 6, replaces=2)):
        assert choose(turn, idle, []) == (idle[0], None)
        assert not must_save(idle[0], turn)


def test_a_saved_conversation_is_read_into_an_empty_slot_or_else_the_least_recently_used():
    saved = SavedState(backend="a", settings="", identity="", prompt=prompt(1, 2), tokens=1, used_at=0)
    idle = slots(prompt(1, 3), prompt(1, 4), None)
    assert choose(prompt(1, 2, 5), idle, [saved]) == (idle[2], saved)
    assert choose(prompt(1, 2, 5), idle[:2], [saved]) == (idle[0], saved)
    assert must_save(idle[0], prompt(1, 2, 5))


def test_another_conversations_slot_is_taken_only_for_a_fair_share_of_it():
    idle = slots(prompt(*range(20)), None)
    assert choose(prompt(0, 1, 2, 99), idle, [])[0] is idle[0]
    assert choose(prompt(98, 99, near_miss=(0, 250)), idle, [])[0] is idle[0]
    assert choose(prompt(0, 99), idle, [])[0] is idle[1]


def test_code_completion_stays_in_one_slot():
    idle = slots(prompt(1), None, prompt(2, may_go_on=False))
    assert choose(prompt(3, may_go_on=False), idle, [])[0] is idle[2]


def test_only_as_many_idle_slots_make_way_as_the_context_needs():
    others = slots(prompt(1), prompt(2), prompt(3))
    others[0].is_busy = True
    assert crowded_out(others, 100, 2000) == []
    assert crowded_out(others, 900, 2000) == [others[1]]
