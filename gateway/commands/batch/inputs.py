"""The input file: OpenAI's batch lines, checked as the server would check them."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import xxhash

from gateway.commands.json_lines import BadLine, Line, read_lines
from gateway.commands.remote import key_of
from gateway.dialects.base import Dialect
from gateway.dialects.body import MAX_BODY_BYTES, Json
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.table import CHAT, DIALECTS
from gateway.errors import UserError
from gateway.failures import Failure
from gateway.policy import DEFAULT_ROUTE, Policy
from gateway.web.paths import usual_path

CustomId = str | int

MEMO_BYTES = 2**20
_COUNTS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n", "seed")
"""A data frame writes these as 20.0 once their column has a gap."""


@dataclass(frozen=True, slots=True)
class Request:
    custom_id: CustomId
    dialect: Dialect
    body: Json
    digest: str
    """Ties a result to what was asked. Spacing and the order of keys do not change it."""


@dataclass(frozen=True, slots=True)
class Entry:
    """What is kept in memory of each line."""

    number: int
    digest: str
    route: str
    is_chat: bool
    prompt_tokens: int
    max_tokens: int | None


class Input:
    """Making one checks every line, and raises `UserError` with the bad ones."""

    def __init__(self, path: Path, policy: Policy) -> None:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise UserError(f"{path} is not a regular file. A batch is read more than once, so save it first.")
        self.path = path
        self.entries: dict[CustomId, Entry] = {}
        self._policy, self._memo = policy, SegmentMemo(MEMO_BYTES)
        secret = key_of(policy.config)
        self._key = next((key for key in policy.config.keys if key.key.get_secret_value() == secret), None)
        self.key_name = self._key.name if self._key else None
        for custom_id, entry in read_lines(path, self._checked):
            self.entries[custom_id] = entry
        if not self.entries:
            raise UserError(f"{path} has no requests.")

    def requests(self, wanted: Container[CustomId]) -> Iterator[Request]:
        """Reads the file again, and raises `UserError` where it is no longer as it was checked."""
        count = 0
        for number, request in read_lines(self.path, lambda line: (line.number, self._request(line))):
            entry = self.entries.get(request.custom_id)
            if entry and (entry.number, entry.digest) == (number, request.digest):
                count += 1
                if request.custom_id in wanted:
                    yield request
        if count < len(self.entries):
            raise UserError(f"{self.path} changed while it was being read.")

    def _checked(self, line: Line) -> tuple[CustomId, Entry]:
        request = self._request(line)
        if earlier := self.entries.get(request.custom_id):
            raise BadLine(f"`custom_id` {request.custom_id!r} is already on line {earlier.number}. Each needs its own.")
        body = msgspec.json.encode(request.body)
        if len(body) > MAX_BODY_BYTES:
            raise BadLine(f"`body` is larger than {MAX_BODY_BYTES // 2**20} MiB.")
        try:
            parsed = request.dialect.parse(body, self._memo)
            route = self._policy.resolve(parsed.model, self._key).name
        except Failure as failure:
            raise BadLine(failure.message) from None
        is_chat, tokens = request.dialect is CHAT, parsed.prompt.tokens
        for index, message in enumerate(request.body["messages"] if is_chat else ()):
            if message.get("content") is None and message["role"] in ("user", "system", "developer"):
                raise BadLine(f"`messages[{index}]` has no `content`.")
        return request.custom_id, Entry(line.number, request.digest, route, is_chat, tokens, parsed.max_tokens)

    def _request(self, line: Line) -> Request:
        custom_id, body = line.fields.get("custom_id"), line.fields.get("body")
        method, url = line.fields.get("method") or "POST", line.fields.get("url") or CHAT.path
        if not isinstance(custom_id, CustomId) or isinstance(custom_id, bool) or custom_id == "":
            raise BadLine('`custom_id` must be a string that names the line, as in {"custom_id": "a1", "body": {…}}.')
        if not isinstance(body, dict):
            raise BadLine('`body` must be the request, as in {"custom_id": "a1", "body": {"messages": […]}}.')
        if str(method).strip().upper() != "POST":
            raise BadLine("`method` must be POST, or be left out.")
        if not (dialect := DIALECTS.get(usual_path(str(url).strip()))):
            raise BadLine(f"`url` must be one of: {', '.join(DIALECTS)}.")
        digest = xxhash.xxh3_64_hexdigest(msgspec.json.encode([dialect.path, body], order="sorted"))
        body = {name: value for name, value in body.items() if name not in ("stream", "stream_options")}
        body |= {name: int(body[name]) for name in _COUNTS if isinstance(body.get(name), float) and not body[name] % 1}
        if body.get("model") in (None, ""):
            try:
                body["model"] = self._policy.default(dialect.default_route or DEFAULT_ROUTE, self._key).name
            except Failure as failure:
                raise BadLine(failure.message) from None
        return Request(custom_id, dialect, body, digest)
