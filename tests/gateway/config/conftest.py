from textwrap import dedent

import pytest

from gateway.config.errors import ConfigError
from gateway.config.reader import read_config


@pytest.fixture
def read(tmp_path):
    def read(content, **environ):
        path = tmp_path / "stoker.yaml"
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
        return read_config(path, environ)

    return read


@pytest.fixture
def refusal(read, tmp_path):
    """The error's lines, each without its `file:`."""

    def refusal(content, **environ):
        with pytest.raises(ConfigError) as caught:
            read(content, **environ)
        assert caught.value.__context__ is None, "a chained error would put the file's text in a traceback"
        return [line.removeprefix(f"{tmp_path / 'stoker.yaml'}:") for line in str(caught.value).splitlines()]

    return refusal
