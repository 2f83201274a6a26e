"""What a check is, what it is given, and what it returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec import Struct

from backends.config import Section
from backends.units import Duration
from gateway.checks.answer import Answer, ExpectedForm, answer_of, chat_response, expected_form, plain_form
from gateway.dialects.body import Json
from routing.inputs import Profile

if TYPE_CHECKING:  # every command reads the checks' settings, and these are slow to import
    from gateway.checks.workers import RunElsewhere
    from gateway.dialects.base import ParsedRequest
    from gateway.dialects.reader import Reader

Role = Literal["form", "verdict", "spot_check"]
"""What a check's result means. Any of them can reject an answer, but a stream that has gone out is not replaced.

- `form`: it sees only whether an answer is well made, so passing says nothing of being right.
- `verdict`: it judges every answer. Its result is the request's verdict, and the router learns from it.
- `spot_check`: it judges a sample. Where it does, its result is the verdict; the other answers pass without it.
"""


class CheckResult(Struct, frozen=True):
    outcome: Literal["passed", "rejected", "skipped", "undecided"]
    """`skipped`: the check is not for this answer, and the others decide. `undecided`: it is, but cannot tell."""
    why: str | None = None
    """It goes into the record or the log, so it must quote nothing of the request or the answer."""


PASSED, SKIPPED = CheckResult("passed"), CheckResult("skipped")


def rejected(why: str) -> CheckResult:
    return CheckResult("rejected", why)


def undecided(why: str | None = None) -> CheckResult:
    """With a reason, this is logged as a warning."""
    return CheckResult("undecided", why)


@dataclass
class CheckContext:
    """One answer, the request that it is for, and the ways to ask others about it."""

    request_id: str
    task: str | None
    parsed: ParsedRequest
    reader: Reader
    """It has read the whole answer."""
    backend: Profile
    """The one that answered."""
    profiles: Mapping[str, Profile]
    """Every backend, by name."""
    must_stay_local: bool
    ask_model: Callable[[str, Json], Awaitable[str]]
    """Sends a backend, by name, a chat request such as `{"messages": [...]}`, and returns the text of its answer.

    The call is retried, budgeted and charged to this request like any other. It raises `Failure` if no answer can be
    had, as when the request must stay local and that backend is not.
    """
    post: Callable[[str, bytes], Awaitable[bytes]]
    """Posts JSON to a URL. The check must see to `must_stay_local` itself."""
    run_in_worker: RunElsewhere
    """Calls a function in another process, within a time limit. It is for work that could hold the event loop.

    The worker imports the function's module, so that should import little.
    """
    read_request: RunElsewhere
    """Calls a function that reads the request: in a thread, if the request is large."""
    _expected: ExpectedForm | None = field(default=None, init=False)

    @cached_property
    def answer(self) -> Answer:
        return answer_of(self.reader.transcript)

    async def expected(self) -> ExpectedForm:
        if self._expected is None:
            about = self.parsed, self.answer, self.backend.traits.is_cloud
            self._expected = plain_form(*about) or await self.read_request(expected_form, *about)
        return self._expected

    async def chat_request(self) -> Json:
        """In OpenAI's chat form, whichever API it came in. Some values are still `msgspec.Raw` JSON."""
        as_chat = partial(self.parsed.dialect.as_chat, self.parsed, with_history=True)
        return (await self.read_request(as_chat))[0]

    @cached_property
    def chat_response(self) -> Json:
        return chat_response(self.reader.transcript, self.reader.answer_id, self.backend.model)


class CheckSettings(Section):
    """A subclass adds an optional field with its check's `name`, and any others that it needs, all with defaults.

    The config's schema lists all checks' fields together, but a check is given only its own, with its own defaults.
    """

    timeout: Duration = 60.0
    """After this long, a check that asks another service or model gives no verdict."""


class Check(ABC):
    name: ClassVar[str]
    """What users write under `checks`."""
    settings_type: ClassVar[type[CheckSettings] | None] = None
    """With this, users write `{NAME: VALUE, ...}`. Without it, they write just the name."""
    role: ClassVar[Role] = "form"
    waits_on_others: ClassVar[bool] = False
    """It asks a model or a service. It then runs last, within `timeout`, and after a stream has gone out."""
    judges_tool_calls: ClassVar[bool] = False
    """It can reject an answer that is a tool call, so streamed calls are worth holding for it."""

    def __init__(self, settings: CheckSettings) -> None:
        self.settings = settings

    @property
    def backends(self) -> tuple[str, ...]:
        """Those that it asks, so that a misspelt name is found when the config is read."""
        return ()

    @abstractmethod
    async def run(self, context: CheckContext) -> CheckResult:
        """Any exception that it lets through counts as `undecided`."""
