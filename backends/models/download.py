"""Downloading a large file so that it survives an interruption, and is kept only if its digest is right."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import httpx
from tqdm import tqdm

from backends.models.store import announce, exclusive

_TIMEOUT_S = 60
_TRIES = 5


def download(
    url: str,
    target: Path,
    sha256: str,
    name: str,
    headers: Mapping[str, str] | None = None,
    timeout_s: float = _TIMEOUT_S,
) -> None:
    """Blocks, and raises `OSError`. `name` is what the user is told."""
    with exclusive(target):
        if target.exists():
            return
        partial = target.with_name(f"{target.name}.stoker.incomplete")
        partial.touch()
        for tries_left in reversed(range(_TRIES)):
            held = partial.stat().st_size
            try:
                _fetch_rest(url, partial, name, headers or {}, timeout_s)
                break
            except httpx.HTTPStatusError as error:
                raise OSError(f"{error.request.url.host} answered {error.response.status_code}") from error
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                if not tries_left or partial.stat().st_size == held:
                    raise OSError(f"the download broke off: {error or type(error).__name__}") from error
        with partial.open("rb") as downloaded:
            if hashlib.file_digest(downloaded, "sha256").hexdigest() != sha256:
                partial.unlink()
                raise OSError("it arrived damaged (its SHA-256 is not the published one) and was discarded")
        partial.replace(target)


def _fetch_rest(url: str, partial: Path, name: str, headers: Mapping[str, str], timeout_s: float) -> None:
    held = partial.stat().st_size
    headers = {**headers, "Accept-Encoding": "identity", **({"Range": f"bytes={held}-"} if held else {})}
    with httpx.stream("GET", url, headers=headers, timeout=timeout_s, follow_redirects=True) as response:
        if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is missing
        response.raise_for_status()
        if response.status_code != httpx.codes.PARTIAL_CONTENT:
            held = 0  # this server sends only whole files
        size = held + int(response.headers.get("Content-Length", 0))
        resuming = f", resuming at {held / size:.0%}" if held else ""
        announce(f"Downloading {name} ({size / 1e6:,.0f} MB{resuming})")
        with (
            partial.open("ab" if held else "wb") as file,
            tqdm(total=size, initial=held, unit="B", unit_scale=True, leave=False, disable=None) as bar,
        ):
            for chunk in response.iter_raw():
                bar.update(file.write(chunk))
                file.flush()
