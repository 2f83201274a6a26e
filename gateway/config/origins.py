"""The origins in `server.cors`, spelt as a browser sends them."""

from __future__ import annotations

import re
from typing import Annotated

from pydantic import AfterValidator

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://(?:\*|(?:\*\.)?[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::(?:[0-9]+|\*))?")
_ANY_SITE = re.compile(r"(?:https?://)?\*(?::.*)?")
_USUAL_PORTS = {"http": ":80", "https": ":443"}


def _as_browsers_send_it(text: str) -> str:
    origin = text.strip().lower().removesuffix("/")
    if origin != "*" and not _ORIGIN.fullmatch(origin):
        raise ValueError("an origin is a scheme, a host and perhaps a port, with no path, as in http://localhost:3000")
    return origin.removesuffix(_USUAL_PORTS.get(origin.partition(":")[0], ""))


def is_any_site(origin: str) -> bool:
    return bool(_ANY_SITE.fullmatch(origin))


WebOrigin = Annotated[str, AfterValidator(_as_browsers_send_it)]
