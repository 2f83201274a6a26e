"""Launching by the plan, on a scripted llama-server and scripted GPUs."""

import asyncio
from contextlib import closing
from dataclasses import replace

import pytest

from backends.config import BackendConfig
from backends.engines import ENGINES, llama_cpp, llama_launch, ollama_requests
from backends.engines.llama_sizing import allocated_bytes
from backends.engines.sglang_sizing import SglangSizing
from backends.interface import BackendError, CannotBeSent, NotSent
from backends.launched import back_off, supervisor
from backends.llama.binary import spelled_for
from backends.models import resolve
from backends.models.header import read_header
from backends.models.tensor_types import TENSOR_TYPES
from backends.placement import hardware
from backends.placement.bandwidth import Bandwidths
from backends.threads import in_thread
from tests.backends.fakes import FakeLlama
from tests.backends.placement.headers import moe
from tests.support.fleets import apply, ask, open_fleet, request, until

MIB = 2**20


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return moe(tmp_path_factory.mktemp("model") / "moe.gguf")


@pytest.fixture
def llama(tmp_path):
    return FakeLlama(tmp_path, 8192)


@pytest.fixture
async def fleet(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "measured_bandwidths", lambda free_bytes: Bandwidths())
    async with open_fleet(tmp_path) as fleet:
        yield fleet


@pytest.mark.parametrize(("memory", "settings"), [({"vram": "600MiB"}, {}), ({}, {"vram": "600MiB"})])
async def test_either_cap_moves_experts_to_ram_and_keeps_the_context(fleet, llama, model, memory, settings):
    backend = await apply(fleet, memory=memory | {"ram": "1GiB"}, a=llama.config(model, **settings))
    await backend.ready()

    use = backend.status().memory
    assert 500 * MIB < use.planned_bytes["gpu"] <= 600 * MIB
    assert use.allocated_bytes == {"gpu": 500 * MIB, "ram": 0}
    assert (llama.passed("--n-cpu-moe"), llama.passed("--ctx-size")) == ([str(use.cpu_expert_layers)], ["2048"])
    assert int(*llama.passed("--cache-ram")) * MIB + use.planned_bytes["ram"] <= 1024 * MIB


@pytest.mark.parametrize(("used_mib", "context_mib"), [(300, 300), (4000, 530)], ids=["idle", "shared"])
async def test_a_cap_covers_what_cuda_takes_beside_the_buffers(fleet, tmp_path, model, used_mib, context_mib):
    llama = FakeLlama(tmp_path, 8192, used_mib=used_mib)
    backend = await apply(fleet, memory={"vram": "1400MiB"}, a=llama.config(model, "-ub", 512))
    await backend.ready()

    assert 1370 < backend.status().memory.planned_bytes["gpu"] / MIB + context_mib + 256 <= 1400


@pytest.mark.parametrize(("card_mib", "second"), [(3000, "unloaded"), (3500, "ready")])
async def test_each_engine_on_a_card_pays_for_its_own_cuda_context(fleet, tmp_path, model, card_mib, second):
    config = FakeLlama(tmp_path, card_mib, used_mib=500).config(model)
    await apply(fleet, a=config, b=config)
    fleet.preload()
    await until(
        lambda: all((now := each.status()).memory and now.state != "loading" for each in fleet.backends.values())
    )
    assert sorted(backend.status().state for backend in fleet.backends.values()) == ["ready", second]


async def test_the_prompt_caches_of_several_engines_fit_in_ram_together(fleet, llama, model):
    await apply(fleet, memory={"ram": "2GiB"}, **dict.fromkeys("abc", llama.config(model)))
    for backend in fleet.backends.values():
        await backend.ready()

    statuses = [backend.status() for backend in fleet.backends.values()]
    caches = [int(mib) * MIB for mib in llama.passed("--cache-ram")]
    assert [status.state for status in statuses] == ["ready"] * 3
    assert min(caches) > 0
    assert sum(caches) + sum(status.memory.planned_bytes["ram"] for status in statuses) <= 2048 * MIB


async def test_a_prompt_cache_that_is_set_by_hand_counts_too(fleet, llama, model):
    await apply(fleet, memory={"ram": "2GiB"}, **dict.fromkeys("ab", llama.config(model, "--cache-ram", 1024)))
    fleet.preload()
    await until(lambda: (status := fleet.backends["b"].status()).memory and status.state != "loading")
    assert [backend.status().state for backend in fleet.backends.values()] == ["ready", "unloaded"]


