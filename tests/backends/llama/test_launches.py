"""Speculation, tuned settings and the move to a better build, on a scripted llama-server."""

import asyncio
import shutil

import pytest

from backends.launched import launch
from backends.llama import conda
from backends.llama.builds import Receipt, keep
from backends.models.store import engines_folder
from backends.placement import hardware
from backends.placement.bandwidth import Bandwidths
from backends.tuning.store import TunedSettings
from tests.backends.fakes import SPECULATION_FLAGS, FakeLlama
from tests.backends.llama.scripts import write_program
from tests.backends.placement.headers import moe
from tests.support.fleets import apply, ask, open_fleet, until


@pytest.fixture
def model(tmp_path):
    return moe(tmp_path / "moe.gguf", layers=2)


@pytest.fixture
def llama(tmp_path):
    return FakeLlama(tmp_path, flags=SPECULATION_FLAGS)


@pytest.fixture
async def fleet(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "measured_bandwidths", lambda free_bytes: Bandwidths())
    monkeypatch.setattr(launch, "WATCH_SECONDS", 0.02)
    async with open_fleet(tmp_path) as fleet:
        yield fleet


@pytest.mark.parametrize(
    ("args", "settings", "types"),
    [
        ([], {}, ["ngram-simple"]),
        ([], {"speculate": False}, []),
        ([], {"serves": "embedding"}, []),
        (["--spec-type", "none"], {}, ["none"]),
        (["-md", "draft.gguf"], {}, []),
        ([], {"env": {"LLAMA_ARG_SPEC_TYPE": "none"}}, []),
    ],
)
async def test_drafts_come_from_the_request_alone_unless_the_user_says_otherwise(
    fleet, llama, model, args, settings, types
):
    await ask(await apply(fleet, a=llama.config(model, *args, **settings)))

    argv = llama.starts[0]["argv"]
    assert [argv[index + 1] for index, word in enumerate(argv) if word == "--spec-type"] == types


async def test_a_build_that_cannot_speculate_is_not_asked_to(fleet, tmp_path, model):
    llama = FakeLlama(tmp_path)
    await ask(await apply(fleet, a=llama.config(model)))
    assert llama.passed("--spec-type") == [None]


async def test_an_mtp_draft_is_used_and_left_out_if_the_build_cannot_load_it(fleet, llama, model):
    draft = shutil.copy(model, model.with_name("mtp-moe.gguf"))

    await ask(await apply(fleet, a=llama.config(model, "--draft-fails")))

    assert llama.passed("--spec-type") == ["ngram-simple,draft-mtp", "ngram-simple"]
    assert llama.passed("--model-draft") == [str(draft), None]


@pytest.mark.parametrize(
    ("flags", "types"), [((), ["ngram-simple", None]), (["--spec-draft-sampling"], ["ngram-simple"])]
)
async def test_logprobs_never_come_from_a_build_whose_drafts_spoil_them(fleet, tmp_path, model, flags, types):
    llama = FakeLlama(tmp_path, flags=[*SPECULATION_FLAGS, *flags])
    backend = await apply(fleet, a=llama.config(model))
    await ask(backend, {"logprobs": False, "prompt": '"logprobs"'})
    assert len(llama.starts) == 1

    answers = await asyncio.gather(*(ask(backend, {"logprobs": True}) for _ in range(3)))

    assert llama.passed("--spec-type") == types
    assert set(answers) == {llama.starts[-1]["pid"]}


async def test_tuned_settings_are_taken_up_when_idle_and_args_still_win(fleet, llama, model):
    backend = await apply(fleet, a=llama.config(model, "-t", "5"))
    await ask(backend)

    tuned = {"threads": ("--threads", "3"), "batch size": ("--ubatch-size", "1024"), "speculation": ()}
    TunedSettings(model, llama.binary, {}).save(tuned)

    await until(lambda: len(llama.starts) == 2)
    assert [llama.passed(flag)[1] for flag in ("--threads", "--ubatch-size", "--spec-type")] == [None, "1024", None]


def test_tuned_settings_hold_for_one_model_build_and_set_of_gpus(tmp_path, model):
    binary = write_program(tmp_path / "server", '#!/bin/sh\necho "$LISTING"')
    settings = {"threads": ("--threads", "3")}
    TunedSettings(model, binary, {}).save(settings)

    assert TunedSettings(model, binary, {}).load() == settings
    assert TunedSettings(moe(tmp_path / "other.gguf", layers=2), binary, {}).load() == {}
    assert TunedSettings(model, binary, {"LISTING": "  CUDA0: Card (99 MiB, 99 MiB free)"}).load() == {}
    assert TunedSettings(model, write_program(binary, "#!/bin/sh\n"), {}).load() == {}


async def test_tuned_settings_that_no_longer_start_give_way_to_the_defaults(fleet, llama, model):
    TunedSettings(model, llama.binary, {}).save({"threads": ("--threads", "no number")})

    await ask(await apply(fleet, a=llama.config(model)))

    assert llama.passed("--threads") == [None]


def install_better_build(script):
    folder = write_program(engines_folder() / "better" / "llama-server", script).parent
    keep(folder, Receipt("release", "b1", "cpu", frozenset()))


async def test_the_move_to_a_better_build_waits_for_the_answer_under_way(fleet, llama, model, channel, tmp_path):
    channel.programs["llama-server"] = script = llama.binary.read_text()
    backend = await apply(fleet, a=llama.config(model, binary=None))
    first = await ask(backend)
    under_way = asyncio.create_task(ask(backend, {"answer_when": str(tmp_path / "go")}))

    install_better_build(script.replace('"$@"', '"$@" --build better'))
    await until(lambda: backend.upstream._life.is_superseded)
    assert await ask(backend) == first
    (tmp_path / "go").touch()

    assert await under_way == first
    assert await ask(backend) != first
    assert (llama.passed("--build"), backend.status().restarts) == ([None, "better"], 0)


async def test_the_older_build_serves_if_the_newer_refuses_the_users_arguments(fleet, llama, model, channel):
    channel.programs["llama-server"] = script = llama.binary.read_text()
    await asyncio.to_thread(conda.install_engine)
    install_better_build(script.replace("*) exec", "*) echo 'invalid argument: --no-mmap'; exit 1; exec"))

    backend = await apply(fleet, a=llama.config(model, "--no-mmap", binary=None))

    assert await ask(backend) == llama.starts[0]["pid"]
