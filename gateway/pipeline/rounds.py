"""A request whose tools are deferred. The executor is called once for each round, until the model stops searching."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from gateway.deferral.deferred import MAX_ROUNDS, Deferral
from gateway.deferral.selector import Selector
from gateway.deferral.splicer import Splicer
from gateway.dialects.reader import Reader
from gateway.ledger.record import AttemptRecord, Record
from gateway.pipeline.analyzer import Analyzer
from gateway.pipeline.charges import recordable_id
from gateway.pipeline.executor import Executor
from gateway.pipeline.large_bodies import off_the_loop_if_large
from gateway.pipeline.origin import Origin, Result
from gateway.pipeline.request import RequestContext
from gateway.pipeline.retry import RetryState
from gateway.pipeline.sink import Sink


class Rounds:
    def __init__(self, analyzer: Analyzer, selector: Selector, executor: Executor) -> None:
        self._analyzer = analyzer
        self._selector = selector
        self._executor = executor

    async def execute(self, request: RequestContext, sink: Sink, origin: Origin) -> Result:
        """As `Executor.execute`. Every round is an attempt on the origin's record."""
        if (deferral := request.deferral) is None:
            return await self._executor.execute(request, sink, origin)
        answer, retry = _Answer(sink, deferral), RetryState(request, origin.backend)
        while True:
            result = await self._executor.execute(request, answer, origin, retry)
            said = result.transfer.reader.transcript
            deferral, searches = await self._selector.search(deferral, said.searches)
            if deferral.wants_another_round(said):
                splicer = await answer.end_round(result)
                written = result.attempt.usage.completion_tokens or 0
                deferral = deferral.next_round(splicer.exchange(searches), output_tokens=written)
                retry.note_search(result.plan.profile.name)
            elif (guessed := deferral.guessed_at(said)) and not result.stands and deferral.round < MAX_ROUNDS:
                # No backend did better, and this one has not seen what it called.
                deferral, retry = deferral.next_round(added=guessed), RetryState(request, origin.backend)
            else:
                break
            request = await self._analyzer.next_round(request, deferral)
        await answer.end(result)
        return replace(result, deferral=deferral)

    def commit(self, result: Result, record: Record) -> None:
        """This is the answer that the client gets."""
        if result.deferral:
            self._selector.commit(result.deferral)
            record.answer_id = result.attempt.answer_id


class _Answer:
    """The sink of every round. The client's own gets one answer, and none of the searches."""

    def __init__(self, sink: Sink, deferral: Deferral) -> None:
        self._sink, self._deferral = sink, deferral
        self._splicers: dict[Reader, Splicer] = {}
        """Of this round's attempts."""
        self._earlier: Splicer | None = None
        self._output_tokens = 0

    @property
    def has_content(self) -> bool:
        """Of this round only: another backend can go on where an earlier round ended."""
        return any(each.is_shown for each in self._splicers.values())

    def expect(self, attempt: AttemptRecord) -> None:
        self._sink.expect(attempt)

    def note_headers(self, backend: str, headers: Mapping[str, str]) -> None:
        self._sink.note_headers(backend, headers)

    async def write(self, events: bytes, reader: Reader, backend: str) -> None:
        splicer = self._splicer(reader)
        if shown := await off_the_loop_if_large(len(events), splicer.splice, events):
            splicer.is_shown = True
            await self._sink.write(shown, splicer, backend)

    async def end_round(self, result: Result) -> Splicer:
        """A stream that was free to go out is finished. Of a round that was held, the client sees nothing."""
        splicer = self._splicer(result.transfer.reader)
        rest = await self._rest(result)
        if splicer.is_shown or (rest and result.transfer.is_released):
            splicer.is_shown, self._earlier = True, splicer
            await self._sink.write(rest, splicer, result.plan.profile.name)
        self._splicers = {}
        self._output_tokens += result.attempt.usage.completion_tokens or 0
        return splicer

    async def end(self, result: Result) -> None:
        """Leaves the end of the answer in `unsent`, as any transfer does."""
        transfer, splicer = result.transfer, self._splicer(result.transfer.reader)
        transfer.unsent = await self._rest(result)
        if result.plan.request.parsed.stream:
            transfer.unsent += splicer.close()
            result.attempt.answer_id = recordable_id(splicer.answer_id)  # feedback will name the one that it saw

    async def _rest(self, result: Result) -> bytes:
        splicer, unsent = self._splicer(result.transfer.reader), result.transfer.unsent
        read = splicer.splice if result.plan.request.parsed.stream else splicer.whole
        return await off_the_loop_if_large(len(unsent), read, unsent)

    def _splicer(self, reader: Reader) -> Splicer:
        if reader not in self._splicers:
            deferral = self._deferral
            tools = deferral.original.fields["tools"]
            self._splicers[reader] = deferral.splicer(deferral.catalog, tools, self._earlier, self._output_tokens)
        return self._splicers[reader]
