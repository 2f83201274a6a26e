"""llama.cpp's own releases, read through GitHub's releases API or a mirror of it."""

import platform
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import httpx
import msgspec

from backends.llama.archives import unpack
from backends.llama.binary import SERVER
from backends.llama.builds import Build, Receipt, build_in, keep
from backends.llama.machine import Accelerator, cuda_version, likely_accelerators
from backends.llama.proof import prove
from backends.models.download import download
from backends.models.errors import ModelError
from backends.models.store import engines_folder, exclusive

_TIMEOUT = httpx.Timeout(10, connect=3)  # on a first start, the first answer waits for this
_NIGHTLY_TAG = "nightly-tag.txt"
_ARCHITECTURES = {"x86_64": "x64", "aarch64": "arm64"}
_VARIANTS: dict[Accelerator, str] = {
    "cuda": r"-cuda-(?P<cuda>\d+)\.\d+",
    "rocm": r"-rocm-[\d.]+",
    "vulkan": "-vulkan",
    "metal": "",
    "cpu": "",
}


class Asset(msgspec.Struct, frozen=True):
    name: str
    browser_download_url: str
    digest: str | None = None


class Release(msgspec.Struct, frozen=True):
    tag_name: str
    assets: tuple[Asset, ...]

    def asset(self, name: str) -> Asset | None:
        return next((asset for asset in self.assets if asset.name == name), None)


def install_release(url: str) -> Build:
    """The latest release, for the best accelerator that proves to work here. Blocks."""
    release, reasons = _latest(url), []
    for accelerator in likely_accelerators():
        try:
            if assets := _assets_for(release, accelerator):
                return _install(assets, release.tag_name, accelerator)
        except ModelError as error:  # an interrupted download is an OSError: it resumes, and nothing lesser is taken
            reasons.append(str(error))
    raise ModelError(" ".join(reasons) or f"{release.tag_name} has no build for {sys.platform} {platform.machine()}.")


def forget_rejections() -> None:
    for note in engines_folder().glob("*.rejected"):
        note.unlink(missing_ok=True)


def _latest(url: str) -> Release:
    """A versioned release holds no binaries. It names the nightly build that does."""
    try:
        with httpx.Client(timeout=_TIMEOUT, follow_redirects=True) as client:

            def read(address: str) -> str:
                return client.get(address).raise_for_status().text

            release = msgspec.json.decode(read(f"{url}/latest"), type=Release)
            if pointer := release.asset(_NIGHTLY_TAG):
                tag = read(pointer.browser_download_url).strip()
                return msgspec.json.decode(read(f"{url}/tags/{tag}"), type=Release)
            return release
    except httpx.HTTPStatusError as error:  # the whole URL of a mirror may hold a password
        raise ModelError(f"{error.request.url.host} answered {error.response.status_code}.") from error
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ModelError(f"The list of releases cannot be reached: {error or type(error).__name__}.") from error
    except msgspec.DecodeError as error:
        raise ModelError(f"The list of releases is not in the form of GitHub's API: {error}.") from error


def _assets_for(release: Release, accelerator: Accelerator) -> list[Asset]:
    """The build, followed by the CUDA libraries that go with it. Empty if the release has none."""
    system = "macos" if sys.platform == "darwin" else "ubuntu"
    architecture = _ARCHITECTURES.get(platform.machine(), platform.machine())
    pattern = re.compile(rf"llama-[\w.]+-bin-{system}{_VARIANTS[accelerator]}-{architecture}\.tar\.gz")
    # The oldest CUDA comes first: it runs on more cards, and on every newer driver.
    for asset in sorted(release.assets, key=lambda asset: asset.name):
        match = pattern.fullmatch(asset.name)
        if match and (accelerator != "cuda" or (int(match["cuda"]),) <= (cuda_version() or ())):
            return [asset, *filter(None, [release.asset(f"cudart-{asset.name}")])]
    return []


def _install(assets: Sequence[Asset], tag: str, accelerator: Accelerator) -> Build:
    folder = engines_folder() / assets[0].name.removesuffix(".tar.gz")
    rejection = folder.with_name(f"{folder.name}.rejected")  # so that it is not downloaded again at every start
    with exclusive(folder):
        if build := build_in(folder):
            return build
        if rejection.exists():
            raise ModelError(rejection.read_text())
        archives = [_download(asset) for asset in assets]
        shutil.rmtree(folder, ignore_errors=True)
        for archive in archives:
            unpack(archive, folder)
            archive.unlink()
        try:
            if not prove(folder / SERVER) and accelerator != "cpu":
                raise ModelError("it finds no GPU")
        except ModelError as error:
            shutil.rmtree(folder, ignore_errors=True)
            rejection.write_text(reason := f"{folder.name} does not work here: {error}.")
            raise ModelError(reason) from error
        # It has code for every processor of its architecture, and chooses at run time.
        return keep(folder, Receipt("release", tag, accelerator, frozenset([platform.machine()])))


def _download(asset: Asset) -> Path:
    algorithm, _, sha256 = (asset.digest or "").lower().partition(":")
    if algorithm != "sha256":
        raise ModelError(f"{asset.name} has no published SHA-256 to be checked against.")
    archive = engines_folder() / "downloads" / asset.name
    try:
        download(asset.browser_download_url, archive, sha256, asset.name)
    except OSError as error:
        raise OSError(f"Could not download {asset.name}: {error}.") from error
    return archive