async def test_a_hopeless_model_is_refused_with_its_shortfall_and_never_started(fleet, llama, model):
    backend = await apply(fleet, memory={"ram": "300MiB", "vram": 0}, a=llama.config(model))
    with pytest.raises(NotSent, match=r"a does not fit\. It is \d+ MiB short"):
        await backend.ready()
    assert not llama.starts


async def test_a_hopeless_model_is_not_downloaded(fleet, llama, model, monkeypatch):
    fetched = []
    monkeypatch.setattr(llama_launch, "header_for", lambda name: read_header(model))
    monkeypatch.setattr(resolve, "resolve_gguf", fetched.append)
    backend = await apply(fleet, memory={"ram": "300MiB", "vram": 0}, a=llama.config("hf:org/repo"))
    with pytest.raises(NotSent, match="short"):
        await backend.ready()
    assert not fetched


async def test_after_running_out_of_memory_more_is_offloaded_and_the_request_is_answered(fleet, llama, model):
    backend = await apply(fleet, a=llama.config(model, "--needs-cpu-moe", 1))
    assert await ask(backend) == llama.starts[1]["pid"]
    first, second = llama.passed("--n-cpu-moe")
    assert first is None and int(second) == backend.status().memory.cpu_expert_layers

    with pytest.raises(BackendError):
        await ask(backend, {"crash": True})
    await until(lambda: len(llama.starts) == 3)
    assert int(llama.passed("--n-cpu-moe")[2]) > int(second)


async def test_requests_wait_for_the_restart_of_an_engine_that_outlives_its_port(fleet, llama, model, tmp_path):
    backend = await apply(fleet, a=llama.config(model))
    await ask(backend, {"die_when": str(tmp_path / "freed")})
    with pytest.raises(NotSent):
        await ask(backend)

    waiting = asyncio.create_task(ask(backend))
    await until(lambda: backend.status().waiting or waiting.done())
    (tmp_path / "freed").touch()
    assert await waiting == llama.starts[1]["pid"]


async def test_a_request_that_cannot_be_sent_does_not_make_the_next_wait_for_a_restart(
    fleet, llama, model, monkeypatch
):
    monkeypatch.setattr(supervisor, "DYING_SECONDS", 3600)
    monkeypatch.setitem(ENGINES, "llama.cpp", replace(llama_cpp.ENGINE, translate=ollama_requests.translate))
    backend = await apply(fleet, a=llama.config(model))
    for _ in range(2):
        with pytest.raises(CannotBeSent):
            await asyncio.wait_for(backend.send(request(endpoint="rerank")), 20)
    assert len(llama.starts) == 1


async def test_an_engine_that_stays_up_without_memory_is_restarted_with_more_offloaded(fleet, llama, model):
    backend = await apply(fleet, a=llama.config(model))
    with closing(await backend.send(request({"exhaust": True}))) as response:
        assert response.status == 500

    await until(lambda: len(llama.starts) == 2)
    assert await ask(backend) == llama.starts[1]["pid"]
    assert int(llama.passed("--n-cpu-moe")[1]) > 0


async def test_a_prompt_that_speaks_of_memory_restarts_nothing(fleet, llama, model, monkeypatch):
    verdicts = []

    async def can_compute(get):
        verdicts.append(await llama_cpp.can_compute(get))
        return verdicts[-1]

    monkeypatch.setitem(ENGINES, "llama.cpp", replace(llama_cpp.ENGINE, can_compute=can_compute))
    backend = await apply(fleet, a=llama.config(model))
    first = await ask(backend, {"prompt": "error: Insufficient Memory"})
    await until(lambda: verdicts)
    assert await ask(backend) == first


async def test_a_model_in_a_tensor_type_newer_than_stoker_loads(fleet, tmp_path, model, monkeypatch):
    monkeypatch.delitem(TENSOR_TYPES, 12)
    llama = FakeLlama(tmp_path)
    (tmp_path / "llama-bench").touch()
    backend = await apply(fleet, a=llama.config(model))
    assert await ask(backend) == llama.starts[0]["pid"]


