import pytest

from backends.placement.context_memory import context_bytes
from backends.placement.options import read_options
from backends.placement.shape import shape_of
from tests.backends.placement.headers import settings_only

BASE = {"block_count": 12, "embedding_length": 1024, "attention.head_count": 8, "attention.head_count_kv": 4}
LATENT = {"head_count_kv": 1, "key_length": 576, "value_length": 512, "key_length_mla": 192}
SSM = {"ssm.conv_kernel": 4, "ssm.inner_size": 2048, "ssm.state_size": 128, "ssm.group_count": 1}
WINDOW = {"attention.sliding_window": 1024}


def context_mib(folder, architecture, settings, *args):
    shape = shape_of(settings_only(folder, architecture, BASE | settings))
    return sum(context_bytes(shape, 32768, read_options(args))) / 2**20


# What llama-fit-params (build 9222) printed for models with these settings: with an f16 cache, and with q8_0.
@pytest.mark.parametrize(
    ("architecture", "settings", "engine_mib"),
    [
        ("llama", {"attention.sliding_window": 4096}, (768, 408)),
        ("gemma2", {"attention.sliding_window": 4096}, (438, 232)),
        ("gemma3", WINDOW, (158, 83)),
        ("deepseek2", {f"attention.{key}": value for key, value in LATENT.items()}, (432, 229)),
        ("granitehybrid", SSM | {"attention.head_count_kv": [0, 0, 4] * 4}, (264, 144)),
        ("qwen35", SSM | {"ssm.group_count": 8, "full_attention_interval": 4}, (201, 111)),
    ],
)
def test_the_cache_is_the_size_that_the_engine_makes_it(tmp_path, architecture, settings, engine_mib):
    for kind, expected in zip(("f16", "q8_0"), engine_mib, strict=True):
        assert int(context_mib(tmp_path, architecture, settings, "-np", "1", "-ctk", kind, "-ctv", kind)) == expected


def test_each_slot_has_its_own_window_unless_windows_are_full(tmp_path):
    windowed_layers, mib_per_window = 10, 2

    assert context_mib(tmp_path, "gemma3", WINDOW) == 158 + 3 * windowed_layers * mib_per_window
    assert context_mib(tmp_path, "gemma3", WINDOW, "--swa-full") == 768


def test_a_file_may_list_its_windowed_layers(tmp_path):
    listed = WINDOW | {"attention.sliding_window_pattern": [*[True] * 5, False] * 2}

    assert context_mib(tmp_path, "newer", listed, "-np", "1") == 158
