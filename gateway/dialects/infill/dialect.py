"""The two ways in which an editor asks to fill a gap. Either is served by any backend that has a form of it."""

from __future__ import annotations

from typing import Annotated, ClassVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from backends.interface import Capabilities, Endpoint
from cache.prompt import Prompt
from gateway.dialects import body as bodies
from gateway.dialects.base import ParsedRequest, Target, UpstreamRequest
from gateway.dialects.body import Json
from gateway.dialects.chat.dialect import Completions, Limit
from gateway.dialects.infill import forms
from gateway.dialects.infill.answer import ToCompletion, ToInfill, read_completion, read_infill
from gateway.dialects.openai import OpenAIDialect
from gateway.dialects.segments import SegmentMemo, segment

_NO_FORM = "it has no way to take a suffix"
_SHARED_OPTIONS = ("stream", "temperature", "top_p", "stop", "seed", "presence_penalty", "frequency_penalty")
_NOT_OPTIONS = (
    "model", "input_prefix", "input_suffix", "prompt", "n_predict", "max_tokens", "n", "n_cmpl", "response_fields",
    "id_slot", "cache_prompt",
)  # fmt: skip
_One = Annotated[int, Meta(ge=1, le=1)]


class _Suffix(Struct):
    suffix: str | None = None


class _Options(Struct):
    input_prefix: str
    input_suffix: str
    prompt: str | None = None
    """The start of the cursor's line, which follows the prefix."""
    model: str | None = None
    stream: bool | None = None
    n_predict: Limit | None = None
    max_tokens: Limit | None = None
    n: _One | None = None
    n_cmpl: _One | None = None
    seed: int | None = None
    response_fields: Annotated[list[str], Meta(max_length=256)] | None = None

    @property
    def before_cursor(self) -> str:
        return self.input_prefix + (self.prompt or "")


_SUFFIX = msgspec.json.Decoder(_Suffix)
_OPTIONS = msgspec.json.Decoder(_Options)


class CompletionsWithSuffix(Completions):
    """A request without a suffix is a plain completion."""

    def parse(self, body: bytes, memo: SegmentMemo) -> ParsedRequest:
        parsed = super().parse(body, memo)
        if not (suffix := bodies.options(parsed.fields, _SUFFIX).suffix):
            return parsed
        return replace(parsed, prompt=Prompt.of([segment("user", [parsed.prompt.segments[0].text, suffix])]))

    def obstacle(self, parsed: ParsedRequest, capabilities: Capabilities) -> str | None:
        endpoint = self._endpoint_for(parsed, capabilities)
        is_one_text = parsed.choices == 1 and bytes(parsed.fields["prompt"]).startswith(b'"')
        if endpoint in ("infill", "fim/completions") and not is_one_text:
            return "with a suffix, it takes one text as `prompt` and gives one answer"
        return super().obstacle(parsed, capabilities) if endpoint else _NO_FORM

    def upstream_request(self, parsed: ParsedRequest, target: Target) -> UpstreamRequest:
        endpoint = self._endpoint_for(parsed, target.capabilities)
        assert endpoint, "a backend without one is an obstacle"
        if endpoint not in ("infill", "fim/completions"):
            return replace(super().upstream_request(parsed, target), endpoint=endpoint)
        fit, read = (forms.for_llama_cpp, read_infill) if endpoint == "infill" else (forms.for_mistral, read_completion)
        body, left_out = fit(parsed, target)
        reader = ToCompletion(read, _model_name(parsed, target), parsed.wants_usage)
        return UpstreamRequest(endpoint, body, reader, left_out=left_out)

    def _endpoint_for(self, parsed: ParsedRequest, capabilities: Capabilities) -> Endpoint | None:
        """At a file's end the suffix is empty. Any model can continue the text then, but some only in this way."""
        suffix, endpoint = bytes(parsed.fields.get("suffix", b"null")), forms.endpoint_of(capabilities)
        is_plain = suffix == b"null" or (suffix == b'""' and endpoint in (None, "infill"))
        return self.endpoint if is_plain else endpoint


class Infill(OpenAIDialect):
    path = "/infill"
    endpoint = "infill"
    summary = "llama.cpp's fill-in-the-middle"
    example: ClassVar[Json] = {"input_prefix": "def add(a, b):\n    ", "input_suffix": "\n", "n_predict": 32}
    default_route = "infill"
    takes_cache_hints = False
    history = "input_prefix"
    cache_setting_fields = ("input_extra",)
    early_end_fields = ("input_prefix",)  # nothing may be missing

    def __init__(self) -> None:
        self._completions = CompletionsWithSuffix()

    def parse(self, body: bytes, memo: SegmentMemo) -> ParsedRequest:
        """`input_extra` does not count towards the prompt: llama.cpp takes what fits of it, and others take none."""
        fields = bodies.split(body, history="")
        options = bodies.options(fields, _OPTIONS)
        prompt = Prompt.of([segment("user", [options.before_cursor, options.input_suffix])])
        limit = options.max_tokens if options.n_predict is None else options.n_predict
        max_tokens = None if limit == -1 else limit
        return ParsedRequest(self, fields, prompt, options.model, bool(options.stream), max_tokens)

    def obstacle(self, parsed: ParsedRequest, capabilities: Capabilities) -> str | None:
        endpoint = forms.endpoint_of(capabilities)
        if parsed.max_tokens == 0 and endpoint != self.endpoint:
            return "a request for no tokens only fills llama.cpp's cache"
        return None if endpoint else _NO_FORM

    def upstream_request(self, parsed: ParsedRequest, target: Target) -> UpstreamRequest:
        options, model = bodies.options(parsed.fields, _OPTIONS), _model_name(parsed, target)
        if forms.endpoint_of(target.capabilities) == self.endpoint:
            body = {name: raw for name, raw in parsed.fields.items() if name not in ("response_fields", "max_tokens")}
            reader = ToInfill(read_infill, model, options.response_fields or ())
            return UpstreamRequest(self.endpoint, forms.encoded(body, "n_predict", parsed, target), reader)
        sent = self._completions.upstream_request(_as_completion(parsed, options), target)
        others = [name for name in parsed.fields if name not in (*_SHARED_OPTIONS, *_NOT_OPTIONS)]
        reader = ToInfill(read_completion, model, options.response_fields or ())
        return replace(sent, reader=reader, left_out=forms.that_matter(parsed.fields, others) + sent.left_out)

    def as_chat(self, parsed: ParsedRequest, with_history: bool) -> tuple[Json, tuple[str, ...]]:
        completion = _as_completion(parsed, bodies.options(parsed.fields, _OPTIONS))
        return self._completions.as_chat(completion, with_history)


def _as_completion(parsed: ParsedRequest, options: _Options) -> ParsedRequest:
    body = forms.renamed(parsed.fields, {name: name for name in _SHARED_OPTIONS})
    body |= {"prompt": options.before_cursor, "suffix": options.input_suffix}
    if options.seed == -1:  # llama.cpp's word for a random one
        del body["seed"]
    if parsed.max_tokens is not None:
        body["max_tokens"] = parsed.max_tokens
    return replace(parsed, fields={name: msgspec.Raw(msgspec.json.encode(value)) for name, value in body.items()})


def _model_name(parsed: ParsedRequest, target: Target) -> str:
    return target.capabilities.model or parsed.model or ""
