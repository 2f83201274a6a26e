"""The whole config. `backends` and `routing` own their sections; the gateway's own are here."""

from __future__ import annotations

from datetime import UTC, date, datetime, time
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING, Annotated, Literal

import platformdirs
from pydantic import Field, SecretStr, ValidationInfo, field_validator

from backends.config import CLOUD, BackendConfig, Dollars, MemoryConfig, Section
from backends.engines import ENGINES
from backends.units import Duration, Folder, Size, beside_config
from cache.config import DEFAULT_MEMORY_BYTES, DEFAULT_WARM_BYTES, CacheConfig
from gateway.checks.base import Check
from gateway.checks.settings import CheckConfig, CheckName, build_check, check_set_of
from gateway.config.origins import WebOrigin
from routing.config import CheckSet, RouteConfig


class ServerConfig(Section):
    host: str = "127.0.0.1"
    """Any address but loopback needs `keys`."""
    port: Annotated[int, Field(ge=0, le=65535)] = 4080
    drain: Duration = 60.0
    """How long a shutdown waits for requests in flight."""
    cors: tuple[WebOrigin, ...] = ()
    """Origins whose pages may call Stoker. `*` may stand for a host, its subdomains or a port."""
    access_log: bool = True
    """One line for each request, on standard output."""
    body_memory: Size = Size(512 * 2**20)
    """The most that the bodies of all requests under way may come to. A request past that is told to try again."""

    @field_validator("body_memory")
    @classmethod
    def _hold_the_largest_body(cls, size: Size) -> Size:
        if size < 64 * 2**20:
            raise ValueError("must be at least 64MiB, so that the largest request fits")
        return size

    @property
    def url(self) -> str:
        """Where a client on this machine finds it."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"


class BudgetConfig(Section):
    """A cap on what is billed by the token. Periods are calendar days, weeks and months in UTC."""

    usd: Dollars
    per: Literal["day", "week", "month"]


class RetentionConfig(Section):
    """How long the ledger keeps each request's record. Totals are kept for good."""

    keep: Duration = 90 * 86400.0
    max_records: Annotated[int, Field(gt=0)] = 500_000


Limit = Annotated[int, Field(gt=0, le=10**12)]


class LimitsConfig(Section):
    """How fast a key may ask models. A request over a limit gets a 429."""

    requests_per_minute: Limit | None = None
    tokens_per_minute: Limit | None = None
    """Prompt and answer tokens together."""
    concurrent: Limit | None = None
    """Requests under way at once."""


class KeyConfig(Section):
    name: Annotated[str, Field(min_length=1)]
    key: SecretStr
    admin: bool = False
    """May see and judge everyone's requests."""
    metrics: bool = False
    """May read `/metrics`, which has every key's name, budget and spend. An admin always may."""
    routes: tuple[str, ...] | None = None
    """The routes and backends that this key may ask for by name. Default: all."""
    local_only: bool = False
    budget: BudgetConfig | None = None
    limits: LimitsConfig | None = None
    expires: date | datetime | None = None
    """The last day on which it works, or an exact time. In UTC, unless it names a zone."""

    @field_validator("expires", mode="before")
    @classmethod
    def _read_day_or_time(cls, given: object) -> date | None:
        """Pydantic alone would take a number for a Unix time, and midnight for the whole day."""
        if given is None:
            return None
        text = str(given).strip().upper()
        try:
            return datetime.fromisoformat(text) if ":" in text else date.fromisoformat(text)
        except ValueError:
            raise ValueError("must be a day such as 2027-06-30, or a time such as 2027-06-30T18:00:00Z") from None

    @cached_property
    def expires_at(self) -> float:
        """In Unix time."""
        if self.expires is None:
            return inf
        moment = self.expires if isinstance(self.expires, datetime) else datetime.combine(self.expires, time.max)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class BackendEntry(BackendConfig):
    """One model, and the way to reach it."""

    if not TYPE_CHECKING:
        engine: Literal[(*ENGINES, CLOUD)]


class Route(RouteConfig):
    """A model name that clients ask for, and how to choose a backend for it."""

    max_first_token: Duration | None = None
    """Prefer backends predicted to start answering within this time."""
    checks: tuple[CheckName | CheckConfig, ...] = ("complete", "json", "tool_calls")
    """A rejected answer goes to the next backend, while that is worth its cost."""

    @cached_property
    def built_checks(self) -> tuple[Check, ...]:
        return tuple(map(build_check, self.checks))

    @cached_property
    def check_set(self) -> CheckSet:
        return check_set_of(self.built_checks)


class Cache(CacheConfig):
    """What Stoker may do to keep prefix caches warm."""

    memory: Size = Size(DEFAULT_MEMORY_BYTES)
    """For recent prompts, by which conversations are followed and misses explained. Read at the start."""
    keep_warm_memory: Size = Size(DEFAULT_WARM_BYTES)
    """For the requests that `keep_warm` may send again. Read at the start."""
    persist_limit: Size = Size(8 * 2**30)
    """The most disk that `persist` may use."""


class Config(Section):
    """Stoker's policy."""

    server: ServerConfig = ServerConfig()
    state_dir: Folder = Field(default_factory=lambda: platformdirs.user_data_path("stoker"))
    """Where the ledger lives. Default: the user's data folder."""
    database: SecretStr | None = None
    """A `postgresql://` or `sqlite://` URL. Default: SQLite in `state_dir`."""
    retention: RetentionConfig = RetentionConfig()
    keys: tuple[KeyConfig, ...] = ()
    budget: BudgetConfig | Literal["none"] | None = None
    """Over all keys. Default: $10 a day if a route mixes local and paid backends."""
    backends: Annotated[dict[str, BackendEntry], Field(min_length=1)]
    routes: dict[str, Route] = Field(default={})
    """Default: one route, `auto`, over all backends, answering to any model name."""

    @field_validator("database")
    @classmethod
    def _find_sqlite_beside_the_config(cls, url: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        before, scheme, file = url.get_secret_value().partition("sqlite:///") if url else ("", "", "")
        if before or not file or file == ":memory:":
            return url
        return SecretStr(f"{scheme}{beside_config(file, info)}")

    cache: Cache = Cache()
    memory: MemoryConfig = MemoryConfig()

    @property
    def is_replicated(self) -> bool:
        """Other Stokers may be serving the same traffic."""
        return self.database is not None and self.database.get_secret_value().startswith("postgresql")
