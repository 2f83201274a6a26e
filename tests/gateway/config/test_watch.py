import asyncio

import pytest

from gateway.config import watch


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Laid out as Kubernetes mounts a ConfigMap."""
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.005)
    (tmp_path / "v1").mkdir()
    (tmp_path / "v1/stoker.yaml").write_text("old")
    (tmp_path / "..data").symlink_to("v1")
    (tmp_path / "stoker.yaml").symlink_to("..data/stoker.yaml")
    return tmp_path / "stoker.yaml"


def write_in_place(path):
    path.write_text("newer")


def rename_over(path):
    path.with_suffix(".tmp").write_text("new")
    path.with_suffix(".tmp").replace(path)


def swap_the_symlink(path):
    folder = path.parent
    (folder / "v2").mkdir()
    (folder / "v2/stoker.yaml").write_text("new")
    (folder / "..next").symlink_to("v2")
    (folder / "..next").replace(folder / "..data")


async def stays_quiet(change):
    await asyncio.wait([change], timeout=0.06)
    return not change.done()


@pytest.mark.parametrize("save", [write_in_place, rename_over, swap_the_symlink])
async def test_a_save_is_told_once(path, save):
    changes = watch.changes(path)
    save(path)
    await asyncio.wait_for(anext(changes), 10)
    another = asyncio.ensure_future(anext(changes))
    assert await stays_quiet(another)
    another.cancel()
    with pytest.raises(asyncio.CancelledError):
        await another


async def test_neighbours_and_a_missing_file_are_not_saves(path):
    change = asyncio.ensure_future(anext(watch.changes(path)))
    (path.parent / "ledger.db-wal").write_text("rows")
    assert await stays_quiet(change)
    path.unlink()
    assert await stays_quiet(change)
    path.write_text("back")
    await asyncio.wait_for(change, 10)


async def test_a_file_still_being_written_is_not_told(path):
    change = asyncio.ensure_future(anext(watch.changes(path)))
    for length in range(10, 200):
        path.write_text("x" * length)
        await asyncio.sleep(0)
    assert not change.done()
    await asyncio.wait_for(change, 10)
