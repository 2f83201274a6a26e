"""Installing llama.cpp's own release from a mirror on loopback."""

import random

import pytest

from backends.llama import conda, release
from backends.llama.builds import installed_builds
from backends.llama.choice import find_builds
from backends.llama.failures import latest_failures
from backends.llama.install import install_fastest
from tests.backends.llama.scripts import CANNOT_START, server_script
from tests.support.releases import TAG, archive

BULK = random.Random(0).randbytes(50_000).hex()


@pytest.fixture(autouse=True)
def releases(mirror, monkeypatch):
    monkeypatch.setenv("STOKER_LLAMA_RELEASES", f"{mirror.url}/")


def in_use():
    return find_builds(None, {})[0]


def test_a_first_start_takes_the_release_and_later_ones_ask_nothing(mirror, channel):
    name = mirror.publish("", {"llama-server": server_script()})

    assert (in_use().origin, in_use().version) == ("release", TAG)
    assert (mirror.downloads, channel.installs) == ([(name, 0)], 0)


def test_an_existing_installation_is_upgraded(mirror):
    conda.install_engine()
    mirror.publish("", {"llama-server": server_script()})

    install_fastest()

    assert [build.origin for build in find_builds(None, {})] == ["release", "conda-forge"]


@pytest.mark.parametrize(("digest", "reason"), [(f"sha256:{'0' * 64}", "damaged"), (None, "no published SHA-256")])
def test_an_archive_that_cannot_be_verified_is_never_run(mirror, tmp_path, digest, reason):
    mirror.digests[mirror.publish("", {"llama-server": f"#!/bin/sh\n: > {tmp_path}/started\n"})] = digest

    assert in_use().is_stopgap
    assert reason in latest_failures()["release"]
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize(
    "files",
    [{"llama-server": CANNOT_START}, {"llama-server": server_script(), "llama-bench": CANNOT_START}, {"LICENSE": ""}],
)
def test_a_release_that_does_not_run_is_not_kept_nor_downloaded_again_and_says_why_once(mirror, capsys, files):
    mirror.publish("", files)

    assert in_use().is_stopgap
    install_fastest()

    assert [build.origin for build in installed_builds()] == ["conda-forge"]
    assert len(mirror.downloads) == capsys.readouterr().err.count("does not work here") == 1


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_an_interrupted_download_resumes(mirror, serves_ranges):
    name = mirror.publish("", {"llama-server": server_script(), "libllama.so": BULK})
    mirror.break_at_byte, mirror.serves_ranges = 20_000, serves_ranges
    assert in_use().is_stopgap

    mirror.break_at_byte = None
    install_fastest()

    assert in_use().binary.with_name("libllama.so").read_text() == BULK
    assert mirror.downloads[-1] == (name, 20_000 if serves_ranges else 0)
    assert not latest_failures()


def test_a_mirror_that_has_no_releases_leaves_the_stopgap_serving(mirror, monkeypatch):
    monkeypatch.setenv("STOKER_LLAMA_RELEASES", f"{mirror.url.replace('//', '//me:secret@')}/elsewhere")

    assert in_use().is_stopgap
    assert latest_failures()["release"].endswith("127.0.0.1 answered 404.")


@pytest.mark.parametrize(("driver", "variant"), [((13, 0), "cuda-12.8"), ((12, 4), "cuda-12.8"), ((11, 8), "vulkan")])
def test_an_nvidia_card_gets_a_cuda_that_its_driver_runs(mirror, drivers, monkeypatch, driver, variant):
    drivers[:0] = ["cuda", "vulkan"]
    monkeypatch.setattr(release, "cuda_version", lambda: driver)
    for each in ("cuda-13.5", "cuda-12.8", "vulkan", "rocm-10.0"):
        name = mirror.publish(f"-{each}", {"llama-server": server_script("GPU0")})
        if "cuda" in each:
            mirror.add(f"cudart-{name}", archive("cudart", {"libcudart.so": each}))

    folder = in_use().binary.parent

    assert variant in folder.name
    assert [file.read_text() for file in folder.glob("libcudart*")] == [variant] * ("cuda" in variant)


def test_a_gpu_build_that_finds_no_gpu_gives_way_to_the_cpu_build(mirror, drivers):
    drivers.insert(0, "vulkan")
    for variant in ("-vulkan", ""):
        mirror.publish(variant, {"llama-server": server_script()})

    assert (in_use().origin, in_use().accelerator) == ("release", "cpu")


def test_a_gpu_that_only_the_stopgap_reaches_is_still_used(mirror, drivers, channel):
    drivers.insert(0, "vulkan")
    mirror.publish("", {"llama-server": server_script()})
    channel.programs["llama-server"] = server_script("Vulkan0")

    assert in_use().is_stopgap
