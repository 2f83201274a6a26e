"""Listing a Hugging Face repository and downloading its files into huggingface_hub's cache."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub as hf
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from backends.models.download import download
from backends.models.errors import ModelError
from backends.models.header import Header, parse_header

# Not through the environment, which the library reads only once, perhaps before now.
constants.HF_HUB_DISABLE_TELEMETRY = True

_LISTING_TIMEOUT_S = 60
_RANGE_BYTES = 2**20
_SHA256 = re.compile(r"[0-9a-f]{64}")
_NOT_VISIBLE = (
    "Check the name. For a gated or private model, accept its terms on its page and set HF_TOKEN. "
    "For a model on this machine, give its path."
)


@dataclass(frozen=True, slots=True)
class Repository:
    name: str
    commit: str
    files: tuple[str, ...]

    def download(self, file: str) -> Path:
        with _explained(f"download {file} from {self.name}"):
            if not isinstance(hf.try_to_load_from_cache(self.name, file, revision=self.commit), str):
                self._prefetch(file)
            return Path(hf.hf_hub_download(self.name, file, revision=self.commit))

    def header(self, file: str) -> Header:
        """A GGUF file's header, without downloading its weights."""
        remote = _RemoteFile(hf.hf_hub_url(self.name, file, revision=self.commit), f"{file} from {self.name}")
        return parse_header(io.BufferedReader(remote, _RANGE_BYTES), remote.name)

    def _prefetch(self, file: str) -> None:
        """Put a large file where `hf_hub_download` will find it. Left alone, that restarts an interrupted one."""
        url = hf.hf_hub_url(self.name, file, revision=self.commit)
        remote = hf.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        digest, size = remote.etag or "", remote.size or 0
        if not _SHA256.fullmatch(digest) or not 0 < size <= constants.MAX_HTTP_DOWNLOAD_SIZE:
            return  # Small files have no SHA-256, and huge ones are not served over plain HTTP.
        folder = repo_folder_name(repo_id=self.name, repo_type="model")
        blob = Path(constants.HF_HUB_CACHE, folder, "blobs", digest)
        download(url, blob, digest, f"{file} from {self.name}", build_hf_headers(), constants.HF_HUB_DOWNLOAD_TIMEOUT)


class _RemoteFile(io.RawIOBase):
    """Each read is one ranged request."""

    def __init__(self, url: str, name: str) -> None:
        self.name = name
        self._url = url
        self._position = 0
        with _explained(f"look up {name}"):
            self._size = hf.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT).size or 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (wanted := min(len(buffer), self._size - self._position)) <= 0:
            return 0
        headers = {**build_hf_headers(), "Range": f"bytes={self._position}-{self._position + wanted - 1}"}
        with (
            _explained(f"read {self.name}"),
            hf.get_session().stream("GET", self._url, headers=headers, timeout=_LISTING_TIMEOUT_S) as response,
        ):
            hf_raise_for_status(response)
            if response.status_code != 206 and self._position:
                raise OSError("the server does not serve parts of a file")
            data = next(response.iter_bytes(wanted), b"")
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def look_up(name: str) -> Repository:
    with _explained(f"look up {name}"):
        info = hf.HfApi().model_info(name, timeout=_LISTING_TIMEOUT_S)
    return Repository(name, info.sha or "main", tuple(file.rfilename for file in info.siblings or ()))


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # huggingface_hub lets through the errors of its HTTP client, which varies by version
        if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404):
            reason = f"{constants.ENDPOINT} answered {error.response.status_code}. {_NOT_VISIBLE}"
        else:
            reason = f"{error}\nCheck the connection to {constants.ENDPOINT} and try again: downloads resume."
        raise ModelError(f"Could not {action}: {reason}") from error
