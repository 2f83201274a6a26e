"""Every quirk. The rows that know a refusal are tried in their order, and edits are made in that order too."""

from __future__ import annotations

import re

import msgspec

from backends.interface import Capabilities, Endpoint
from gateway.dialects.body import Fields
from gateway.dialects.quirks import history, options, past_calls, refused_fields, signatures, thinking, tools
from gateway.dialects.quirks.options import dropping
from gateway.dialects.quirks.quirk import Quirk, claude, either, lacks, on, says

OPENAI = ("openai", "azure")
_STRICT = ("gemini", "groq", "mistral", "codestral", "cerebras")
"""They refuse a field that they do not know."""
_OLLAMA = ("ollama", "ollama_chat")
_LM_STUDIO = ("lm-studio", "lm_studio")
_MISTRAL = ("mistral", "codestral")
_REASONERS = r"^(?:o\d|gpt-[5-9])(?!.*chat)"
_ENGINE_FIELDS = (
    "top_k", "min_p", "repetition_penalty", "repeat_penalty", "chat_template_kwargs", "continue_final_message",
    "add_generation_prompt",
)  # fmt: skip
_MESSAGES: tuple[Endpoint, ...] = ("messages",)
_CLAUDES: tuple[Endpoint, ...] = ("chat/completions", "messages")
_OPENAIS: tuple[Endpoint, ...] = ("chat/completions", "responses")
_ALL: tuple[Endpoint, ...] = ("chat/completions", "messages", "responses")

_is_reasoner = on(*OPENAI, models=_REASONERS)


def _is_not_openai(it: Capabilities) -> bool:
    return it.server not in OPENAI


def _is_ollama_without_tool_choice(it: Capabilities) -> bool:
    return it.server in _OLLAMA and not it.supports.get("forced_tool_use")


def _has_listed_efforts(it: Capabilities) -> bool:
    return _is_reasoner(it) and bool(it.supports)


def _needs_signed_calls(it: Capabilities) -> bool:
    """OpenRouter has its own form of Gemini's signatures."""
    return it.server != "openrouter" and re.search(r"gemini-(?![12]\b)", it.model or "") is not None


def _always(body: Fields) -> bool:
    return True


def _has_no_tools(body: Fields) -> bool:
    return "tools" not in body


def _thinks_adaptively(body: Fields) -> bool:
    return b'"adaptive"' in msgspec.json.encode(body.get("thinking"))


def _may_think(body: Fields) -> bool:
    return "thinking" in body or "reasoning_effort" in body


