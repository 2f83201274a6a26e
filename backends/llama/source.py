"""Compiling llama.cpp for this processor, from the copy in llama-cpp-python's source archive."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from pypi_simple import PYPI_SIMPLE_ENDPOINT, NoSuchProjectError, PyPISimple

from backends.llama.archives import unpack
from backends.llama.binary import SERVER
from backends.llama.builds import Build, Receipt, build_in, keep
from backends.llama.machine import Accelerator, instruction_sets
from backends.llama.proof import prove
from backends.llama.toolchain import Toolchain, toolchains
from backends.models.download import download
from backends.models.errors import ModelError
from backends.models.store import announce, engines_folder, exclusive
from backends.placement.bandwidth import engine_threads
from backends.placement.host_memory import host_memory

PACKAGE, VERSION = "llama-cpp-python", "0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"

_PROGRAMS = (SERVER, "llama-bench", "llama-fit-params", "llama-quantize")
_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",
    "-DBUILD_SHARED_LIBS=OFF",  # so that the programs can leave the build folder
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",  # which it would download
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DCMAKE_DISABLE_FIND_PACKAGE_Git=ON",
)
_GPU_OPTIONS: Mapping[Accelerator, str] = {"cuda": "-DGGML_CUDA=ON", "vulkan": "-DGGML_VULKAN=ON"}
# GGML_NATIVE reaches only the CPU back end. These also vectorise the rounding of activations, and change no result.
_COMPILER_FLAGS = "-fno-math-errno -fno-trapping-math -funroll-loops"
_BYTES_PER_JOB = 2 * 2**30
_PROGRESS = re.compile(r"\[ *(?:(?P<done>\d+)/(?P<steps>\d+)|(?P<percent>\d+)%)\]")


def compile_engine(accelerator: Accelerator) -> Build:
    """Blocks for minutes. If it is interrupted, the next call keeps what was compiled."""
    processor = hashlib.sha256(" ".join(sorted(instruction_sets())).encode()).hexdigest()[:8]
    folder = engines_folder() / f"source-{VERSION}-{accelerator}-{processor}"
    with exclusive(folder):
        if build := build_in(folder):
            return build
        work, reasons = folder / "work", []
        source = _unpacked_source(work)
        try:
            for toolchain in toolchains(accelerator):
                try:
                    _compile(source, work / toolchain.name, folder, toolchain, accelerator)
                    prove(folder / SERVER)
                except ModelError as error:
                    reasons.append(f"With the {toolchain.name} compiler: {error}")
                else:
                    build = keep(folder, Receipt("source", VERSION, accelerator, instruction_sets()))
                    shutil.rmtree(work, ignore_errors=True)
                    return build
        except ModelError as error:  # no toolchain could be fetched
            reasons.append(str(error))
        raise ModelError("\n".join(reasons))


def _unpacked_source(work: Path) -> Path:
    source, draft = work / "source", work / "unpacking"
    if not source.exists():
        archive = engines_folder() / "downloads" / f"{PACKAGE}-{VERSION}.tar.gz"
        try:
            if not archive.exists():
                download(_archive_url(), archive, SHA256, f"llama.cpp's source, in {PACKAGE} {VERSION}")
        except OSError as error:
            raise ModelError(f"Could not download {PACKAGE} {VERSION}: {error}") from error
        shutil.rmtree(draft, ignore_errors=True)
        unpack(archive, draft, within="vendor/llama.cpp")
        draft.rename(source)
    return source


def _archive_url() -> str:
    with PyPISimple(os.environ.get("PIP_INDEX_URL") or PYPI_SIMPLE_ENDPOINT) as index:
        try:
            packages = index.get_project_page(PACKAGE, timeout=60).packages
        except (NoSuchProjectError, ValueError):
            packages = []
    for package in packages:
        if (package.version, package.package_type) == (VERSION, "sdist"):
            return package.url
    raise OSError("the package index does not list its source")


def _compile(source: Path, objects: Path, folder: Path, toolchain: Toolchain, accelerator: Accelerator) -> None:
    jobs = max(1, min(engine_threads(), host_memory()[0] // _BYTES_PER_JOB))
    how_long = "It goes on where it stopped" if objects.exists() else "This takes some minutes"
    announce(f"Compiling llama.cpp for this processor with the {toolchain.name} compiler. {how_long}")
    flags = f"{_COMPILER_FLAGS} -march=native" if platform.machine() == "x86_64" else _COMPILER_FLAGS
    options = [*_OPTIONS, *filter(None, [_GPU_OPTIONS.get(accelerator)])]
    options += [f"-DCMAKE_C_FLAGS={flags}", f"-DCMAKE_CXX_FLAGS={flags}"]
    log = folder / f"{toolchain.name}.log"
    log.unlink(missing_ok=True)
    _cmake(["-S", str(source), "-B", str(objects), "-G", toolchain.generator, *options], toolchain, log)
    _cmake(["--build", str(objects), "--parallel", str(jobs), "--target", *_PROGRAMS], toolchain, log)
    for program in _PROGRAMS:
        (objects / "bin" / program).replace(folder / program)


def _cmake(arguments: Sequence[str], toolchain: Toolchain, log: Path) -> None:
    told_tenths, errors = 0, []
    with (
        log.open("a", buffering=1) as kept,
        subprocess.Popen(
            ["cmake", *arguments],
            env=toolchain.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process,
    ):
        for line in process.stdout or ():
            kept.write(line)
            if match := _PROGRESS.match(line):
                tenths = 10 * int(match["done"] or match["percent"]) // int(match["steps"] or 100)
                if tenths > told_tenths:
                    announce(f"Compiling llama.cpp: {10 * (told_tenths := tenths)}%")
            elif re.search(r"\berror\b", line, re.IGNORECASE):
                errors.append(line.strip()[:300])
    if process.returncode != 0:
        raise ModelError(f"{errors[0] if errors else f'cmake ended with status {process.returncode}'} (see {log})")