async def test_a_blocking_call_that_runs_out_of_items_fails_and_does_not_hang():
    with pytest.raises(RuntimeError, match="StopIteration"):
        await in_thread(lambda: next(iter(())))


@pytest.mark.parametrize(
    ("flags", "spelled"), [(["--no-mmap"], ["--no-mmap"]), (["--load-mode"], ["--load-mode", "none"])]
)
def test_an_unmapped_load_is_asked_for_in_the_builds_own_words(flags, spelled):
    assert spelled_for(flags, ["--fit", "off", "--no-mmap"]) == spelled


async def test_retries_after_running_out_of_memory_are_bounded(fleet, llama, model, monkeypatch):
    monkeypatch.setattr(back_off, "BACK_OFF_SECONDS", ())
    backend = await apply(fleet, a=llama.config(model, "--needs-cpu-moe", 99))
    for _ in range(2):
        with pytest.raises(NotSent, match="out of memory"):
            await backend.ready()
    assert llama.passed("--device") == [None, None, None, "none"]


@pytest.mark.parametrize("by_hand", [{"args": ["--n-cpu-moe", "2"]}, {"env": {"LLAMA_ARG_N_CPU_MOE": "2"}}], ids=str)
async def test_placement_set_by_hand_is_neither_changed_nor_retried(fleet, llama, model, monkeypatch, by_hand):
    monkeypatch.setattr(back_off, "BACK_OFF_SECONDS", ())
    config = llama.config(model, "--needs-cpu-moe", 9, *by_hand.get("args", ()), env=by_hand.get("env", {}))
    backend = await apply(fleet, a=config)
    with pytest.raises(NotSent, match="out of memory"):
        await backend.ready()
    assert (llama.passed("--n-gpu-layers"), backend.status().memory.cpu_expert_layers) == ([None], 2)


async def test_models_share_a_gpu_only_if_both_fit(fleet, tmp_path, model):
    llama = FakeLlama(tmp_path, 2048)
    shown = {name: llama.config(model, env={"CUDA_VISIBLE_DEVICES": name[0]}) for name in ("0", "1", "1 too")}
    await apply(fleet, **shown)
    fleet.preload()
    await until(lambda: (status := fleet.backends["1 too"].status()).memory and status.state != "loading")
    assert [backend.status().state for backend in fleet.backends.values()] == ["ready", "ready", "unloaded"]


def test_allocations_are_read_from_the_real_load_and_nothing_counts_twice():
    log = """
        sched_reserve: CUDA1 compute buffer size = 900.00 MiB
        common_fit_params: successfully fit params to free device memory
        load_tensors: CPU_Mapped model buffer size = 100.00 MiB
        load_tensors: CUDA0 model buffer size = 200.00 MiB
        llama_kv_cache: CUDA0 KV buffer size = 20.00 MiB
        llama_kv_cache: CUDA0 KV buffer size = 10.00 MiB
        llama_moe_cache:      CUDA0 MoE cache size =    50.00 MiB for 90.00 MiB of host experts
        sched_reserve: CUDA0 compute buffer size = 3.00 MiB
        sched_reserve: CUDA0 compute buffer size = 4.00 MiB
        sched_reserve: CUDA_Host compute buffer size = 1.00 MiB
    """
    assert allocated_bytes(log, 290 * MIB) == {"gpu": 284 * MIB, "ram": 91 * MIB}
    assert allocated_bytes("a quiet build", MIB) == {}


@pytest.mark.parametrize(
    ("settings", "gpu_mib", "arguments"),
    [
        ({}, 8000, []),
        ({"vram": "4000MiB"}, 4000, ["--mem-fraction-static", "0.440"]),
        ({"vram": "4000MiB", "args": ["--mem-fraction-static", "0.25"]}, 2000, []),
    ],
)
def test_sglang_claims_the_share_of_its_gpu_that_it_will_fill(tmp_path, settings, gpu_mib, arguments):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-a, 100'; echo '1, GPU-b, 8000'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = {"PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "1"}
    sizing = SglangSizing(BackendConfig(engine="sglang", model=str(tmp_path), env=env, **settings))
    footprint = sizing.fit(sizing.survey(), 0)
    assert (footprint.needs["GPU 1"], footprint.arguments) == (gpu_mib * MIB, arguments)
