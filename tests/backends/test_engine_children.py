"""Children that an engine starts."""

import asyncio
import sys

import psutil

from backends.launched.process import EngineProcess
from tests.support.gateways import until

WRAPPER = "import subprocess; p = subprocess.Popen(['sleep', '20'], start_new_session=True); print(p.pid); p.wait()"


def test_a_child_in_a_session_of_its_own_ends_with_the_engine():
    async def start_and_stop():
        lines = []
        engine = EngineProcess([sys.executable, "-u", "-c", WRAPPER], {}, on_line=lines.append)
        await asyncio.to_thread(until, lambda: lines)
        child = psutil.Process(int(lines[0]))
        await engine.stop()
        return child

    child = asyncio.run(start_and_stop())
    _, alive = psutil.wait_procs([child], timeout=1)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)
