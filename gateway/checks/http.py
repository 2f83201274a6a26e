"""`http: URL`: the user's own service judges the answer."""

from __future__ import annotations

from urllib.parse import urlsplit

import msgspec
from pydantic import field_validator

from backends.http.base_url import is_loopback
from gateway.checks.base import PASSED, Check, CheckContext, CheckResult, CheckSettings, rejected, undecided


class HttpSettings(CheckSettings):
    http: str | None = None
    """A URL that is sent the request and the answer, and replies `{"accepted": true}` or false."""

    @field_validator("http")
    @classmethod
    def _check_the_url(cls, url: str | None) -> str | None:
        if url is not None and not (url.startswith(("http://", "https://")) and urlsplit(url).hostname):
            raise ValueError("this needs a URL that starts with http:// or https://")
        return url


class _Reply(msgspec.Struct):
    accepted: bool


class Http(Check):
    name = "http"
    settings_type = HttpSettings
    settings: HttpSettings
    role = "verdict"
    waits_on_others = True
    judges_tool_calls = True

    async def run(self, context: CheckContext) -> CheckResult:
        url = self.settings.http or ""
        if context.must_stay_local and not is_loopback(urlsplit(url).hostname or ""):
            return undecided()
        about = {"request_id": context.request_id, "backend": context.backend.name, "task": context.task}
        body = msgspec.json.encode(
            {**about, "request": await context.chat_request(), "response": context.chat_response}
        )
        reply = msgspec.json.decode(await context.post(url, body), type=_Reply)
        return PASSED if reply.accepted else rejected("your check rejected it")
