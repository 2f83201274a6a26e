"""The one module that imports litellm. It takes OpenAI requests and gives back OpenAI bytes, for any provider."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any

# Read on import. Without these, litellm fetches tables from the web, loads `.env`, and downloads linked images.
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_MODE="PRODUCTION",
    MAX_IMAGE_URL_DOWNLOAD_SIZE_MB="0",
)

import httpx
import litellm
import msgspec

from backends.cloud import litellm_replies as replies
from backends.cloud.account import Account, Place
from backends.cloud.claude import Past, mended_history, with_fitted_thinking
from backends.cloud.litellm_errors import failure_of, refusal_of
from backends.cloud.litellm_requests import Json, UnsendableRequest, arguments, extra_arguments, options_taken, pick
from backends.cloud.litellm_response import Head, Pieces, Produced
from backends.extras import with_extra_body, with_headers
from backends.interface import BackendError, Endpoint, Outgoing, Response
from backends.threads import without_collections

litellm.disable_hf_tokenizer_download = True
litellm.disable_token_counter = True
litellm.suppress_debug_info = True
vars(litellm)["REPEATED_STREAMING_CHUNK_LIMIT"] = sys.maxsize  # a model may rightly repeat itself
logging.getLogger("LiteLLM").disabled = True  # its logs quote prompts

_OPENING_POLL_SECONDS = 0.05


class Bridge:
    """One model behind litellm. Making it blocks for a second or more: do that off the event loop."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._model = model = account.litellm_name
        self._config = account.config
        self._provider, _, name = model.partition("/")
        supported = litellm.get_supported_openai_params(name, self._provider)
        self._knows_tools = supported is None or "tools" in supported
        self._knows_n = supported is None or "n" in supported
        self._is_claude = self._provider == "anthropic" or "claude" in name
        self._takes_cache_control = "cache_control" in (supported or ())
        # Claude has no JSON mode without a schema.
        self.options = options_taken(supported) | (frozenset() if self._is_claude else {"json_object"})
        # Much of litellm loads on first use. This rehearsal sends nothing.
        question = [{"role": "user", "content": "Ready?"}]
        list(litellm.completion("anthropic/rehearsal", question, stream=True, api_key="none", mock_response="Yes."))

    async def post(self, request: Outgoing, *, on_close: Callable[[], None]) -> Response:
        response = Produced(
            self._answer(request, self._account.places[request.replica]), self._config.timeouts, on_close
        )
        await response.open()
        return response

    async def _answer(self, request: Outgoing, place: Place) -> Pieces:
        has_begun = False  # a head alone is not passed on, so a refusal may still take its place
        try:
            text = with_extra_body(request.body, request.endpoint, self._config.extra_body)
            body = without_collections(lambda: msgspec.json.decode(text, type=Json))
            options = self._options(request, body) | self._connection(place, request.headers)
            if request.stream and request.endpoint == "chat/completions":
                async with aclosing(self._events(options)) as events:
                    async for event in events:
                        has_begun = not isinstance(event, Head)
                        yield event
            elif request.stream and request.endpoint == "completions":
                # litellm hides how a text stream ended, so the answer is fetched whole and sent as one chunk.
                head, answer = await _whole(request.endpoint, options, body)
                yield head
                usage = answer.pop("usage", None)
                yield _ending([answer], usage)
            else:
                head, answer = await _whole(request.endpoint, options, body)
                yield head
                yield msgspec.json.encode(answer)
        except BackendError:
            raise
        except Exception as error:  # noqa: BLE001 - litellm lets its providers' exceptions through, of any class
            is_overflow = isinstance(error, litellm.exceptions.ContextWindowExceededError)
            refusal = None if has_begun else refusal_of(error, place.key, is_overflow=is_overflow)
            if refusal is None:
                raise failure_of(error, self._provider) from None
            for piece in refusal:
                yield piece

    def _connection(self, place: Place, headers: Mapping[str, str]) -> Json:
        options: Json = {name: value.get_secret_value() for name, value in self._config.options.items()}
        # Left to itself, litellm knows where a provider keeps its other endpoints.
        if (url := place.url) and (self._config.url or self._provider == "anthropic"):
            options["api_base"] = str(url.root() if self._provider == "anthropic" else url)
            if url.api_version:
                options.setdefault("api_version", url.api_version)
        if headers := with_headers(headers, self._config.headers):
            options["headers"] = headers  # `extra_headers` would end up in the body for Azure AI
        return options | {"model": self._model, "api_key": place.key}

    def _options(self, request: Outgoing, body: Json) -> Json:
        options = arguments(request.endpoint, body, self._provider)
        if not self._takes_cache_control:
            options.pop("cache_control", None)
        if options.get("tools") and not self._knows_tools:
            if not self._config.tools:
                raise UnsendableRequest(
                    f"litellm knows no tool support in {self._model}: if it has, set `tools: true` on it"
                )
            options["allowed_openai_params"] = [name for name in ("tools", "tool_choice") if name in options]
        if options.get("n", 1) > 1 and not self._knows_n:
            raise UnsendableRequest(f"{self._model} gives one answer to a request: leave `n` out")
        if self._is_claude and "messages" in options:
            options["messages"], past = mended_history(options["messages"], Past())
            if budget_tokens := self._thinking_budget_tokens(options):
                options = with_fitted_thinking(options, budget_tokens, past)
        options |= extra_arguments(request.endpoint, body, self._config.extra_body, self._provider)
        if request.endpoint == "completions":
            options["text_completion"] = True
        timeouts = self._config.timeouts
        longest_seconds = max(timeouts.first_token, timeouts.idle) + 1  # `Produced` keeps the real limits
        timeout = httpx.Timeout(longest_seconds, connect=timeouts.connect) if "messages" in options else longest_seconds
        return options | {"drop_params": True, "max_retries": 0, "timeout": timeout}

    def _thinking_budget_tokens(self, options: Json) -> int | None:
        """litellm turns an effort into a budget for the models that have no adaptive thinking."""
        if not (asked := pick(options, ("thinking", "reasoning_effort"))):
            return None
        name = self._model.partition("/")[2]
        mapped = litellm.utils.get_optional_params(name, custom_llm_provider=self._provider, drop_params=True, **asked)
        return (mapped.get("thinking") or {}).get("budget_tokens")

    async def _events(self, options: Json) -> Pieces:
        stream: Any = await litellm.acompletion(**options, stream=True, stream_options={"include_usage": True})
        ending: list[Json] = []
        events = _with_opening_usage(stream)
        try:
            yield _head_of(stream)
            async for event in events:
                if any(choice["finish_reason"] for choice in event["choices"]):
                    ending.append(event)
                elif "usage_so_far" in event or any(choice["delta"] for choice in event["choices"]):
                    yield _event(event)
            # When a stream just stops, litellm makes up a finish reason and estimates the usage. These are what came.
            if not ending or not (stream.received_finish_reason or stream.intermittent_finish_reason):
                raise BackendError(f"{self._provider} ended its stream before the answer was complete")
            yield _ending(ending, _usage_of(stream))
        finally:
            await events.aclose()
            await stream.aclose()


