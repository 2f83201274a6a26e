"""Everything that can go wrong with a request, and the HTTP status of each."""

from __future__ import annotations

from typing import Literal, Self

Kind = Literal[
    "invalid_request",
    "context_overflow",
    "unauthenticated",
    "budget_spent",
    "out_of_credit",
    "forbidden",
    "not_found",
    "model_not_found",
    "method_not_allowed",
    "too_large",
    "rate_limited",
    "internal",
    "upstream_error",
    "unavailable",
    "overloaded",
    "timeout",
]

STATUS: dict[Kind, int] = {
    "invalid_request": 400,
    "context_overflow": 400,
    "unauthenticated": 401,
    "budget_spent": 402,
    "out_of_credit": 402,
    "forbidden": 403,
    "not_found": 404,
    "model_not_found": 404,
    "method_not_allowed": 405,
    "too_large": 413,
    "rate_limited": 429,
    "internal": 500,
    "upstream_error": 502,
    "unavailable": 503,
    "overloaded": 503,
    "timeout": 504,
}
CLIENT_LEFT = 499
"""nginx's status for a request whose client went before any answer."""


class Failure(Exception):
    """A request or an attempt that failed. The message is for the client alone: an upstream's may quote the prompt."""

    def __init__(self, kind: Kind, message: str, *, retry_after_seconds: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.retry_after_seconds = retry_after_seconds
        self.upstream_status: int | None = None
        """The HTTP status that a backend answered with, if that is what failed."""
        self.advice = ""
        """A next step, which follows the message in whatever words a dialect gives that."""

    def without_frames(self) -> Self:
        """For one that is kept. Its traceback leads back to its keeper, and that cycle would hold on to the body."""
        self.__context__ = None
        return self.with_traceback(None)

    def with_advice(self, message: str) -> str:
        return f"{message.rstrip('.')}. {self.advice}" if self.advice else message

    @property
    def status(self) -> int:
        return STATUS[self.kind]

    @property
    def is_backends_fault(self) -> bool:
        return self.kind in ("rate_limited", "upstream_error", "unavailable", "timeout")


class Overflow(Failure):
    """The prompt, or the prompt and the room asked for its answer, does not fit."""

    def __init__(self, prompt_tokens: int | None, context: int | None) -> None:
        super().__init__("context_overflow", "The prompt exceeds the context window.")
        self.prompt_tokens = prompt_tokens
        self.context = context

    @property
    def room_tokens(self) -> int:
        """What is left for an answer, when the upstream gave its exact counts."""
        return self.context - self.prompt_tokens if self.context and self.prompt_tokens else 0


class Refused(Failure):
    """The backend is well, and has said no to this request. That says nothing of the next backend."""

    def __init__(self, kind: Kind, message: str, status: int | None = None, code: str | None = None) -> None:
        super().__init__(kind, message)
        self._status = status or STATUS[kind]
        self.code = code
        """The upstream's own, which clients act on."""

    @property
    def status(self) -> int:
        return self._status


class NeverFits(Failure):
    """The request is larger than all that its key may use in a minute, so waiting will not help."""

    def __init__(self, message: str, retry_after_seconds: float) -> None:
        super().__init__("rate_limited", message, retry_after_seconds=retry_after_seconds)


class NoRoom(Failure):
    """Its body would take the bodies in memory past their limit."""


class ClientLeft(Failure):
    """The client went before its body had arrived, so there is nobody to tell."""

    def __init__(self) -> None:
        super().__init__("invalid_request", "The request ended before its body did.")

    @property
    def status(self) -> int:
        return CLIENT_LEFT


class Declined(Failure):
    """The request cannot be put to this backend, which is well. Another may take it."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid_request", message)


Workaround = str
"""A change to how a request is sent, for a backend that has failed on it as it was: `new_connection`, or the name of a
row in the table of quirks, with what the refusal told after a colon."""


class NeedsWorkaround(Failure):
    """The backend is well, and would take the request if it were sent another way."""

    def __init__(self, workarounds: tuple[Workaround, ...], message: str, kind: Kind = "invalid_request") -> None:
        super().__init__(kind, message)
        self.workarounds = workarounds
        """To try one after another, for as long as the same failure comes back."""

    @property
    def is_backends_fault(self) -> bool:
        return False


class NeedsCount(Failure):
    """The prompt's worst case is too much for the budget. Its provider can tell how many tokens it really has."""

    def __init__(self) -> None:
        super().__init__("budget_spent", "the prompt must be counted first")


class MalformedToolCall(Failure):
    """The model made a tool call that the client's dialect cannot carry. The backend itself is well."""

    def __init__(self) -> None:
        super().__init__("upstream_error", "the model made a tool call whose arguments are not a JSON object")

    @property
    def is_backends_fault(self) -> bool:
        return False
