from dataclasses import replace
from itertools import pairwise

import platformdirs
import pytest

from backends.models.header import read_header
from backends.placement.bandwidth import measured_bandwidths
from backends.placement.hardware import detect
from backends.placement.host_memory import host_memory
from backends.placement.planner import plan
from tests.backends.placement.headers import moe, moe_35b

MIB = 2**20
ONE_CARD_TWICE = (
    "  CUDA0: NVIDIA GeForce RTX 3060 (11909 MiB, 11000 MiB free)\n"
    "  Vulkan0: NVIDIA GeForce RTX 3060 (12288 MiB, 11200 MiB free)"
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr("backends.placement.bandwidth._RAM_SAMPLE_BYTES", 8 * MIB)
    return tmp_path / "stoker"


def lister(folder):
    binary = folder / "llama-server"
    binary.write_text('#!/bin/sh\necho "Available devices:"; echo "$LISTING"; echo "$LOG" >&2')
    binary.chmod(0o755)
    return binary


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/container",
            "sys/fs/cgroup/pod/container/memory.max": "max",
            "sys/fs/cgroup/pod/memory.max": 1000,
            "sys/fs/cgroup/pod/memory.current": 900,
            "sys/fs/cgroup/pod/memory.stat": "anon 400\nactive_file 200\ninactive_file 300",
        },
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": 1000,
            "sys/fs/cgroup/memory/memory.usage_in_bytes": 900,
            "sys/fs/cgroup/memory/memory.stat": "total_active_file 200\ntotal_inactive_file 300",
        },
    ],
    ids=["v2", "v1"],
)
def test_a_containers_limit_bounds_ram_and_its_page_cache_counts_as_free(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")

    assert host_memory(tmp_path) == (600, 1000)


@pytest.mark.parametrize(
    ("listing", "expected"),
    [
        ("  BLAS: MKL (0 MiB, 0 MiB free)", []),
        ("  MTL0: Apple M1 Max (49152 MiB, 49000 MiB free)", [("MTL0", 49000, True)]),
        (
            "  Vulkan0: Intel(R) UHD Graphics 630 (CFL GT2) (16000 MiB, 16000 MiB free)\n"
            "  Vulkan1: AMD Radeon RX 7900 XTX (RADV NAVI31) (24560 MiB, 20000 MiB free)",
            [("Vulkan1", 20000, False)],
        ),
        (ONE_CARD_TWICE, [("CUDA0", 11000, False)]),
        (
            "  ROCm0: AMD Radeon RX 7900 XTX (24560 MiB, 24000 MiB free)\n"
            "  Vulkan0: Radeon RX 7900 XTX (RADV NAVI31) (24560 MiB, 23000 MiB free)",
            [("ROCm0", 24000, False)],
        ),
        (
            f"{ONE_CARD_TWICE}\n  Vulkan1: AMD Radeon RX 6600 (RADV NAVI23) (8176 MiB, 8000 MiB free)",
            [("CUDA0", 11000, False), ("Vulkan1", 8000, False)],
        ),
        ("  Vulkan0: AMD Radeon Graphics (RADV GFX1201) (32624 MiB, 32000 MiB free)", [("Vulkan0", 32000, False)]),
        ("  Vulkan0: Intel(R) Graphics (BMG G21) (12216 MiB, 12000 MiB free)", [("Vulkan0", 12000, False)]),
        ("  Vulkan0: AMD Radeon Graphics (RADV GFX1151) (65536 MiB, 65000 MiB free)", [("Vulkan0", 65000, True)]),
        ("  Vulkan0: AMD Radeon Graphics (RADV GFX1103_R1) (16000 MiB, 9000 MiB free)", [("Vulkan0", 9000, True)]),
    ],
)
def test_devices_are_those_that_the_engine_would_use(tmp_path, listing, expected):
    devices = detect(lister(tmp_path), {"LISTING": listing}).devices

    assert [(device.name, device.free_bytes // MIB, device.is_unified) for device in devices] == expected


@pytest.mark.parametrize(("chip", "is_unified"), [("gfx1201", False), ("gfx1151", True)])
def test_rocm_names_the_chip_of_a_nameless_card_in_its_log(tmp_path, chip, is_unified):
    listing = "  ROCm0: AMD Radeon Graphics (32624 MiB, 32000 MiB free)"
    log = f"  Device 0: AMD Radeon Graphics, {chip} (0x0), VMM: no, Wave Size: 32"

    assert detect(lister(tmp_path), {"LISTING": listing, "LOG": log}).devices[0].is_unified is is_unified


@pytest.mark.parametrize(("named", "device"), [(None, "CUDA0"), (["Vulkan0"], "Vulkan0")])
def test_a_card_that_is_listed_twice_is_planned_once_and_named_to_the_engine(tmp_path, named, device):
    found = detect(lister(tmp_path), {"LISTING": ONE_CARD_TWICE}, named)

    made = plan(read_header(moe_35b(tmp_path)), 8192, replace(found, ram_bytes=2**35))

    assert 10000 * MIB < made.gpu_bytes < 11200 * MIB
    assert ("--device", device) in pairwise(made.arguments)


def test_a_software_device_is_not_taken_for_a_fast_one(tmp_path):
    header = read_header(moe(tmp_path / "moe.gguf"))

    def speed(description):
        found = detect(lister(tmp_path), {"LISTING": f"  Vulkan0: {description} (8192 MiB, 8192 MiB free)"})
        return plan(header, 2048, replace(found, ram_bytes=2**34)).decode_tokens_per_second

    assert speed("llvmpipe (LLVM 15.0.6, 256 bits)") < 2 < 100 < speed("Intel(R) Iris(R) Xe Graphics")


def test_bandwidths_are_remembered_and_a_damaged_record_is_replaced(cache, monkeypatch):
    monkeypatch.setattr("backends.placement.bandwidth._UNDISTURBED_SHARE", 2)  # as on a busy machine
    first = measured_bandwidths(2**30)
    assert measured_bandwidths(2**30) == first

    (record,) = cache.glob("bandwidths/*.json")
    record.write_text("[")
    assert measured_bandwidths(2**30) == measured_bandwidths(2**30) != first
