"""Reading an upstream's answer on its way to the client."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque

from backends.http.sse import EventSplitter, data_of
from backends.interface import BackendError
from gateway.dialects.body import UNREADABLE
from gateway.dialects.tool_names import with_original_names
from gateway.dialects.transcript import Transcript
from gateway.dialects.upstream_errors import failure_from
from gateway.failures import Failure
from routing.price import Usage
from routing.speed import Drafts

NO_USAGE = Usage()


class Reader(ABC):
    """Takes the upstream's bytes and returns the client's, noting what the accounts need.

    Raises Failure when the upstream reports an error or breaks its protocol.
    """

    def __init__(self) -> None:
        self.answer_id: str | None = None
        self.transcript = Transcript()
        self.usage = NO_USAGE
        self.report: object = None
        """The upstream's latest `usage` object, as it came. Only a billed call's is read for more than its counts."""
        self.service_tier: object = None
        self.hosted_calls: list[str] = []
        """The kind of each call to a tool that the provider ran, where its `usage` does not count those."""
        self.prefill_seconds: float | None = None
        self.drafts: Drafts | None = None
        self.output_bytes = 0
        self.began = False
        """Something real has come. Openings such as a lone role do not count: an error often follows them."""
        self.finished = False
        """The answer is whole, though its usage may still follow."""
        self.ended = False
        """The stream's closing event has come."""
        self.sequence_number = 0
        """Of the next event, in a dialect that numbers them."""
        self.failure: Failure | None = None
        self.tool_names: dict[bytes, bytes] = {}
        """For each tool that was sent under another name, the client's."""
        self._splitter = EventSplitter()

    def whole(self, body: bytes) -> bytes:
        try:
            return self._whole(with_original_names(body, self.tool_names) if self.tool_names else body)
        except UNREADABLE:
            raise Failure("upstream_error", "its answer is not the JSON that was expected") from None
        except BackendError as error:
            raise Failure("upstream_error", str(error)) from None

    def feed(self, chunk: bytes) -> bytes:
        """A failure is left in `failure`, so that the events before it are not lost with it."""
        out = []
        try:
            events = deque(self._splitter.feed(chunk))
            while events and not self.ended:
                if relayed := self._take_usual(events):
                    out.append(relayed)
                elif data := data_of(events.popleft()):
                    out.append(self._event(with_original_names(data, self.tool_names) if self.tool_names else data))
        except UNREADABLE:
            self.failure = Failure("upstream_error", "it sent an event that is not the JSON that was expected")
        except BackendError as error:
            self.failure = Failure("upstream_error", str(error))
        except Failure as failure:
            self.failure = failure
        return b"".join(out)

    def finish(self) -> bytes:
        """The upstream has closed: the client's last bytes."""
        rest = self._splitter.finish()
        out = self.feed(b"\n\n")
        if self.finished:
            return out + self._ending()
        if not self.began and b'"error"' in rest:
            raise failure_from(None, data_of(rest) or rest)
        raise Failure("upstream_error", "its stream ended before the answer did")

    @abstractmethod
    def _whole(self, body: bytes) -> bytes: ...

    @abstractmethod
    def _event(self, data: bytes) -> bytes: ...

    def _take_usual(self, events: deque[bytes]) -> bytes:
        """Take the leading events that need not be read in full, if there are any, and return the client's bytes."""
        return b""

    def _ending(self) -> bytes:
        return b""


class PlainReader(Reader):
    """For an answer that never comes as a stream."""

    def _event(self, data: bytes) -> bytes:
        raise Failure("upstream_error", "it streamed an answer that cannot be streamed")
