"""Where a cloud backend's requests go and with which credentials, by its config and the environment.

Nothing here imports litellm or contacts anything.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from backends.cloud.apis import GEMINI_AS_OPENAI, Api, api_of, name_at
from backends.cloud.price_table import Listing, listing
from backends.config import BackendConfig
from backends.http.base_url import BaseUrl

# Stands in for the key at a custom `url`, so that litellm does not reach for the one in the environment.
_NO_KEY = "none"
_KEY_HEADERS = frozenset({"authorization", "api-key", "x-api-key", "x-goog-api-key"})
_AWS_SIGN_IN = frozenset({"aws_access_key_id", "aws_profile_name", "aws_role_name"})
_OTHER_SIGN_IN = frozenset({"azure_ad_token", "azure_password", "client_secret", "vertex_credentials"})
# What a pasted address has beyond the base URL that litellm wants. For some providers it wants an endpoint's own.
_SURPLUS = {"azure": r"/openai(?:/responses)?$", "gemini": r"/models(?:/[^/]+)?$"}


@dataclass(frozen=True, slots=True)
class _Need:
    """Any one of these settings, variables or files meets it."""

    what: str
    settings: tuple[str, ...]
    variables: tuple[str, ...]
    files: tuple[str, ...] = ()
    unless: str = ""


_ROLE = ", unless this machine has a role of its own"
_AZURE_KEY = ("api_key", "options.azure_ad_token", "options.client_secret", "options.azure_password")
_AWS = _Need(
    "credentials",
    ("options.aws_access_key_id", "api_key", "options.aws_profile_name", "options.aws_role_name"),
    ("AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK", "AWS_PROFILE", "AWS_ROLE_ARN", "AWS_SHARED_CREDENTIALS_FILE"),
    ("~/.aws/credentials", "~/.aws/config"),
    _ROLE,
)
# Of providers behind litellm, from its llms/azure/common_utils.py, bedrock/base_aws_llm.py and vertex_llm_base.py.
_NEEDS = {
    "azure": (
        _Need("address", ("url",), ("AZURE_API_BASE",)),
        _Need("key", _AZURE_KEY, ("AZURE_API_KEY", "AZURE_OPENAI_API_KEY", "AZURE_AD_TOKEN", "AZURE_CLIENT_SECRET")),
    ),
    "azure_ai": (_Need("address", ("url",), ("AZURE_AI_API_BASE",)), _Need("key", _AZURE_KEY, ("AZURE_AI_API_KEY",))),
    "bedrock": (_AWS,),
    "sagemaker": (_AWS,),
    "cohere": (_Need("key", ("api_key",), ("COHERE_API_KEY", "CO_API_KEY")),),
    "gemini": (_Need("key", ("api_key",), ("GEMINI_API_KEY", "GOOGLE_API_KEY")),),
    "vertex_ai": (
        _Need(
            "credentials",
            ("options.vertex_credentials",),
            ("GOOGLE_APPLICATION_CREDENTIALS", "VERTEXAI_CREDENTIALS"),
            ("~/.config/gcloud/application_default_credentials.json",),
            _ROLE,
        ),
    ),
}
# The provider or option that calls for a module, the module, and the extra that brings it.
_EXTRAS = (
    ("vertex_ai", "google.auth", "vertex"),
    ("client_secret", "azure.identity", "azure"),
    ("azure_password", "azure.identity", "azure"),
)


@dataclass(frozen=True, slots=True)
class Place:
    """One replica. Behind litellm, `None` leaves an address or a key for it to find."""

    url: BaseUrl | None
    key: str | None


@dataclass(frozen=True, slots=True)
class Account:
    config: BackendConfig
    provider: str
    model: str
    """As the provider calls it."""
    litellm_name: str
    listed: Listing
    api: Api | None
    places: tuple[Place, ...]

    @classmethod
    def of(cls, config: BackendConfig) -> Account:
        assert config.model is not None, "the config refuses a cloud backend without a model"
        listed = listing(config.model) or Listing(input=0, output=0)
        provider, name = config.model.split("/", 1) if "/" in config.model else (listed.provider, config.model)
        # litellm knows where other providers keep their Responses API.
        has_chat = listed.supports.get("chat_api", True) and not name.startswith("responses/")
        api = api_of(provider, name) if has_chat or provider == "openai" else None
        if provider == "gemini" and config.url and BaseUrl.parse(config.url[0]).path.endswith("/openai"):
            api = GEMINI_AS_OPENAI
        urls = config.url or (None,)
        places = tuple(_native_place(config, api, url) if api else _place(config, provider, url) for url in urls)
        litellm_name = f"{provider}/{name}" if provider else name
        return cls(config, provider, name_at(provider, name), litellm_name, listed, api, places)

    def lacks(self) -> Iterator[str]:
        """What must be added before a request can succeed."""
        config = self.config
        given = {f"options.{name}" for name in config.options} | ({"url"} if config.url else set())
        given |= {"api_key"} if config.api_key or not _KEY_HEADERS.isdisjoint(config.headers) else set()
        yield from dict.fromkeys(filter(None, map(self.obstacle, self.places)))
        for need in () if self.api else _needs(self.provider, self.model):
            if lack := _unmet(need, given, uses_environment=not config.url or _is_at_aws_or_google(self.places[0].url)):
                yield lack
        if config.extra_body and (config.serves or self.listed.serves) == "rerank" and self.provider != "openai":
            yield "litellm sends no `extra_body` with a reranking request"
        yield from _incomplete({name: value.get_secret_value() for name, value in config.options.items()})

    def obstacle(self, place: Place) -> str | None:
        """Why it is no use trying to send."""
        if self.api is None:
            for cause, module, extra in _EXTRAS:
                is_called_for = cause == self.provider or cause in self.config.options
                if is_called_for and not (find_spec(module.partition(".")[0]) and find_spec(module)):
                    return f"it needs the `{extra}` extra: pip install 'stoker-gateway[{extra}]'"
            return None
        if place.url is None:
            return f"it has no address: give the backend a `url`, or set {self.api.url_variable}"
        if place.key is None:
            return f"it has no key: give the backend an `api_key`, or set {self.api.key_variables[0]}"
        return None


def _native_place(config: BackendConfig, api: Api, given: str | None) -> Place:
    """The environment's key is for the provider's own host alone, or the one that the environment names."""
    default = api.default_url()
    url = api.base_url(text) if (text := given or default) else None
    if config.api_key is not None:
        return Place(url, config.api_key.get_secret_value())
    if not _KEY_HEADERS.isdisjoint(config.headers):
        return Place(url, "")
    if url and url.origin not in (BaseUrl.parse(each).origin for each in (api.url, default) if each):
        return Place(url, _NO_KEY)
    key = next(filter(None, (os.environ.get(name, "").strip() for name in api.key_variables)), None)
    return Place(url, key or (None if api.url and default == api.url else _NO_KEY))


def _place(config: BackendConfig, provider: str, given: str | None) -> Place:
    url = _url_for_litellm(provider, given) if given else None
    if config.api_key is not None:
        return Place(url, config.api_key.get_secret_value())
    if not _AWS_SIGN_IN.isdisjoint(config.options):
        return Place(url, "")  # litellm would send any other, or the environment's, in place of a signature
    may_use_environment = url is None or _is_at_aws_or_google(url) or not _OTHER_SIGN_IN.isdisjoint(config.options)
    return Place(url, None if may_use_environment else _NO_KEY)


def _url_for_litellm(provider: str, given: str) -> BaseUrl:
    url, path = BaseUrl.parse(given), urlsplit(given).path.rstrip("/")
    if provider not in _SURPLUS:
        return url if path.endswith(("/chat/completions", "/v1/models")) else replace(url, path=path)
    url = replace(url, path=re.sub(_SURPLUS[provider], "", url.path))
    return replace(url, path="/v1beta") if str(url) == "https://generativelanguage.googleapis.com" else url


def _needs(provider: str, model: str) -> tuple[_Need, ...]:
    """A native provider's Responses-only models are behind litellm too."""
    api = api_of(provider, model)
    return (_Need("key", ("api_key",), api.key_variables),) if api else _NEEDS.get(provider, ())


