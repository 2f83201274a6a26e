"""Who gets the next free slot, and who may wait for one."""

import asyncio

from backends.backlog import Backlog
from backends.interface import Flow
from backends.slots import Slots

FLOWS = {"a": Flow("a"), "A": Flow("a", True), "b": Flow("b"), "B": Flow("b", True), "c": Flow("c")}


async def order_served(arrivals, limit=1):
    """Each letter is a request of that key, and a capital one is part of a batch. They end in the order they began."""
    slots, served = Slots(limit, Backlog()), []

    async def ask(letter):
        await slots.acquire(FLOWS[letter], 0)
        served.append(letter)

    tasks = [asyncio.create_task(ask(letter)) for letter in arrivals]
    for ending in range(len(tasks)):
        await asyncio.sleep(0)
        slots.release(FLOWS[served[ending]], 0)
    return "".join(served)


async def test_keys_take_turns():
    assert await order_served("aaaabbcc") == "abcabcaa"


async def test_a_key_that_holds_fewer_slots_goes_first_even_with_a_batch():
    assert await order_served("aaaaaaaaBBB", limit=4) == "aaaaBBaaBaa"


async def test_interactive_requests_pass_a_batch_without_starving_it():
    assert await order_served("AAAAaaaaaaa") == "AaaaAaaaAaA"


async def test_another_keys_batch_does_not_use_up_a_batchs_turn():
    assert "A" in (await order_served("B" * 20 + "a" * 20 + "A", limit=2))[:12]


async def test_a_request_that_is_first_in_line_and_fits_does_not_wait_behind_one_that_does_not():
    slots = Slots(4, Backlog())
    slots.resize(4, shared_tokens=100)
    await slots.acquire(FLOWS["a"], 60)
    large, small = (asyncio.create_task(slots.acquire(FLOWS[key], tokens)) for key, tokens in (("a", 60), ("b", 10)))
    await asyncio.sleep(0)
    assert (large.done(), small.done()) == (False, True)
    large.cancel()


def test_a_full_queue_still_takes_a_flow_up_to_its_share():
    backlog, joined = Backlog(), ""
    for letter in "aaaaaabbbb":
        if not backlog.is_full(FLOWS[letter], 4):
            backlog.enter(FLOWS[letter])
            joined += letter
    assert joined == "aaaabb"
