"""The `backends` section of the config."""

from __future__ import annotations

import os.path
import re
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationInfo, model_validator

from backends.extras import LIMIT_FIELDS, ExtraBody, Headers
from backends.units import Duration, File, Program, Size, Urls, beside_config, find_program

if TYPE_CHECKING:
    from backends.engines.engine import Engine

CLOUD = "cloud"
COMMAND = "command"
OLLAMA_PREFIX = "ollama:"
_LEAST_TOKEN_CHARS = 7
"""Longer than `Bearer`."""
Service = Literal["chat", "embedding", "rerank"]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Section(BaseModel):
    """A part of the config: immutable, and closed to misspelt keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)


class PriceConfig(Section):
    """Either token prices, in USD per million, or the price of an hour of the engine's time."""

    input: Dollars | None = None
    output: Dollars | None = None
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None
    per_hour: Dollars | None = None


class Timeouts(Section):
    """How long to wait for an upstream."""

    connect: Duration = 5.0
    first_token: Duration = 600.0
    """Until a stream's first event, or the whole of a plain answer."""
    idle: Duration = 120.0
    """Between two pieces of a stream."""
    load: Duration = 900.0
    """For a launched engine to become ready. A download counts only if the engine itself makes it, as SGLang does."""


class MemoryConfig(Section):
    """What launched engines may use together. Default: what is free."""

    ram: Size | None = None
    vram: Size | None = None
    """Over all GPUs."""


