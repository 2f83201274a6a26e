"""Building from source, with a script in place of CMake. tests/live compiles for real."""

import pytest

from backends.llama import conda, source
from backends.llama.choice import find_builds
from backends.llama.failures import latest_failures
from backends.llama.install import install_fastest
from backends.models.store import engines_folder
from tests.backends.llama.scripts import server_script, write_program
from tests.support.releases import archive

FAILS = "#!/bin/sh\necho 'ggml.c:1: error: unknown type'; exit 1\n"


@pytest.fixture(autouse=True)
def index(mirror, monkeypatch):
    top = f"llama_cpp_python-{source.VERSION}"
    files = {"setup.cfg": "", "vendor/llama.cpp/CMakeLists.txt": "", "vendor/llama.cpp/.git": "gitdir: ../.."}
    name = mirror.add(f"{top}.tar.gz", archive(top, files))
    monkeypatch.setattr(source, "SHA256", mirror.digests[name].removeprefix("sha256:"))
    monkeypatch.setenv("PIP_INDEX_URL", mirror.url)
    monkeypatch.setenv("STOKER_LLAMA_BUILD", "on")


@pytest.fixture
def cmake(tmp_path):
    """It notes its arguments, and its build step copies a ready-made server."""
    built = write_program(tmp_path / "built", server_script())
    return f"""#!/bin/sh
echo "$@" >> {tmp_path}/calls
[ "$1" = --build ] || exit 0
/bin/mkdir -p "$2/bin"; cd "$2/bin"; shift 5
for program; do /bin/cp {built} "$program"; done
echo '[2/2] Linking'
"""


def install_tools(tmp_path, cmake):
    for name in ("cc", "c++", "make", "cmake"):
        write_program(tmp_path / "bin" / name, cmake)


def in_use():
    return find_builds(None, {})[0]


def test_the_machines_own_compiler_builds_for_this_processor_once(tmp_path, cmake, channel):
    install_tools(tmp_path, cmake)

    install_fastest()
    install_fastest()

    configure, _ = (tmp_path / "calls").read_text().splitlines()
    assert "-DGGML_NATIVE=ON" in configure
    assert (in_use().origin, channel.installs) == ("source", 0)


@pytest.mark.parametrize("has_own", [False, True], ids=["missing", "failing"])
def test_a_compiler_is_fetched_if_the_machines_will_not_do(tmp_path, cmake, channel, has_own):
    channel.programs["cmake"] = cmake
    if has_own:
        install_tools(tmp_path, FAILS)

    install_fastest()

    assert in_use().origin == "source"
    assert "cmake" in channel.specs


def test_a_failed_build_says_why_once_and_the_next_goes_on_from_it(tmp_path, cmake, mirror, monkeypatch, capsys):
    monkeypatch.setenv("CC", "cc")
    install_tools(tmp_path, FAILS)
    install_fastest()
    (unpacked,) = engines_folder().glob("source-*/work/source")
    assert [file.name for file in unpacked.iterdir()] == ["CMakeLists.txt"]
    (unpacked / "kept").touch()

    install_fastest()
    assert in_use().is_stopgap
    assert capsys.readouterr().err.count("unknown type") == 1
    assert (unpacked / "kept").exists()

    install_tools(tmp_path, cmake)
    install_fastest()
    assert (in_use().origin, latest_failures(), len(mirror.downloads)) == ("source", {}, 1)


def test_a_source_archive_with_another_digest_is_not_compiled(tmp_path, cmake, monkeypatch):
    install_tools(tmp_path, cmake)
    monkeypatch.setattr(source, "SHA256", "0" * 64)

    install_fastest()

    assert "damaged" in latest_failures()["source"]
    assert not (tmp_path / "calls").exists()


@pytest.mark.parametrize(("gpu", "option"), [("CUDA0", "-DGGML_CUDA=ON"), ("Vulkan0", "-DGGML_VULKAN=ON")])
def test_the_build_is_for_the_gpu_that_the_stopgap_sees(tmp_path, cmake, channel, gpu, option):
    channel.programs = {"llama-server": server_script(gpu), "cmake": cmake}
    conda.install_engine()

    install_fastest()

    assert option in (tmp_path / "calls").read_text()


def test_nothing_is_compiled_when_that_is_turned_off(tmp_path, cmake, monkeypatch):
    install_tools(tmp_path, cmake)
    monkeypatch.setenv("STOKER_LLAMA_BUILD", "Off")

    install_fastest()

    assert in_use().is_stopgap
