"""Keeping llama.cpp's conversations on disk. A failure here costs only a cache miss.

The engine's own cache of idle conversations cannot be saved, so the disk takes its place. Stoker names the slot for
each request: a conversation is written when it loses its slot or the engine stops, and read back before its next turn.
The engine still compares a slot's tokens with the prompt's, so the wrong choice of a state cannot change an answer.
"""

from __future__ import annotations

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from backends.config import BackendConfig
from backends.engines.answers import count_at
from backends.engines.llama_state import settings_digest
from backends.extras import with_extra_body
from backends.interface import BackendError, Capabilities, NotSent, Outgoing, Prefixes, Response
from backends.launched.seating import Slot, choose, crowded_out, must_save
from backends.launched.state_files import SavedState, StateFiles
from backends.server import Server

log = logging.getLogger(__name__)

SAVE_SECONDS = 10.0
"""For all that is still in the slots when the engine stops."""
_UNKNOWN_PROMPT = Prefixes({})


class SavedSlots:
    """The slots of one running engine."""

    def __init__(
        self, files: StateFiles, identity: str, server: Server, config: BackendConfig, capabilities: Capabilities
    ) -> None:
        self._files = files
        self._identity = identity
        self._server = server
        self.settings = settings_digest(config)
        self._wait_seconds = config.timeouts.first_token  # the engine may be amid another request's prefill
        self._shared_context = capabilities.context if capabilities.slots_share_context else None
        self._slots = [Slot(number) for number in range(capabilities.slots or 1)]
        self._vacancies = asyncio.Semaphore(len(self._slots))
        self._moving = asyncio.Lock()
        self._draft = files.folder / f"{secrets.token_hex(16)}.draft"
        self._written: set[str] = set()
        """The states that this engine wrote, which need no check."""
        self._is_closed = False

    async def adopt(self, name: str) -> None:
        """Drop what a different launch saved."""
        await self._files.read()
        await self._files.drop(state for state in self._files.of(name) if state.identity != self._identity)
        for state in self._files.of(name):
            state.settings = self.settings

    def holds(self, prefix: int) -> bool:
        return any(slot.prompt and prefix in slot.prompt.sizes for slot in self._slots)

    async def post(self, name: str, request: Outgoing, config: BackendConfig, on_close: Callable[[], None]) -> Response:
        try:
            slot = await self._take_slot(name, request)
        except BaseException:
            on_close()
            raise

        def finish() -> None:
            slot.is_busy, slot.used_at = False, time.time()
            self._vacancies.release()
            on_close()

        body = with_extra_body(request.body, request.endpoint, {"id_slot": slot.number})
        prompt, earlier = request.prefixes or _UNKNOWN_PROMPT, (slot.prompt, slot.is_worth_saving, slot.tokens)
        slot.prompt, slot.is_worth_saving, slot.tokens = prompt, prompt.may_go_on, request.context_tokens
        response = await self._server.post(replace(request, body=body), config, finish)
        if response.status == 400:  # refused unread
            slot.prompt, slot.is_worth_saving, slot.tokens = earlier
        return response

    async def save_all(self, name: str) -> None:
        """The latest first, in case time runs out. A slot that is still answering would keep the others waiting."""
        self._is_closed = True
        async with _at_best("save", name, SAVE_SECONDS), self._moving:
            for slot in sorted(self._slots, key=lambda slot: (slot.is_busy, -slot.used_at)):
                await self._save(name, slot)
                await self._files.tidy()

    def discard_draft(self) -> None:
        """For when the engine has ended, and cannot finish a write that was given up on."""
        with suppress(OSError):  # the next start tries again
            self._draft.unlink()

    async def _take_slot(self, name: str, request: Outgoing) -> Slot:
        await self._vacancies.acquire()
        try:
            async with self._moving:
                if self._is_closed:
                    raise NotSent(f"{name} stopped while this request was waiting for it")
                slot = await self._prepare_slot(name, request)
        except BaseException:
            self._vacancies.release()
            raise
        slot.is_busy = True
        return slot

    async def _prepare_slot(self, name: str, request: Outgoing) -> Slot:
        """A conversation that still has its slot, with room to grow, waits for nothing."""
        prompt, idle = request.prefixes or _UNKNOWN_PROMPT, [slot for slot in self._slots if not slot.is_busy]
        slot, wanted = choose(prompt, idle, self._files.of(name))
        leaving = self._making_way(slot, max(request.context_tokens, wanted.tokens if wanted else 0), request.choices)
        if not (wanted or leaving or must_save(slot, prompt)):
            return slot
        for other in leaving:
            async with _at_best("save", name, self._wait_seconds):
                await self._save(name, other)
                other.clear()
                await self._ask(other, "erase")
        if must_save(slot, prompt):
            async with _at_best("save", name, self._wait_seconds):
                await self._save(name, slot)
        if wanted:
            await self._restore(name, slot, wanted, prompt)
        await self._files.tidy()
        return slot

    def _making_way(self, slot: Slot, tokens: int, choices: int) -> list[Slot]:
        others = [other for other in self._slots if other is not slot]
        if choices > 1:  # the engine takes any idle slots for the other answers
            return [other for other in others if other.prompt and not other.is_busy]
        return crowded_out(others, tokens, self._shared_context) if self._shared_context else []

    async def _save(self, name: str, slot: Slot) -> None:
        if not (slot.prompt and slot.is_worth_saving and self._files.keeps(name)):
            return
        self._files.make_folder()
        answer = await self._ask(slot, "save", self._draft.name)
        if answer is None:
            self.discard_draft()
            raise OSError(f"the engine could not write to {self._files.folder}")
        if tokens := count_at(answer, "n_saved"):
            state = SavedState(
                backend=name,
                settings=self.settings,
                identity=self._identity,
                prompt=slot.prompt,
                tokens=tokens,
                used_at=slot.used_at,
            )
            if await self._files.publish(self._draft, state):
                self._written.add(state.name)
            else:
                log.info("%s: a conversation's KV state is larger than `cache.persist_limit`, and is not kept", name)
        slot.is_worth_saving = False

    async def _restore(self, name: str, slot: Slot, state: SavedState, prompt: Prefixes) -> None:
        async with _at_best("restore", name, self._wait_seconds):
            if state.name not in self._written and not await self._files.is_intact(state):
                raise OSError("a file is damaged")
            slot.clear()
            if await self._ask(slot, "restore", state.file_name) is None:
                raise OSError("the engine refused a file")
            slot.prompt, slot.tokens = state.prompt, state.tokens
            if prompt.supersedes(state.prompt):
                state.used_at = 0.0  # only a crash would need it now, so it is the first to make room
            return
        await self._files.drop([state])  # it may be what stopped the engine, and must not stop the next one

    async def _ask(self, slot: Slot, action: str, file_name: str = "") -> object | None:
        path = f"/slots/{slot.number}?action={action}"
        return await self._server.get(path, {"filename": file_name}, seconds=self._wait_seconds)


@asynccontextmanager
async def _at_best(action: str, name: str, seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except (BackendError, OSError) as error:
        log.warning("%s could not %s some KV state: %s", name, action, str(error) or f"it took over {seconds:g} s")