class BackendConfig(Section):
    """One model, and the way to reach it."""

    engine: str
    model: Annotated[str, Field(min_length=1)] | None = None
    """A GGUF path, `hf:ORG/REPO[:QUANT]`, `ollama:NAME`, a safetensors repository or folder, or litellm's name."""
    url: Urls = ()
    """Attach to these replicas. Without it, Stoker launches the engine."""
    api_key: SecretStr | None = None
    headers: Headers = {}
    """Sent with every request. The values are kept as secrets."""
    extra_body: ExtraBody = {}
    """Merged into every request. It wins over the client's fields."""
    options: dict[str, SecretStr] = {}
    """litellm's options for a cloud provider, such as `api_version` or `aws_region_name`. Kept as secrets."""
    local: bool | None = None
    """Whether prompts sent here stay with you. Only `openai-compatible` needs to say."""
    serves: Service | None = None
    """What the model does. Default: learned from the engine or the model."""
    context: Annotated[int, Field(gt=0)] | None = None
    """Tokens. Default: learned from the engine."""
    tools: bool | None = None
    images: bool | None = None
    price: PriceConfig = PriceConfig()
    prior_acceptance: Annotated[float, Field(gt=0, lt=1)] = 0.8
    """The share of this model's answers that you expect to accept, before any evidence."""
    timeouts: Timeouts = Timeouts()
    max_concurrent: Annotated[int, Field(gt=0)] | None = None
    """Requests sent to each replica at once; the rest wait in Stoker."""
    max_queue: Annotated[int, Field(ge=0)] = 1024
    cache_lifetime: Duration | None = None
    """How long its prefix cache keeps an unused entry. Default: what its provider documents."""
    idle_unload: Duration | None = None
    """Unload after this long without a request. Default: only when another model needs the memory."""
    vram: Size | None = None
    """This backend's share of GPU memory. Default: what is free."""
    speculate: bool = True
    """Let a launched llama.cpp draft several tokens ahead, which speeds up answers that repeat their input."""
    chat_template: File | None = None
    """A Jinja file that replaces the model's own template."""
    command: tuple[str, ...] = ()
    """For `engine: command`: a server's program and arguments, with `{port}` where its port goes."""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    binary: Program | None = None
    """The `llama-server` to run."""
    python: Program | None = None
    """The interpreter that has SGLang or llama-cpp-python."""

    @property
    def is_cloud(self) -> bool:
        return self.engine == CLOUD

    @property
    def is_launched(self) -> bool:
        return not self.url and not self.is_cloud

    @property
    def is_local(self) -> bool:
        return bool(self.known_engine and self.known_engine.is_local) if self.local is None else self.local

    @property
    def known_engine(self) -> Engine | None:
        """None for a cloud provider."""
        from backends.engines import ENGINES  # every engine's file imports this one

        return None if self.is_cloud else ENGINES[self.engine]

    @property
    def max_tokens(self) -> int | None:
        """The limit that `extra_body` puts in the place of the client's."""
        limits = (value for name, value in self.extra_body.items() if name in LIMIT_FIELDS and isinstance(value, int))
        return min(limits, default=None) if self.extra_body else None

    def without_secrets(self, text: str) -> str:
        """For an upstream's words, which may quote what it was sent. A header's token may be quoted by itself."""
        if self.api_key:
            text = text.replace(self.api_key.get_secret_value(), "…")
        values = [each.get_secret_value() for each in (*self.headers.values(), *self.options.values())]
        tokens = [word for value in values for word in re.split(r"[\s,;=]", value) if len(word) >= _LEAST_TOKEN_CHARS]
        for secret in sorted(filter(None, values + tokens), key=len, reverse=True):
            is_long = len(secret) >= _LEAST_TOKEN_CHARS
            text = re.sub(re.escape(secret) if is_long else rf"(?<!\w){re.escape(secret)}(?!\w)", "…", text)
        return text

    @model_validator(mode="after")
    def _find_credentials_beside_the_config(self, info: ValidationInfo) -> Self:
        given = self.options.get("vertex_credentials")
        if not (info.context and given) or given.get_secret_value().lstrip().startswith("{"):
            return self
        path = SecretStr(str(beside_config(given.get_secret_value(), info)))
        return self.model_copy(update={"options": self.options | {"vertex_credentials": path}})

    @model_validator(mode="after")
    def _check_it_can_be_reached(self) -> Self:
        engine, a_backend = self.known_engine, f"{'an' if self.engine[0] in 'aeiou' else 'a'} {self.engine} backend"
        if engine and not engine.prepare and not self.url:
            raise ValueError(f"{a_backend} needs a `url`. Add one, like http://127.0.0.1:8000")
        if engine and not (engine.is_local or self.local) and self.price.input is None:
            raise ValueError(
                f"{a_backend} may be a proxy to anywhere. "
                "Say `local: true`, or give its `price: {input: …, output: …}`"
            )
        if self.model is None and not (self.url and engine) and self.engine != COMMAND:
            raise ValueError("this backend needs a `model`. Add one, or attach to a running engine with `url`")
        return self

    @model_validator(mode="after")
    def _check_the_command(self, info: ValidationInfo) -> Self:
        if self.engine != COMMAND:
            if self.command:
                raise ValueError("only `engine: command` takes a `command`. Change the engine, or use `args`")
            return self
        if self.url:
            raise ValueError("a command backend is launched. To attach to a `url`, use `engine: openai-compatible`")
        if not self.command or not any("{port}" in part for part in (*self.command, *self.args, *self.env.values())):
            raise ValueError('this backend needs a `command` with "{port}" in it, like [my-server, --port, "{port}"]')
        program, *arguments = self.command
        return self.model_copy(update={"command": (find_program(program, info), *arguments)}) if info.context else self

    @model_validator(mode="after")
    def _find_the_model_beside_the_config(self, info: ValidationInfo) -> Self:
        """`ORG/REPO` looks like a path too: it is one only if it exists."""
        if not (info.context and self.is_launched and self.model) or self.model.lower().startswith("hf:"):
            return self
        if self.command:  # its `model` is the name by which the server knows it
            return self
        if self.model.startswith(OLLAMA_PREFIX):
            if self.engine == "sglang":
                raise ValueError("SGLang cannot run Ollama's files. Use `engine: llama.cpp`")
            return self
        path = beside_config(self.model, info)
        looks_like_a_path = self.model[0] in "./~" or self.model.count("/") > 1 or path.suffix.lower() == ".gguf"
        if looks_like_a_path or os.path.exists(path):  # noqa: PTH110 - Path's raises for an unreadable folder
            return self.model_copy(update={"model": str(path)})
        return self