# fmt: off
QUIRKS = (
    # How the request is sent
    Quirk(
        "use_responses", memory="effort", source="OpenAI's errors",
        refusal=says(r"(?:use|only supported in|only available (?:in|through)) (?:the )?/?v1/responses"),
    ),
    Quirk(
        "run_alone", refusal=says("Context size has been exceeded"), memory="request",
        source="llama.cpp, seen when requests together fill its context",
    ),
    Quirk(
        "rename_tools", memory="backend", source="The errors of OpenAI and Anthropic, for a tool no longer offered",
        refusal=says(r"\.name\W{1,4}string (?:too long|does not match|should match pattern|should have at most)"),
    ),
    Quirk(
        "always_stream", options.always_stream, source="DashScope (ragflow issue 8972); proxies of ChatGPT",
        refusal=says(r"only supports? stream|\bstream\W? must be (?:set to )?true|false for non-streaming calls"),
    ),
    Quirk(
        "never_stream", options.never_stream, source="Older llama.cpp (Dive issue 90); OpenAI's errors",
        refusal=says(
            r"cannot use tools with stream|must be verified to stream|\Wstream\W does not support true"
            r"|streaming is not supported|not support streaming"
        ),
    ),

    # The limit
    Quirk(
        "limit_as_max_tokens", options.limit_as_max_tokens, holds=_is_not_openai, memory="backend",
        refusal=says(r"max_tokens\W+and\W+max_completion_tokens"),
        source="Ollama (seen) and llama-cpp-python ignore the newer name; Mistral refuses it (eca issue 231)",
    ),
    Quirk(
        "limit_as_max_completion_tokens", options.limit_as_max_completion_tokens, holds=on(models=_REASONERS),
        refusal=says(r"use \W?max_completion_tokens"), memory="backend", source="OpenAI's API reference",
    ),
    Quirk(
        "drop_endless_limit", options.drop_endless_limit, holds=on(*OPENAI, *_STRICT, "vllm", "sglang", "deepseek"),
        refusal=says(r"max_(?:completion_)?tokens.{0,80}(?:got|value=) ?-1\b"), memory="backend",
        source="-1 is llama.cpp's own word for no limit",
    ),
    Quirk(
        "lower_limit", edit_with=options.lower_limit, endpoints=_ALL,
        refusal=says(
            r"max_(?:completion_|output_)?tokens\W.{0,80}?(?:at most |less than or equal to `?|\[1, ?)(\d{3,9})"
            r"|max_tokens: \d+ (?:>|u003e) (\d{3,9}), which is the maximum"
        ),
        source="The errors of OpenAI, Groq, DeepSeek and Anthropic",
    ),

    # The history
    Quirk(
        "note_images", history.note_images, endpoints=_ALL, edits_messages=True,
        refusal=says(
            r"image inputs? (?:is|are) not supported|(?:not|n't) support (?:images\b|image input|vision|multimodal)"
            r"|not a multimodal model|unknown variant .image_url|image_url is only supported by"
            r"|endpoints found that support image|missing data required for image"
        ),
        source="The errors of llama.cpp, LM Studio, vLLM, DeepSeek, OpenAI, OpenRouter and Ollama",
    ),
    Quirk(
        "nine_character_ids", history.use_nine_character_ids, memory="backend", edits_messages=True,
        holds=either(on(*_MISTRAL), on(models="(?:mi[sx]|dev|magi|mini|code|pix)s?tral")),
        refusal=says(r"tool.call.ids?\b.{0,200}length (?:of )?9"), source="mistral-common; Mistral's chat template",
    ),
    Quirk(
        "shorten_ids", history.shorten_ids, holds=on(*OPENAI), is_for_translations=True, memory="backend",
        refusal=says(r"(?:tool_calls\[\d+\]\.id|tool_call_id)'?: string too long"), source="OpenAI's errors",
        edits_messages=True,
    ),
    Quirk(
        "plain_ids", history.use_plain_ids, memory="backend", source="Claude behind a proxy (cc-switch issue 1181)",
        refusal=says(r"tool_?use[._]?id\b.{0,80}(?:should match|regular expression) pattern"), edits_messages=True,
    ),
    Quirk(
        "answer_every_call", past_calls.answer_every_call, source="The errors of OpenAI, Anthropic and Mistral",
        refusal=says(
            r"must be followed by tool messages|ids were found without \W?tool_result"
            r"|not the same number of function calls and responses"
        ),
        spans_turns=_always,
    ),
    Quirk(
        "name_results", past_calls.name_results, refusal=says(r"function_response\.name\W+Name cannot be empty"),
        memory="backend", source="Gemini's errors", spans_turns=_always,
    ),
    Quirk(
        "repair_arguments", past_calls.repair_arguments, source="The errors of DashScope and Ollama",
        refusal=says(r"function\.arguments\W.{0,60}JSON|invalid tool call arguments"), edits_messages=True,
    ),
    Quirk(
        "do_without_system", history.do_without_system, source="Gemma's template; the errors of Gemini and OpenAI",
        refusal=says(
            r"system (?:messages?|roles?) (?:is |are )?not (?:allowed|supported)\W*(?:$|[\"'])"
            r"|developer instruction is not enabled|role\W does not support \Wsystem"
        ),
        edits_messages=True,
    ),
    Quirk(
        "developer_as_system", history.developer_as_system, memory="backend", edits_messages=True,
        holds=on(*_MISTRAL, *_OLLAMA, "deepseek", "llama-cpp-python", "moonshot", "dashscope", "zai", "cerebras"),
        refusal=says(
            r"(?:variant|tag|role|value|support)\W{1,5}developer\b|developer\W{1,3}(?:role|is not)"
            r"|role.{0,200}input\W{1,5}developer\b"
        ),
        source="Their API references list no such role",
    ),
    Quirk(
        "add_blank_thoughts", history.add_blank_thoughts, holds=on("deepseek", models="^(?!deepseek-chat)"),
        refusal=says(r"missing\W+reasoning_content|reasoning_content\W.{0,40}(?:must be passed back|is missing)"),
        memory="backend", source="DeepSeek's guide to thinking mode (vercel/ai issue 10778); Moonshot's errors",
        edits_messages=True, spans_turns=_has_no_tools,
    ),
    Quirk(
        "drop_thoughts", history.drop_thoughts, holds=on(*OPENAI), is_for_translations=True, edits_messages=True,
        source="OpenAI's API reference",
    ),
    Quirk(
        "drop_refused_thoughts", history.drop_thoughts, holds=on(*_MISTRAL, "groq"), edits_messages=True,
        source="litellm issue 30835; Groq's errors",
    ),
    Quirk(
        "drop_empty_calls", history.drop_empty_calls, memory="backend", source="The errors of OpenAI and DeepSeek",
        refusal=says(r"tool_calls\W{1,4}empty array|empty tool_calls|\[\] is too short.{0,30}tool_calls"),
        edits_messages=True,
    ),
    Quirk(
        "fill_empty_content", history.fill_empty_content, source="The errors of Mistral, Moonshot, xAI and Gemini",
        refusal=says(
            r"must have either content or tool_calls|(?:content|role \W?\w+\W?) (?:must not|cannot) be empty"
            r"|empty (?:message|content|text parameter)|content blocks must be non-empty"
        ),
        edits_messages=True,
    ),
    Quirk(
        "content_as_text", history.content_as_text, memory="backend", edits_messages=True,
        refusal=says(
            r"content\W.{0,60}(?:(?:must|should) be a (?:valid )?string|expected a string|of type string)"
            r"|invalid type: (?:sequence|null), expected a string|invalid message content type"
            r"|can only concatenate (?:str|list)|must (?:contain|have) a \W?content\W? field"
        ),
        source="The errors of Groq, DeepSeek, Ollama and LM Studio, and of templates that add strings",
    ),
    Quirk(
        "mark_prefill", history.mark_prefill, holds=on(*_MISTRAL), refusal=says("Expected last role User or Tool"),
        memory="backend", source="Mistral's guide to prefixes", edits_messages=True,
    ),
    Quirk(
        "ask_to_continue", history.ask_to_continue, holds=lacks("assistant_prefill"), endpoints=_CLAUDES,
        refusal=says(r"not support assistant (?:message )?prefill|prefill is incompat|last message.{0,40}be a user"),
        memory="effort", source="The price table; the errors of Anthropic, llama.cpp and DeepSeek",
    ),
    Quirk(
        "system_as_user", history.system_as_user, holds=claude(but_not="mid_conversation_system"), endpoints=_MESSAGES,
        refusal=says(r"role \W?system\W?.{0,40}(?:top-level|not supported on this model)"), memory="backend",
        source="The price table; Anthropic's errors",
    ),

    # Signatures, and the name of a thought
    Quirk(
        "drop_signatures", signatures.drop_signatures, holds=on(*_MISTRAL, "groq", "cerebras", "fireworks_ai"),
        refusal=says(r"(?:corrupted|invalid) thought.signature|thought.signature is not valid"), memory="request",
        source="These refuse a message's unknown fields; Gemini refuses a signature that is not its own",
        edits_messages=True,
    ),
    Quirk(
        "sign_calls", signatures.sign_calls, holds=_needs_signed_calls, memory="backend", edits_messages=True,
        refusal=says(r"missing (?:a )?\W?thought.?signature"), source="Gemini's guide to thought signatures",
    ),
    Quirk(
        "copy_thoughts_to_reasoning", signatures.copy_thoughts_to_reasoning, holds=on("vllm", "hosted_vllm", "ollama"),
        source="vLLM issue 38488; Ollama's openai.go", edits_messages=True,
    ),

    # Tools
    Quirk(
        "drop_empty_tools", tools.drop_empty_tools, memory="backend", source="The errors of OpenAI, vLLM and DashScope",
        refusal=says(
            r"tools\W{1,4}(?:empty array|must not be (?:an )?empty)|\[\] is too short.{0,5}tools"
            r"|only allowed when \W?tools|\Wtools\W must be set|tool_choice.{0,40}no tools"
        ),
    ),
    Quirk(
        "offer_only_the_named_tool", tools.offer_only_the_named_tool,
        holds=on("llama.cpp", "openai-compatible", *_LM_STUDIO),
        refusal=says(r"Invalid tool_choice type|tool_choice\W.{0,40}(?:must|should) be a (?:valid )?string"),
        memory="backend", source="llama.cpp (seen) takes a named tool as `auto`; lmstudio-bug-tracker issue 670",
    ),
    Quirk(
        "name_the_only_tool", tools.name_the_only_tool, memory="backend", source="Older vLLM",
        refusal=says(r"tool_choice\W.{0,40}be a named tool|tool_choice\W{1,6}required\W+is not (?:yet )?supported"),
    ),
    Quirk(
        "choose_by_offering", tools.choose_by_offering, holds=_is_ollama_without_tool_choice,
        source="Ollama's page on OpenAI compatibility",
    ),
    Quirk(
        "stop_forcing_a_call", tools.stop_forcing_a_call, holds=lacks("forced_tool_use"), endpoints=_CLAUDES,
        refusal=says(
            r"not support (?:this tool_choice|forced tool)"
            r"|tool_choice\W.{0,30}(?:required|any|specified)\W.{0,30}(?:not supported|incompatible)"
        ),
        memory="effort", source="The price table; the errors of Anthropic, DeepSeek and Moonshot",
    ),
    Quirk(
        "drop_strict", tools.drop_strict, holds=on(*OPENAI), is_for_translations=True,
        source="OpenAI's strict mode refuses optional properties, which Anthropic's allows",
    ),
    Quirk(
        "complete_parameters", tools.complete_parameters, memory="backend",
        refusal=says(r"invalid_union_discriminator|object schema missing properties|parameters\W+msg\W+Field req"),
        source="LM Studio (generic-copilot issue 40); the errors of OpenAI and Mistral",
    ),
    Quirk(
        "complete_arrays", tools.complete_arrays, refusal=says("array schema missing items"), memory="backend",
        source="OpenAI's errors",
    ),
    Quirk(
        "use_openapi_schemas", tools.use_openapi_schemas, refusal=says(r"function_declarations\[\d+\]\.parameters"),
        source="Gemini (zed issues 44875 and 53919)",
    ),
    Quirk(
        "simplify_for_grammars", tools.simplify_for_grammars, memory="request",
        refusal=says(
            r"JSON schema conversion failed|failed to parse grammar|Pattern must start with"
            r"|features not supported by xgrammar|regex lookaround|is not a \Wregex"
        ),
        source="The errors of llama.cpp, vLLM and OpenAI",
    ),

    # The answer's format
    Quirk(
        "json_object_as_schema", options.json_object_as_schema, holds=on(*_LM_STUDIO), memory="backend",
        refusal=says(r"response_format.type\W must be \Wjson_schema"), source="lmstudio-bug-tracker issue 189",
    ),
    Quirk(
        "schema_as_instruction", history.schema_as_instruction, holds=on("deepseek"), edits_messages=True,
        refusal=says(
            r"response_format type is unavailable|not support response.format \W?json_schema"
            r"|of type \Wjson_schema\W is not supported"
        ),
        source="DeepSeek's API reference; the errors of Groq and OpenAI",
    ),
    Quirk(
        "mention_json", history.mention_json, refusal=says(r"must contain the word \Wjson"), memory="request",
        source="The errors of OpenAI and DeepSeek", edits_messages=True,
    ),

    # Thinking
    Quirk(
        "think_within_a_budget", thinking.think_within_a_budget, holds=claude(but_not="adaptive_thinking"),
        refusal=says(r"adaptive\W{0,2} ?(?:thinking )?is not supported|tag \Wadaptive|not support adaptive"),
        endpoints=_CLAUDES, source="The price table; Anthropic's guide to adaptive thinking",
        spans_turns=_thinks_adaptively,
    ),
    Quirk(
        "drop_budget_that_cannot_be_kept", thinking.drop_budget_that_cannot_be_kept, spans_turns=_may_think,
        holds=claude(but_not="adaptive_thinking"), source="Anthropic's guide to extended thinking",
    ),
    Quirk(
        "think_adaptively", thinking.think_adaptively, holds=claude("adaptive_thinking", but_not="legacy_thinking"),
        refusal=says(r"thinking.type.enabled\W? is not supported"), endpoints=_CLAUDES,
        source="The price table; Anthropic's errors",
    ),
    Quirk(
        "leave_thinking_on", thinking.leave_thinking_on, holds=claude("thinking_always_on"), endpoints=_CLAUDES,
        refusal=says(r"thinking.type.disabled\W? is not supported"), source="The price table; Anthropic's errors",
    ),
    Quirk(
        "drop_effort", thinking.drop_effort, holds=claude(but_not="output_config"), endpoints=_MESSAGES,
        refusal=says(r"not support the effort param|output_config: Extra inputs"),
        source="The price table; Anthropic's guide to effort",
    ),
    Quirk(
        "use_usual_effort", options.use_usual_effort, endpoints=_ALL, memory="effort",
        holds=either(claude("output_config"), _has_listed_efforts),
        refusal=says(
            r"(?:effort|(?:reasoning|think) value)\W.{0,120}"
            r"\b(?:low\W+medium\W+(?:\w+\W+)?high|high\W+(?:low|medium))"
            r"|effort\W.{0,30}\b(?:minimal|xhigh|max)\b"
        ),
        source="The price table; the errors of OpenAI, Anthropic, vLLM and Ollama",
    ),
    Quirk(
        "switch_thinking_by_type", options.switch_thinking_by_type, holds=on("deepseek", "moonshot", "zai"),
        is_for_translations=True, source="Their guides to thinking mode",
    ),
    Quirk(
        "drop_thinking_settings", dropping(*options.THINKING),
        holds=lambda it: it.server in _OLLAMA and it.supports.get("reasoning") is False,
        refusal=says(r"not support (?:thinking|reasoning)\b|thinking is not supported"), source="Ollama (seen)",
    ),
    Quirk(
        "drop_reasoning_effort", dropping("reasoning_effort"), is_for_translations=True,
        holds=lambda it: it.server in OPENAI and not (_is_reasoner(it) or it.supports.get("reasoning")),
        source="OpenAI's API reference",
    ),

    # Sampling, and fields that a server does not know
    Quirk(
        "drop_sampling_while_reasoning", options.drop_sampling_while_reasoning, holds=_is_reasoner, endpoints=_OPENAIS,
        source="OpenAI's guide to reasoning models",
    ),
    Quirk(
        "drop_sampling", dropping(*options.SAMPLING), holds=lacks("sampling_params"), endpoints=_CLAUDES,
        source="The price table",
    ),
    Quirk(
        "drop_top_p", options.drop_top_p_beside_temperature, refusal=says(r"top_p\W? cannot both"), endpoints=_CLAUDES,
        source="Anthropic's errors",
    ),
    Quirk(
        "drop_penalties_and_stop", dropping("presence_penalty", "frequency_penalty", "stop"),
        holds=on("xai", models="grok-(?:3-mini|[4-9]|code)(?!.*non-reasoning)"), source="xAI's guide to reasoning",
    ),
    Quirk(
        "keep_four_stops", options.keep_four_stops, holds=on("groq"), source="The API references of OpenAI and Groq",
        refusal=says(r"\bstop\W.{0,80}(?:maximum (?:length|number of items is)|at most|up to|more than) [45]\b"),
    ),
    Quirk("rename_seed", options.rename_seed, holds=on(*_MISTRAL), source="Mistral's API reference"),
    Quirk(
        "drop_engine_fields", dropping(*_ENGINE_FIELDS), holds=on(*OPENAI), is_for_translations=True,
        source="OpenAI's API reference",
    ),
    Quirk(
        "drop_foreign_fields", dropping(*_ENGINE_FIELDS, "store"), holds=on(*_STRICT),
        source="Their API references; openclaude issue 739",
    ),
    Quirk(
        "without", edit_with=refused_fields.drop, refusal=refused_fields.named_in, memory="effort", edits_messages=True,
        endpoints=(*_ALL, "completions"), source="See refused_fields.py",
    ),
    Quirk(
        "drop_refused_signatures", signatures.drop_signatures, memory="request", edits_messages=True,
        refusal=says("extra_content|reasoning_details|thinking_blocks"), source="Any other wording that names one",
    ),

    # Last, since their refusals have many wordings
    Quirk(
        "fold_roles", history.fold_roles, holds=lambda it: it.needs_strict_roles, memory="backend", edits_messages=True,
        refusal=says(
            r"must alternate|roles should alternate|system (?:message|role|prompt)s?\b.{0,40}(?:beginning|first|start)"
            r"|(?:one|single) system|unexpected (?:message )?role|only user and assistant roles|raise_exception"
            r"|successive user or assistant"
        ),
        source="The chat templates of Gemma, Mistral and Qwen; DeepSeek's errors",
    ),
    Quirk(
        "drop_thinking", history.drop_thinking, memory="request", edits_messages=True,
        refusal=says(
            r"`signature` in `thinking`|`(?:redacted_)?thinking`.{0,40}block|Expected `thinking`"
            r"|invalid_encrypted_content|chat_template_kwargs|enable_thinking|reasoning_effort|reasoning_content"
            r"|thinking\.budget_tokens|thinking (?:is|may not be) enabled"
        ),
        source="The errors of Anthropic and OpenAI, whose own dialects make this edit themselves",
    ),
)
# fmt: on
