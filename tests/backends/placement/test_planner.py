import math
import re
from dataclasses import replace

import pytest

from backends.llama.devices import Device
from backends.models.errors import ModelError
from backends.models.header import read_header
from backends.placement.bandwidth import Bandwidths
from backends.placement.estimator import engine_estimator
from backends.placement.hardware import Hardware
from backends.placement.planner import plan
from tests.backends.placement.headers import moe, moe_35b, moe_2800b

MIB, GIB = 2**20, 2**30
EXPERT_LAYER_BYTES = 27 * MIB


def machine(*vram, ram=16 * GIB, unified=False, **rates):
    devices = tuple(Device(f"Vulkan{index}", size, size, unified) for index, size in enumerate(vram))
    return Hardware(devices, ram, ram, Bandwidths(**rates))


def weight_counts(header):
    share = header.metadata["qwen3moe.expert_used_count"] / header.metadata["qwen3moe.expert_count"]
    counts = {tensor.name: math.prod(tensor.shape) for tensor in header.tensors}
    return sum(counts.values()), sum(count * (share if "_exps" in name else 1) for name, count in counts.items())


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return read_header(moe(tmp_path_factory.mktemp("model") / "small.gguf"))


@pytest.mark.parametrize("cap_mib", [350, 500, 800])
def test_the_gpu_keeps_the_context_and_as_many_experts_as_fit(small, cap_mib):
    made = plan(small, 4096, machine(8 * GIB), vram_bytes=cap_mib * MIB)

    assert made.fits
    assert made.gpu_bytes <= cap_mib * MIB < made.gpu_bytes + EXPERT_LAYER_BYTES
    assert made.arguments == ("--fit", "off", "--n-gpu-layers", "25", "--n-cpu-moe", str(made.cpu_expert_layers))
    gpu, ram, _ = made.tiers
    assert (gpu.context_bytes, ram.context_bytes) == (96 * MIB, 0)
    assert ram.expert_bytes == made.cpu_expert_layers * EXPERT_LAYER_BYTES


def test_whole_layers_leave_the_gpu_only_after_every_expert(small):
    made = plan(small, 4096, machine(200 * MIB))

    assert (made.fits, made.context, made.cpu_expert_layers) == (True, 4096, 24)
    assert 0 < made.gpu_layers < 24
    assert made.gpu_bytes <= 200 * MIB


def test_a_dense_model_is_split_by_layers_or_runs_without_a_gpu(tmp_path):
    dense = read_header(moe(tmp_path / "dense.gguf", experts=0, shared=8192))

    split, alone = plan(dense, 4096, machine(400 * MIB)), plan(dense, 4096, machine())

    assert split.arguments == ("--fit", "off", "--n-gpu-layers", str(split.gpu_layers + 1))
    assert 0 < split.gpu_layers < 24
    assert (alone.fits, alone.gpu_bytes, alone.cpu_expert_layers) == (True, 0, 0)
    assert alone.decode_tokens_per_second < split.decode_tokens_per_second


def test_several_gpus_are_each_filled_within_their_own_room(small):
    made = plan(small, 4096, machine(300 * MIB, 450 * MIB))

    assert made.cpu_expert_layers < plan(small, 4096, machine(450 * MIB)).cpu_expert_layers
    assert [gpu.total_bytes <= gpu.room_bytes for gpu in made.tiers[:-2]] == [True, True]
    assert made.arguments[-2] == "--tensor-split"
    assert plan(small, 4096, machine(300 * MIB, 450 * MIB), args=made.arguments).tiers == made.tiers


def test_unified_memory_is_not_counted_twice(small):
    assert plan(small, 4096, machine(600 * MIB, ram=600 * MIB)).disk_bytes == 0
    unified = plan(small, 4096, machine(600 * MIB, ram=650 * MIB, unified=True))
    assert unified.gpu_bytes + unified.ram_bytes <= 650 * MIB
    assert not unified.fits


def test_a_model_that_fits_the_ram_is_not_refused_because_a_unified_gpu_shares_it(small):
    needed = plan(small, 4096, machine()).ram_bytes

    assert plan(small, 4096, machine(needed, ram=needed, unified=True)).fits


