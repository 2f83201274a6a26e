"""A larger batch and pinned memory, for a model that has experts in RAM."""

import pytest

from backends.llama.devices import Device
from backends.models.header import read_header
from backends.placement.hardware import Hardware
from backends.placement.planner import plan
from tests.backends.placement.headers import moe_35b

GIB = 2**30
BATCH, PINNED = "--ubatch-size", "--no-mmap"


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    header = read_header(moe_35b(tmp_path_factory.mktemp("model")))

    def planned(*args, vram_gib=8, ram_gib=32, gpu="CUDA0", is_unified=False, **how):
        device = Device(gpu, int(vram_gib * GIB), int(vram_gib * GIB), is_unified)
        return plan(header, 8192, Hardware((device,), ram_gib * GIB, ram_gib * GIB), args=args, **how)

    return planned


def test_experts_in_ram_are_pinned_and_make_room_for_a_larger_batch(planned):
    made, usual = planned(), planned("-ub", "512")

    assert made.arguments[-3:] == (BATCH, "2048", PINNED)
    assert made.cpu_expert_layers > usual.cpu_expert_layers
    assert made.tiers == planned("-ub", "2048").tiers


@pytest.mark.parametrize("vram_gib", [2.5, 3, 4, 12, 19])
def test_a_larger_batch_costs_no_whole_layer_and_at_most_a_tenth_of_the_decode_speed(planned, vram_gib):
    made, usual = planned(vram_gib=vram_gib), planned("-ub", "512", vram_gib=vram_gib)

    assert made.gpu_layers == usual.gpu_layers
    assert made.decode_tokens_per_second >= 0.9 * usual.decode_tokens_per_second


def test_the_engines_estimate_is_for_the_larger_batch(planned):
    asked = []
    planned(estimator=lambda context, arguments: asked.append(arguments))

    assert asked[0][:2] == [BATCH, "2048"]


@pytest.mark.parametrize(
    ("args", "machine", "added"),
    [
        ([], {"ram_gib": 18}, {BATCH}),
        (["--load-mode", "mmap"], {}, {BATCH}),
        (["--mmap=true"], {}, {BATCH}),
        (["-b", "256"], {}, {PINNED}),
        (["--ubatch=128"], {}, {PINNED}),
        (["--cpu-moe"], {}, set()),
        (["--no-op-offload"], {}, set()),
        ([], {"vram_gib": 24}, set()),
        ([], {"gpu": "Vulkan0"}, set()),
        ([], {"is_unified": True}, set()),
    ],
    ids=str,
)
def test_neither_is_used_against_the_users_choice_or_where_it_would_not_help(planned, args, machine, added):
    made = planned(*args, **machine)

    assert made.fits
    assert {BATCH, PINNED} & set(made.arguments) == added


def test_each_retry_after_running_out_of_memory_still_asks_for_less(planned):
    sizes = [planned(step_down=step).gpu_bytes for step in range(4)]

    assert sizes[0] > sizes[1] > sizes[2] > sizes[3] == 0
