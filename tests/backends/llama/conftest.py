import sys
from types import SimpleNamespace

import platformdirs
import pytest
import rattler

from backends.llama import install, release
from tests.backends.llama.scripts import server_script, write_program
from tests.support.releases import Mirror


@pytest.fixture(autouse=True)
def channel(tmp_path, monkeypatch):
    """A machine with no llama-server and no compiler, and a stand-in for conda-forge."""
    channel = SimpleNamespace(installs=0, failure=None, programs={"llama-server": server_script()}, specs=[])

    async def solve(_, specs, **__):
        channel.specs += specs
        return [SimpleNamespace(size=1)]

    async def install(_, prefix, **__):
        channel.installs += 1
        for name, script in channel.programs.items():
            write_program(prefix / "bin" / name, script)
        if channel.failure:
            (prefix / "half-written").touch()
            raise channel.failure

    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", install)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for name in ("CC", "CXX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    return channel


@pytest.fixture(autouse=True)
def drivers(monkeypatch):
    """The accelerators that this machine seems to have."""
    found = ["cpu"]
    for module in (install, release):
        monkeypatch.setattr(module, "likely_accelerators", lambda: found)
    return found


@pytest.fixture
def mirror():
    with Mirror() as server:
        yield server