async def _whole(endpoint: Endpoint, options: Json, body: Json) -> tuple[Head, Json]:
    if endpoint == "embeddings":
        vectors = await litellm.aembedding(**options)
        as_base64 = body.get("encoding_format") == "base64"
        return _head_of(vectors), replies.embeddings(vectors.model_dump(warnings=False), as_base64=as_base64)
    if endpoint == "rerank":
        ranking: Any = await litellm.arerank(**options)
        return _head_of(ranking), replies.rerank(ranking.model_dump(warnings=False))
    reply: Any = await litellm.acompletion(**options)
    read = replies.completion if endpoint == "completions" else replies.chat
    return _head_of(reply), read(reply.model_dump(warnings=False))


def _head_of(reply: Any) -> Head:
    """litellm keeps the provider's headers under a prefix, and copies Anthropic's rate limits to OpenAI's names."""
    given = reply._hidden_params.get("additional_headers") or {}
    return Head(headers={name.lower().removeprefix("llm_provider-"): str(value) for name, value in given.items()})


async def _with_opening_usage(stream: Any) -> AsyncGenerator[Json, None]:
    """Claude opens with the prompt's counts, which a stream that is left must keep. litellm only notes them."""
    first = asyncio.ensure_future(anext(stream, None))
    try:
        while not (first.done() or _usage_of(stream)):
            await asyncio.wait([first], timeout=_OPENING_POLL_SECONDS)
        if usage := _usage_of(stream):
            opening = replies.chat_chunk(stream.chunks[0].model_dump())
            yield opening | {"choices": [], "usage_so_far": usage | {"completion_tokens": None}}
        chunk = await first
    finally:
        first.cancel()
    while chunk is not None:
        yield replies.chat_chunk(chunk.model_dump())
        chunk = await anext(stream, None)


def _usage_of(stream: Any) -> Json | None:
    reports = (getattr(chunk, "usage", None) for chunk in stream.chunks)
    return replies.usage(report.model_dump() for report in reports if report)


def _event(chunk: Json) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(chunk)


def _ending(chunks: list[Json], usage: Json | None) -> bytes:
    usage_chunks = [chunks[-1] | {"choices": [], "usage": usage}] if usage else []
    return b"".join(map(_event, chunks + usage_chunks)) + b"data: [DONE]\n\n"
