import json

import pytest
from typer.testing import CliRunner

from gateway.cli import app
from gateway.errors import UserError
from tests.backends.placement.headers import moe, moe_2800b


@pytest.fixture(autouse=True)
def no_engine(monkeypatch):
    monkeypatch.setattr("gateway.commands.plan.find_llama_server", lambda: pytest.fail("described hardware needs none"))


@pytest.fixture
def model(tmp_path):
    return moe(tmp_path / "small.gguf")


def stoker_plan(model, options):
    return CliRunner().invoke(app, ["plan", str(model), *options.split()], catch_exceptions=False)


def test_json_has_the_plan_for_described_hardware(model):
    result = stoker_plan(model, "--context 4096 --vram 500MiB --ram 8GB --json")

    made = json.loads(result.stdout)
    assert (result.exit_code, made["fits"], made["context"], made["disk_bytes_per_token"]) == (0, True, 4096, 0)
    assert made["gpu_bytes"] <= 500 * 2**20
    assert made["arguments"][-2:] == ["--n-cpu-moe", str(made["cpu_expert_layers"])]
    assert made["ram_bytes"] > made["cpu_expert_layers"] * 27 * 2**20


def test_given_bandwidths_set_the_speed(model):
    slow, fast = (stoker_plan(model, f"--ram 8GB --ram-bandwidth {rate} --json") for rate in ("20GB/s", "60GB"))

    slow, fast = (json.loads(result.stdout)["decode_tokens_per_second"] for result in (slow, fast))
    assert fast == pytest.approx(3 * slow)


def test_the_picture_has_a_bar_for_each_tier_in_use(model):
    picture = stoker_plan(model, "--context 4096 --vram 200MiB --vram 300MiB --ram 500MiB").stdout

    assert [line.split()[0] for line in picture.splitlines() if "MiB" in line] == ["GPU0", "GPU1", "RAM", "Disk"]
    assert "▓" in next(line for line in picture.splitlines() if line.startswith("Disk"))
    assert "Fits. About" in picture


def test_a_refusal_exits_1_and_still_prints_the_plan(tmp_path):
    model = moe_2800b(tmp_path)

    drawn, printed = (stoker_plan(model, f"--unified --ram 64GiB {option}") for option in ("", "--json"))

    assert drawn.exit_code == printed.exit_code == 1
    assert "Does not fit. It is 1." in drawn.stdout
    assert "disk-bound" in json.loads(printed.stdout)["refusal"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ram 8", "--ram 8: a size without its full unit"),
        ("--ram 8GB --vram lots", "--vram lots: this is not a size"),
        ("--ram 8GB --disk-bandwidth 0", "must be above zero"),
        ("--ram 8GB --args=-ctk=q9", "q9 is not a cache type"),
    ],
)
def test_a_bad_option_is_named(model, options, message):
    with pytest.raises(UserError, match=message):
        stoker_plan(model, options)


def test_a_missing_model_is_named(tmp_path):
    with pytest.raises(UserError, match=r"absent\.gguf does not exist"):
        stoker_plan(tmp_path / "absent.gguf", "--ram 8GB")


def test_the_users_arguments_set_the_context_and_are_in_the_printed_command(model):
    options = ["plan", str(model), "--ram", "8GB", "--args", "-c 2048 -ctk q8_0"]
    picture = CliRunner().invoke(app, options, catch_exceptions=False).stdout

    assert "with a context of 2,048" in picture
    assert picture.splitlines()[-1] == "llama-server --ctx-size 2048 --fit off -c 2048 -ctk q8_0"


def test_a_device_that_is_not_there_is_not_quietly_planned_as_the_cpu(model):
    with pytest.raises(UserError, match=r"'CUDA0'\. The choices here are: GPU0, none"):
        stoker_plan(model, "--vram 1GiB --ram 8GB --args --device=CUDA0")