def test_each_retry_offloads_more_until_nothing_is_on_the_gpu(small):
    plans = [plan(small, 4096, machine(8 * GIB), step_down=step) for step in range(5)]

    first, second, third, *rest = (made.gpu_bytes for made in plans)
    assert 0 < third <= 0.8 * second <= 0.64 * first
    assert rest == [0, 0]
    assert plans[-1].arguments == ("--fit", "off", "--device", "none", "--n-gpu-layers", "0")


@pytest.mark.parametrize(
    ("args", "layers"),
    [
        (["-ncmoe", "5"], 5),
        (["--cpu-moe"], 24),
        (["-ot", r"blk\.1\..*_exps=CPU", "-ot", r"blk\.2\d\..*_exps=CPU,blk\.3\..*_exps=CPU"], 6),
        (["--n-gpu-layers=21"], 4),
    ],
)
def test_placement_set_by_hand_is_predicted_and_left_alone(small, args, layers):
    made = plan(small, 4096, machine(8 * GIB), args=args)

    assert (made.fits, made.arguments, made.cpu_expert_layers) == (True, (), layers)


def test_placement_set_by_hand_over_the_cap_is_refused(small):
    made = plan(small, 4096, machine(8 * GIB), vram_bytes=500 * MIB, args=["-ngl", "99"])

    assert f"set by hand is {(made.gpu_bytes - 500 * MIB) / MIB:.0f} MiB short" in made.refusal


def test_a_modest_spill_to_disk_is_allowed_unless_paging_is_off(small):
    hardware = machine(ram=plan(small, 4096, machine()).ram_bytes - 100 * MIB)

    made = plan(small, 4096, hardware)

    assert (made.fits, made.disk_bytes, made.disk_bytes_per_token) == (True, 100 * MIB, 25 * MIB)
    assert "--no-repack" in made.arguments
    assert "100 MiB short" in plan(small, 4096, hardware, args=["--no-mmap"]).refusal


def test_too_large_even_with_every_expert_in_ram_states_the_shortfall_and_a_quantisation_that_fits(tmp_path):
    hardware = machine(300 * MIB, ram=800 * MIB)

    made = plan(read_header(moe(tmp_path / "large.gguf", quant="Q8_0")), 4096, hardware)

    assert (made.fits, made.context, made.cpu_expert_layers) == (False, 4096, 24)
    assert f"It is {made.disk_bytes / MIB:.0f} MiB short" in made.refusal
    assert "a Q3_K_M quantisation" in made.refusal or "a Q4_K_M quantisation" in made.refusal
    assert plan(read_header(moe(tmp_path / "smaller.gguf", quant="Q3_K")), 4096, hardware).disk_bytes == 0


def test_a_context_that_cannot_fit_is_kept_and_the_longest_halving_that_fits_is_named(small):
    hardware = machine(ram=2 * GIB)

    made = plan(small, 131072, hardware)

    assert (made.fits, made.context) == (False, 131072)
    named = int(re.search(r"a context of ([\d,]+)", made.refusal)[1].replace(",", ""))
    assert plan(small, named, hardware).disk_bytes == 0 < plan(small, 2 * named, hardware).disk_bytes


def test_three_shards_give_the_plan_of_the_whole_file_and_a_missing_one_is_named(small, tmp_path):
    first = moe(tmp_path / "split.gguf", shard_tensors=50)

    assert plan(read_header(first), 4096, machine(500 * MIB)) == plan(small, 4096, machine(500 * MIB))
    (tmp_path / "split-00002-of-00003.gguf").unlink()
    with pytest.raises(ModelError, match=r"lacks split-00002-of-00003\.gguf"):
        read_header(first)


def test_a_35b_model_runs_on_a_6_gb_card_near_its_published_speed(tmp_path):
    header = read_header(moe_35b(tmp_path))
    assert weight_counts(header) == pytest.approx((35e9, 3e9), rel=0.15)
    scale = 22.36e9 / header.total_bytes  # the published file mixes in finer types
    header = replace(header, tensors=tuple(replace(each, bytes=int(each.bytes * scale)) for each in header.tensors))

    hardware = machine(6 * GIB, ram=30 * GIB, gpu_bytes_per_s=192e9, ram_bytes_per_s=34e9)

    made, as_published = plan(header, 32768, hardware), plan(header, 32768, hardware, args=["--cpu-moe"])

    assert (made.fits, made.disk_bytes, made.gpu_layers) == (True, 0, 40)
    assert made.cpu_expert_layers > 30
    assert as_published.decode_tokens_per_second == pytest.approx(17, rel=0.5)


