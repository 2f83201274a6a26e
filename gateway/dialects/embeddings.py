"""Embeddings and reranking."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta, Raw, Struct

from backends.config import Service
from backends.interface import Endpoint
from cache.prompt import Prompt
from gateway.dialects import body as bodies
from gateway.dialects.base import ParsedRequest, Target, UpstreamRequest
from gateway.dialects.body import Json, edited
from gateway.dialects.openai import OpenAIDialect
from gateway.dialects.reader import PlainReader
from gateway.dialects.segments import SegmentMemo, segment
from gateway.dialects.upstream_errors import failure_from
from gateway.dialects.usage import counts_in
from gateway.dialects.vectors import VectorForm, mended_items
from gateway.failures import Failure


class _Options(Struct):
    model: str | None = None
    encoding_format: str | None = None
    dimensions: Annotated[int, Meta(ge=1)] | None = None


class _Answer(Struct):
    id: str | None = None
    object: Any = None
    model: Any = None
    data: list[Raw] | None = None
    results: list[Raw] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


_OTHER_NUMBER_TYPES = ("embed_dtype", "output_dtype")  # vLLM's and Mistral's options
_OPTIONS = msgspec.json.Decoder(_Options)
_ANSWER = msgspec.json.Decoder(_Answer | list[Raw])  # SGLang reranks into a bare list


class Embeddings(OpenAIDialect):
    path = "/v1/embeddings"
    endpoint: ClassVar[Endpoint] = "embeddings"
    summary = "OpenAI's embeddings"
    example: ClassVar[Json] = {"model": "auto", "input": ["a cat", "a tax form"]}
    service: ClassVar[Service] = "embedding"
    takes_cache_hints = False
    inputs: ClassVar[tuple[str, ...]] = ("input",)

    def parse(self, body: bytes, memo: SegmentMemo) -> ParsedRequest:
        fields = bodies.split(body, history="")
        for name in self.inputs:
            if name not in fields or bytes(fields[name]) in (b"[]", b'""', b"null"):
                raise Failure("invalid_request", f"`{name}` is required, and cannot be empty.")
        prompt = Prompt.of([segment("user", [bytes(fields[name]) for name in self.inputs])])
        return ParsedRequest(self, fields, prompt, bodies.options(fields, _OPTIONS).model, max_tokens=0)

    def upstream_request(self, parsed: ParsedRequest, target: Target) -> UpstreamRequest:
        body = {**parsed.fields, "model": target.capabilities.model or parsed.model}
        reader = _VectorReader(
            self._form(parsed), target.capabilities.model or parsed.model or "", parsed.prompt.tokens
        )
        return UpstreamRequest(self.endpoint, msgspec.json.encode(body), reader)

    def _form(self, parsed: ParsedRequest) -> VectorForm | None:
        """None where the answer is not in OpenAI's API."""
        options = bodies.options(parsed.fields, _OPTIONS)
        is_openais = self.service == "embedding" and parsed.fields.keys().isdisjoint(_OTHER_NUMBER_TYPES)
        if is_openais and options.encoding_format in (None, "float", "base64"):
            return VectorForm(options.encoding_format == "base64", options.dimensions)
        return None


class Rerank(Embeddings):
    path = "/v1/rerank"
    endpoint = "rerank"
    summary = "Reranking, as llama.cpp and SGLang have it"
    example: ClassVar[Json] = {"model": "auto", "query": "a pet", "documents": ["a cat", "a tax form"]}
    service = "rerank"
    inputs = ("query", "documents")


class _VectorReader(PlainReader):
    def __init__(self, form: VectorForm | None, model: str, estimated_tokens: int) -> None:
        super().__init__()
        self._form, self._model, self._estimated_tokens = form, model, estimated_tokens

    def _whole(self, body: bytes) -> bytes:
        answer = _ANSWER.decode(body)
        if isinstance(answer, _Answer):
            if answer.error or (answer.data is None and answer.results is None):
                raise failure_from(None, body)
            self.answer_id = answer.id
            self.report = report = answer.usage or {}
            input_tokens = report.get("prompt_tokens") or report.get("total_tokens")
            self.usage = counts_in({"prompt_tokens": input_tokens, "completion_tokens": 0})
        self.began = self.finished = True
        if not self._form:
            return body
        if isinstance(answer, list):
            return self._mended(b'{"data":%b}' % body, _Answer(data=answer), self._form)
        return self._mended(body, answer, self._form)

    def _mended(self, body: bytes, answer: _Answer, form: VectorForm) -> bytes:
        if not answer.data:
            raise Failure("upstream_error", "its answer has no vectors")
        changes: Json = {}
        if items := mended_items(answer.data, form):
            changes["data"] = items
        if answer.object != "list":
            changes["object"] = "list"
        if not isinstance(answer.model, str):
            changes["model"] = self._model
        usage, counts = answer.usage or {}, ("prompt_tokens", "total_tokens")
        if not all(type(usage.get(name)) is int for name in counts):
            changes["usage"] = usage | dict.fromkeys(counts, self.usage.prompt_tokens or self._estimated_tokens)
        return edited(body, **changes) if changes else body
