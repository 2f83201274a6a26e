"""How much RAM this process may use: the machine's, within every cgroup limit above it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class _Controller(NamedTuple):
    name: str
    """In /proc/self/cgroup, and as its folder. Version 2 has none."""
    limits: tuple[str, ...]
    usage: str
    page_cache: tuple[str, ...]


_CONTROLLERS = (
    _Controller("", ("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file")),
    _Controller(
        "memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
    ),
)


def host_memory(root: Path = Path("/")) -> tuple[int, int]:
    """Free and total bytes. Page cache counts as free: the kernel gives it up on demand."""
    import psutil  # late: every command that reads a config loads this module

    machine = psutil.virtual_memory()
    bounds = [(machine.available, machine.total), *_cgroup_bounds(root)]
    return min(free for free, _ in bounds), min(total for _, total in bounds)


def _cgroup_bounds(root: Path) -> Iterator[tuple[int, int]]:
    for membership in _read(root / "proc/self/cgroup").splitlines():
        _, names, group = membership.split(":", 2)
        for controller in _CONTROLLERS:
            if controller.name in names.split(","):
                # A container may see its own group at the top, under a path that does not exist there.
                own = Path(group.lstrip("/"))
                for level in (own, *own.parents):
                    yield from _bounds(root / "sys/fs/cgroup" / controller.name / level, controller)


def _bounds(folder: Path, controller: _Controller) -> Iterator[tuple[int, int]]:
    for file in controller.limits:
        if (limit := _read(folder / file)).isdigit():
            statistics = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
            page_cache = sum(int(statistics.get(name, 0)) for name in controller.page_cache)
            held = max(0, int(_read(folder / controller.usage) or 0) - page_cache)
            yield max(0, int(limit) - held), int(limit)


def _read(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:  # no such controller here, or no cgroups at all
        return ""