def test_a_2800b_model_on_64_gb_of_unified_memory_is_refused_as_disk_bound(tmp_path):
    header = read_header(moe_2800b(tmp_path))
    assert (*weight_counts(header), header.total_bytes) == pytest.approx((2.8e12, 104e9, 1.56e12), rel=0.03)

    made = plan(header, 8192, machine(48 * GIB, ram=64 * GIB, unified=True, unified_gpu_bytes_per_s=400e9))

    assert not made.fits
    assert "disk-bound" in made.refusal
    assert "No smaller quantisation or context would fit" in made.refusal
    assert 25.8e9 / 2 < made.disk_bytes_per_token < 25.8e9 * 2


def scripted_estimator(folder, script, args=()):
    program = folder / "llama-fit-params"
    program.write_text(f'#!/bin/sh\necho "$@" >> {folder}/calls\n{script}')
    program.chmod(0o755)
    return engine_estimator(folder / "llama-server", folder / "m.gguf", args, {})


def test_the_engines_estimate_overrules_the_header_in_a_few_runs(small, tmp_path):
    script = 'for last; do :; done; echo "Vulkan0 $((900 - 27 * last)) 96 100 "; echo "Host $((27 * last)) 0 9 "'
    estimator = scripted_estimator(tmp_path, script, ["-ctk", "q8_0", "--metrics"])

    made = plan(small, 4096, machine(700 * MIB), estimator=estimator)

    assert (made.is_engine_estimate, made.cpu_expert_layers) == (True, 15)
    calls = (tmp_path / "calls").read_text().splitlines()
    assert len(calls) <= 3
    assert all("--cache-type-k q8_0" in call and "--metrics" not in call for call in calls)


def test_the_header_is_used_when_the_engine_cannot_estimate(small, tmp_path):
    assert engine_estimator(tmp_path / "llama-server", tmp_path / "m.gguf", (), {}) is None
    failing = scripted_estimator(tmp_path, "exit 1")

    assert plan(small, 4096, machine(500 * MIB), estimator=failing) == plan(small, 4096, machine(500 * MIB))


def mac(limit, ram):
    return Hardware((Device("MTL0", limit, limit, is_unified=True),), ram, ram)


@pytest.mark.parametrize("args", [[], ["--n-cpu-moe", "20"]])
def test_weights_leave_a_metal_device_only_if_the_file_is_not_mapped(tmp_path, args):
    made = plan(read_header(moe_35b(tmp_path)), 8192, mac(16 * GIB, ram=22 * GIB), args=args)

    assert made.fits and made.cpu_expert_layers > 0
    assert ("--no-mmap" in made.arguments, made.disk_bytes) == (True, 0)


def test_a_model_within_the_metal_limit_stays_mapped(small):
    assert "--no-mmap" not in plan(small, 4096, mac(16 * GIB, ram=22 * GIB)).arguments


def test_a_model_that_must_be_paged_does_not_use_metal(tmp_path):
    header = read_header(moe_35b(tmp_path))

    made = plan(header, 8192, mac(16 * GIB, ram=header.total_bytes - GIB))

    assert (made.fits, made.gpu_bytes, "--no-mmap" in made.arguments) == (True, 0, False)


@pytest.mark.parametrize(("mode", "can_page"), [("none", False), ("mmap+mlock", False), ("mmap", True)])
def test_the_load_mode_says_whether_weights_may_stay_on_disk(small, mode, can_page):
    hardware = machine(ram=plan(small, 4096, machine()).ram_bytes - 100 * MIB)

    assert plan(small, 4096, hardware, args=["--load-mode", mode]).fits is can_page


@pytest.mark.parametrize("args", [["--moe-cache-mib", "110"], ["--spec-type", "ngram-simple,draft-mtp"]])
def test_experts_make_room_for_an_expert_cache_or_an_mtp_draft(small, args):
    plain, made = (plan(small, 4096, machine(700 * MIB), args=each) for each in ([], args))

    assert made.cpu_expert_layers >= plain.cpu_expert_layers + 3
    assert made.gpu_bytes <= 700 * MIB
