from backends.sharing.memory import Lease, Memory
from backends.sharing.pools import RAM


async def test_a_passing_shortage_is_forgotten_while_an_engine_stays_loaded():
    memory = Memory()
    await memory.room(lambda: {RAM: 1000})
    await Lease(memory, lambda: True, lambda: None).take({RAM: 200})

    rooms = [(await memory.room(lambda free=free: {RAM: free}))[RAM] for free in (900, 50, 800)]

    assert rooms == [1000, 250, 800]
