"""Unpacking a downloaded archive whose digest has been checked."""

import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def unpack(archive: Path, folder: Path, within: str = "") -> None:
    """Put into `folder` what the archive has in its top folder, or in that one's subfolder `within`."""

    def members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
        for member in tar:
            path = PurePosixPath(*member.name.split("/")[1:])
            # A submodule's `.git` points out of the folder, and CMake would wait for what it names.
            if path.is_relative_to(within) and path.name not in ("", ".git"):
                member.name = str(path.relative_to(within))
                yield member

    try:
        with tarfile.open(archive) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian 12's Python has no filters
            tar.extractall(folder, members(tar))
    except (tarfile.TarError, EOFError, KeyError) as error:
        raise OSError(f"{archive.name} cannot be unpacked: {error}") from error
