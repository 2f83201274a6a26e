"""How fast each tier can be read. RAM and disk are measured."""

import ctypes
import mmap
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psutil

from backends.models.store import cache_folder
from backends.placement.remembered import Sample, remembered

_RAM_SAMPLE_BYTES = 512 * 2**20  # larger than a processor's caches
_RAM_PASSES = 16
_DISK_SAMPLE_BYTES = 32 * 2**20
_UNDISTURBED_SHARE = 0.8
_CORE_BYTES_PER_S = 16e9
"""A rough ceiling. A core scans weights faster than it can multiply them, so a few cores cannot use all of RAM."""


@dataclass(frozen=True, slots=True)
class Bandwidths:
    """Peak rates. The defaults are a mid-range card, a laptop chip, two channels of DDR4, and an NVMe drive."""

    gpu_bytes_per_s: float = 300e9
    unified_gpu_bytes_per_s: float = 100e9
    ram_bytes_per_s: float = 40e9
    disk_bytes_per_s: float = 2e9


def measured_bandwidths(free_ram_bytes: int) -> Bandwidths:
    """A GPU keeps the default here: only the engine can time it."""
    cores, usual = engine_threads(), Bandwidths()

    def measure() -> Sample:
        ram, core_share = _read_ram(min(_RAM_SAMPLE_BYTES, max(free_ram_bytes // 4, 2**20)), cores)
        return Sample((ram, _read_disk() or usual.disk_bytes_per_s), is_doubtful=core_share < _UNDISTURBED_SHARE)

    ram, disk = remembered(str(cores), measure) or (usual.ram_bytes_per_s, usual.disk_bytes_per_s)
    return Bandwidths(ram_bytes_per_s=min(ram, cores * _CORE_BYTES_PER_S), disk_bytes_per_s=disk)


def engine_threads() -> int:
    """The engine runs a thread on each physical core."""
    physical = psutil.cpu_count(logical=False) or 1
    return min(physical, len(os.sched_getaffinity(0))) if sys.platform == "linux" else physical


def _read_ram(size: int, cores: int) -> tuple[float, float]:
    """The best rate of several passes, and the share of the cores that this pass got."""
    # memchr reads at full speed, and ctypes releases the interpreter's lock around it.
    libc = ctypes.CDLL(None)
    libc.memchr.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t)
    part = size // cores

    def scan(address: int) -> float:
        started_s = time.thread_time()
        libc.memchr(address, 0, part)
        return time.thread_time() - started_s

    passes = []
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as sample, ThreadPoolExecutor(cores) as pool:
        start = ctypes.addressof(ctypes.c_char.from_buffer(sample))
        ctypes.memset(start, 1, size)
        for _ in range(_RAM_PASSES):
            started_s = time.perf_counter()
            busy_s = sum(pool.map(scan, range(start, start + part * cores, part)))
            elapsed_s = time.perf_counter() - started_s
            passes.append((part * cores / elapsed_s, busy_s / cores / elapsed_s))
    return max(passes)


def _read_disk() -> float | None:
    if sys.platform != "linux":  # elsewhere a file cannot be dropped from the page cache
        return None
    with tempfile.TemporaryFile(dir=cache_folder()) as sample:
        sample.write(os.urandom(_DISK_SAMPLE_BYTES))
        sample.flush()
        os.fsync(sample.fileno())
        os.posix_fadvise(sample.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        sample.seek(0)
        started_s = time.perf_counter()
        while sample.read(2**20):
            pass
        return _DISK_SAMPLE_BYTES / (time.perf_counter() - started_s)
