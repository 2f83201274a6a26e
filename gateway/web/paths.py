"""The paths that clients make of a base URL that is not quite right."""

from __future__ import annotations

from gateway.dialects.table import DIALECTS

_MODELS = "/v1/models"
_API_PATHS = (*DIALECTS, _MODELS, "/v1/messages/count_tokens", "/v1/feedback")
_BY_BARE_PATH = {path.removeprefix("/v1"): path for path in _API_PATHS}


def usual_path(path: str) -> str:
    """An API's path as Stoker spells it, with or without /v1 and spare slashes. Any other comes back as it is."""
    bare = _bare(path)
    if bare.startswith("/models/"):
        return _MODELS + bare.removeprefix("/models")
    return _BY_BARE_PATH.get(bare, path)


def advice_on(path: str, is_anthropics: bool) -> str:
    """For a path that leads nowhere: what is wrong with the client's base URL, as far as that shows."""
    bare = _bare(path)
    if bare.startswith("/v1/"):
        client = "An Anthropic client" if is_anthropics else "This client"
        return f"{client} adds /v1 itself: drop /v1 from the end of its base URL."
    if not any(map(bare.endswith, _BY_BARE_PATH)):
        return "/docs lists those that Stoker has."
    if is_anthropics:
        return "An Anthropic client's base URL is Stoker's address, with no path."
    return "An OpenAI client's base URL is Stoker's address and /v1, with nothing more."


def _bare(path: str) -> str:
    parts = [part for part in path.split("/") if part]
    return "/" + "/".join(parts[1:] if parts[:1] == ["v1"] else parts)
