import random
from pathlib import Path

import pytest

from backends.config import BackendConfig
from backends.engines.gguf_model import fetch_model
from backends.engines.llama_launch import Launcher
from backends.interface import MemoryUse
from backends.llama.builds import Build
from backends.tuning.search import Times, search
from backends.tuning.variants import Variant, variants
from tests.backends.fakes import SPECULATION_FLAGS
from tests.backends.placement.headers import moe

THREADS = [Variant("threads", str(count), ("--threads", str(count))) for count in range(1, 9)]
FLAGS = (
    *("--threads", "--threads-batch", "--batch-size", "--ubatch-size", "--flash-attn", "--moe-cache-mib"),
    *SPECULATION_FLAGS,
)
OFFLOADED = MemoryUse({"gpu": 4 * 2**30, "ram": 16 * 2**30}, cpu_expert_layers=20)


async def best(times_of, noise=0.0, seed=0):
    """`times_of` gives the true times for a number of threads, or for None, the default."""
    rng = random.Random(seed)

    async def measure(settings):
        times = times_of(int(settings["threads"][1]) if settings else None)
        return times and Times(*(seconds * rng.gauss(1, noise) for seconds in times))

    comparisons = [comparison async for comparison in search({}, await measure({}), THREADS, measure)]
    return comparisons[-1].settings.get("threads", (None,))[-1]


@pytest.mark.parametrize("seed", range(10))
async def test_a_real_gain_is_found_through_noise(seed):
    assert await best(lambda threads: (0.7, 0.8) if threads == 5 else (1, 1), noise=0.03, seed=seed) == "5"


async def test_noise_alone_seldom_keeps_anything():
    kept = [await best(lambda _: (1, 1), noise=0.05, seed=seed) for seed in range(100)]
    assert kept.count(None) >= 90


@pytest.mark.parametrize("times", [(0.99, 0.99), (1.2, 0.5), None], ids=["slight", "lopsided", "failing"])
async def test_a_setting_that_is_no_clear_gain_for_both_workloads_is_not_kept(times):
    assert await best(lambda threads: times if threads else (1, 1)) is None


def offered(tmp_path, memory, flags=FLAGS, **settings):
    config = BackendConfig(engine="llama.cpp", model=str(moe(tmp_path / "m.gguf", layers=2)), **settings)
    return variants(Launcher(config, fetch_model(config), Build(Path("llama-server"), "PATH"), flags), memory)


def test_with_experts_in_ram_the_split_of_vram_is_searched(tmp_path):
    arguments = [variant.arguments[:2] for variant in offered(tmp_path, OFFLOADED)]
    assert {("--moe-cache-mib", "1024"), ("--ubatch-size", "2048")} <= set(arguments)


def test_a_flag_that_the_build_lacks_is_not_tried(tmp_path):
    assert {variant.setting for variant in offered(tmp_path, OFFLOADED, ["--flash-attn"])} == {"flash attention"}


def test_what_the_user_has_set_is_not_searched(tmp_path):
    mine = {"args": ["-t", "3", "-fa=on"], "env": {"LLAMA_ARG_UBATCH": "64"}, "speculate": False}
    assert {variant.setting for variant in offered(tmp_path, OFFLOADED, **mine)} == {"expert cache"}
