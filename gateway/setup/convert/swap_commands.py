"""The `cmd` of one of llama-swap's models, as a backend."""

from __future__ import annotations

import os
import re
import shlex
from itertools import pairwise
from pathlib import Path

from backends.config import BackendConfig
from backends.engines.arguments import option, service_of
from backends.engines.engine import LOOPBACK
from backends.http.base_url import is_loopback
from gateway.setup.convert.draft import Draft, Entry
from gateway.setup.convert.source import SourceError
from gateway.setup.convert.upstreams import host_of, openai_style, price_if_unlisted

PORT = "{port}"
KEY_FLAGS = ("--api-key", "--api_key")
_MODEL, _REPOSITORY, _CONTEXT = ("-m", "--model"), ("-hf", "-hfr", "--hf-repo"), ("-c", "--ctx-size")
_STOKERS_OWN = ("--port", "--host", "-a", "--alias", *KEY_FLAGS)
_NEED_THE_COMMAND = ("-hff", "--hf-file", "-hft", "--hf-token", "--api-prefix", "--api-key-file", "--ssl-key-file")
_OTHER_MEDIA = re.compile(r"whisper|sd-server|kokoro|comfyui", re.I)


def words_of(command: str) -> list[str]:
    """As llama-swap splits it: with a shell's quotes, and nothing else of a shell."""
    text = " ".join(line.strip().removesuffix("\\") for line in command.splitlines())
    if re.search(r"\b[A-Z]:\\", text):  # Windows' paths
        text = re.sub(r'\\(?!")', r"\\\\", text)
    try:
        words = shlex.split(text)
    except ValueError:
        raise SourceError("its `cmd` has a quote that is not closed") from None
    if not words:
        raise SourceError("it has no `cmd`")
    return words


def backend_of(words: list[str], proxy: str, model: str, folder: Path, where: str, draft: Draft) -> Entry:
    """`words` hold no secret, and `model` is what the server is asked for. Raises `SourceError` if none will do."""
    if any(map(_OTHER_MEDIA.search, words if _is_container(words) else words[:1])):
        raise SourceError("Stoker serves only chat, embedding and reranking models")
    words = [_anchored(word, folder) for word in words]
    address = re.fullmatch(r"http://[^/]+:(\d+|\{port\})(?:/v1)?/?", proxy)
    if address and (is_loopback(host_of(proxy)) or host_of(proxy) == "0.0.0.0"):
        words = _with_free_port(words, address[1])
        if entry := _llama_cpp(words, folder, where, draft):
            return entry
        if any(PORT in word for word in words):
            return _command(words) | {"serves": _service(words)}
    if PORT in proxy:
        raise SourceError("Stoker reaches a server that it launches only at 127.0.0.1, on a port that is in its `cmd`")
    draft.change(where, "Stoker attaches to its `proxy`, and does not run its `cmd`. Start that server yourself")
    if host_of(proxy) in words:  # the container that the command starts
        return {"engine": "openai-compatible", "model": model, "url": proxy, "local": True}
    entry = openai_style(model, proxy, where, draft)
    return entry | {"price": price_if_unlisted(entry, where, draft)}


def _llama_cpp(words: list[str], folder: Path, where: str, draft: Draft) -> Entry | None:
    program, *args = words
    file, repository = option(args, *_MODEL), option(args, *_REPOSITORY)
    if Path(program).name != "llama-server" or bool(file) == bool(repository) or option(args, *_NEED_THE_COMMAND):
        return None
    if file and not _exists(file := file if file[0] in "~$" else str(folder / file)):
        draft.change(where, "its model's file is not on this machine, so its command is kept. Correct the paths")
        return None
    has_binary = "/" in program and _exists(program)
    if "/" in program and not has_binary:
        draft.change(where, "its llama-server is not on this machine, so Stoker's own is used")
    context = option(args, *_CONTEXT) or ""
    is_sized = re.fullmatch("[1-9][0-9]{0,9}", context)
    return {
        "engine": "llama.cpp",
        "model": file or f"hf:{repository}",
        "binary": program if has_binary else None,
        "context": int(context) if is_sized else None,
        "args": _without(args, (*_MODEL, *_REPOSITORY, *_STOKERS_OWN, *(_CONTEXT if is_sized else ()))),
    }


def _command(words: list[str]) -> Entry:
    """The server is kept to loopback, where only Stoker's keys lead to it."""
    if not _is_container(words):
        command = [
            LOOPBACK if flag == "--host" else re.sub(r"(--host[= ])[\w.:]+", rf"\g<1>{LOOPBACK}", word)
            for flag, word in pairwise(["", *words])
        ]
        return {"engine": "command", "command": command}
    command = [re.sub(r"^(--publish=|-p=?)?(?:[\d.]+:)?(?=\{port\}:\d)", rf"\g<1>{LOOPBACK}:", word) for word in words]
    # `-e NAME` hands on a variable, but a launched engine inherits few.
    handed_on = [word for flag, word in pairwise(words) if flag in ("-e", "--env") and re.fullmatch(r"[A-Z_]+", word)]
    return {"engine": "command", "command": command, "env": {name: f"${{{name}:-}}" for name in handed_on}}


def _service(words: list[str]) -> str | None:
    if option(words, "--task", "--convert") in ("embed", "embedding"):  # vLLM's
        return "embedding"
    return service_of(BackendConfig.model_construct(engine="command", args=tuple(words)))


def _with_free_port(words: list[str], port: str) -> list[str]:
    """A container keeps its own port: only the one that it is published on changes."""
    if port == PORT:
        return words
    if _is_container(words) and any(re.search(rf"\b{port}:\d", word) for word in words):
        return [re.sub(rf"\b{port}(?=:\d)", PORT, word) for word in words]
    return [
        PORT
        if word == port and re.search("port|^-p$", flag)
        else re.sub(rf"(?i)(port[= ]){port}\b", rf"\1{PORT}", word)
        for flag, word in pairwise(["", *words])
    ]


def _without(args: list[str], flags: tuple[str, ...]) -> list[str]:
    return [word for flag, word in pairwise(["", *args]) if flag not in flags and word.partition("=")[0] not in flags]


def _anchored(word: str, folder: Path) -> str:
    """A relative path is taken to start beside the old file, since the new one may lie elsewhere."""
    is_file = re.fullmatch(r"\w[\w./-]*(?:/[\w.-]+|\.gguf|\.jinja)", word) and os.path.isfile(folder / word)  # noqa: PTH113
    return str(folder / word) if is_file or word.startswith(("./", "../")) else word


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(os.path.expandvars(path)))  # noqa: PTH110, PTH111 - Path's may raise


def _is_container(words: list[str]) -> bool:
    return any(Path(word).name in ("docker", "podman", "nerdctl") for word in words[:2])
