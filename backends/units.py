"""Config values that carry a unit or a syntax of their own.

Text is what a user typed, and must name its unit. A number can only come from code, and is in seconds or bytes.
No message here repeats the value: a secret pasted on the wrong line must not reach a log.
"""

from __future__ import annotations

import os.path
import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, ValidationInfo

_NUMBER = r"(?:[0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})"
_SECONDS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), Decimal("0.001")),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), Decimal(1)),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), Decimal(60)),
    **dict.fromkeys(("h", "hr", "hour", "hours"), Decimal(3600)),
    **dict.fromkeys(("d", "day", "days"), Decimal(86400)),
}
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024))
}


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    text, part = value.strip().lower(), rf"({_NUMBER})\s*([a-z]+)\s*"
    if re.fullmatch(_NUMBER, text):
        raise ValueError("a duration with no unit is ambiguous. Write it like 500ms, 30s, 5m or 2h")
    parts = re.findall(part, text) if re.fullmatch(f"(?:{part})+", text) else []
    if not parts or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError("this is not a duration. Write it like 500ms, 30s, 5m or 1h30m")
    return float(sum(Decimal(number) * _SECONDS[unit] for number, unit in parts))


def _bytes(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(rf"({_NUMBER})\s*([a-z]*)", value.strip().lower())
    if match and match[2] in _BYTES:
        return int(Decimal(match[1]) * _BYTES[match[2]])
    if match and match[2] in ("", "k", "m", "g", "t"):
        if not Decimal(match[1]):
            return 0
        raise ValueError("a size without its full unit is ambiguous. Write it like 6GiB (powers of 1024) or 6GB (1000)")
    raise ValueError("this is not a size. Write it like 512MiB, 6GiB or 6GB")


def _checked_url(url: str) -> str:
    url = url.strip()
    if re.fullmatch(r"[\w.\[\]:-]+(?:/(?!/)\S*)?", url) and not re.match("https?:/", url, re.IGNORECASE):
        raise ValueError("this is not an HTTP URL, as it has no scheme. Put http:// or https:// before it")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if "," not in url and re.search(r"[\s\u200b\ufeff]", url):
        raise ValueError("this is not an HTTP URL, as it has a space in it. Remove that, or write it as %20")
    if re.search(r"[<>{}]", url):
        raise ValueError("this URL still has a placeholder in brackets. Put your own value there")
    if not is_valid or "," in url:
        raise ValueError("this is not an HTTP URL. Write it like http://127.0.0.1:8080, and several as a list")
    if "@" in parts.netloc or parts.fragment or not re.fullmatch(r"(?:api-version=[\w.-]+)?", parts.query):
        raise ValueError(
            "a base URL holds no password, no fragment, and no query but `api-version`. Put credentials in `api_key`"
        )
    return url


def beside_config(path: str | Path, info: ValidationInfo) -> Path:
    """The context of validation is the config file's folder. Symlinks stay: a venv's `python` is one."""
    return Path(info.context or "", os.path.expanduser(path))  # noqa: PTH111 - Path's raises for an unknown user


def _file(path: str, info: ValidationInfo) -> str:
    return str(beside_config(path, info)) if info.context else path


def find_program(name: str, info: ValidationInfo) -> str:
    """As in a shell, a name with no slash is looked up on PATH."""
    return _file(name, info) if "/" in name else name


Duration = Annotated[float, Field(gt=0), BeforeValidator(_seconds, json_schema_input_type=str)]
Size = Annotated[ByteSize, BeforeValidator(_bytes, json_schema_input_type=str)]
Url = Annotated[str, AfterValidator(_checked_url)]
Urls = Annotated[
    tuple[Url, ...],
    BeforeValidator(lambda url: [url] if isinstance(url, str) else url, json_schema_input_type=str | tuple[str, ...]),
]
File = Annotated[str, Field(min_length=1), AfterValidator(_file)]
Folder = Annotated[Path, AfterValidator(beside_config)]
Program = Annotated[str, Field(min_length=1), AfterValidator(find_program)]