def _is_at_aws_or_google(url: BaseUrl | None) -> bool:
    """Regional and private addresses of Bedrock and Vertex, which take the machine's own credentials."""
    hosts = r"https://[\w.-]*(?:bedrock-runtime\.[\w-]+\.(?:vpce\.)?amazonaws|aiplatform\.googleapis)\.com"
    return bool(url and re.fullmatch(hosts, url.origin))


def _unmet(need: _Need, given: set[str], *, uses_environment: bool) -> str | None:
    if not given.isdisjoint(need.settings):
        return None
    advice = f"it has no {need.what}: give the backend `{need.settings[0]}`"
    if not uses_environment:
        return f"{advice}, since {need.variables[0]} is not sent to a custom `url`"
    if any(map(os.environ.get, need.variables)) or any(Path(file).expanduser().exists() for file in need.files):
        return None
    return f"{advice}, or set {need.variables[0]}{need.unless}"


def _incomplete(options: Mapping[str, str]) -> Iterator[str]:
    for option, partner in (
        ("aws_access_key_id", "aws_secret_access_key"),
        ("client_secret", "client_id"),
        ("client_secret", "tenant_id"),
    ):
        if option in options and partner not in options and not os.environ.get(f"AZURE_{partner.upper()}"):
            yield f"`options.{option}` needs `options.{partner}` beside it"
    credentials = options.get("vertex_credentials", "{").lstrip()
    if not credentials.startswith("{") and not os.path.exists(credentials):  # noqa: PTH110 - Path's may raise
        yield "`options.vertex_credentials` is neither JSON nor a file that exists"
