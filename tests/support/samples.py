"""A request in each dialect that uses all that Stoker reads of it, as a starting point for damage."""

from tests.support.gateways import WEATHER

SCHEMA = WEATHER["function"]["parameters"]
_PNG = "data:image/png;base64,AAAA"
_MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
_CALL = {"name": "weather", "arguments": '{"city":"Oslo"}'}
_RULES = "It is 2027-01-01 10:00.\nBe brief."

CHAT = {
    "messages": [
        {"role": "system", "content": _RULES},
        {
            "role": "user",
            "content": [{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": {"url": _PNG}}],
        },
        {
            "role": "assistant",
            "content": None,
            "reasoning_content": "Hm.",
            "thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}],
            "tool_calls": [{"id": "c" * 50, "type": "function", "function": _CALL}],
        },
        {"role": "tool", "tool_call_id": "c" * 50, "content": "Rain."},
        {"role": "developer", "content": [{"type": "text", "text": "Go on."} | _MARK]},
        {"role": "user", "content": "And now?"},
    ],
    "tools": [WEATHER, {"type": "custom", "custom": {"name": "patch"}}],
    "tool_choice": {"type": "function", "function": {"name": "weather"}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "out", "schema": SCHEMA}},
    "stream_options": {"include_usage": True},
    **{"n": 1, "max_tokens": 50, "temperature": 0, "reasoning_effort": "low", "prompt_cache_key": "k", "stop": ["x"]},
}
_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
_DOCUMENT = {
    "type": "document",
    "title": "T",
    "source": {"type": "content", "content": [{"type": "text", "text": "d"}]},
}
MESSAGES = {
    "system": [{"type": "text", "text": "x-anthropic-billing-header: v=1;"}, {"type": "text", "text": _RULES}],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}, _IMAGE, _DOCUMENT]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": ""},
                {"type": "redacted_thinking", "data": "x"},
                {"type": "tool_use", "id": "a.b", "name": "weather", "input": {"city": "Oslo"}},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a.b", "content": [_IMAGE]} | _MARK]},
        {"role": "system", "content": "Go on."},
        {"role": "assistant", "content": "It is"},
    ],
    "tools": [{"name": "weather", "input_schema": SCHEMA} | _MARK, {"type": "web_search_20250305", "name": "web"}],
    "tool_choice": {"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
    "thinking": {"type": "enabled", "budget_tokens": 2000},
    "output_config": {"effort": "max", "format": {"type": "json_schema", "schema": SCHEMA}},
    **{"max_tokens": 4000, "stop_sequences": ["x"], "metadata": {"user_id": "u"}, "top_k": 5},
}
_FUNCTION = {"type": "function", **WEATHER["function"]}
RESPONSES = {
    "instructions": _RULES,
    "input": [
        {"role": "developer", "content": "Go on."},
        {"role": "user", "content": [{"type": "input_text", "text": "Hi"}, {"type": "input_image", "image_url": _PNG}]},
        {
            "type": "reasoning",
            "id": "rs_1",
            "summary": [{"type": "summary_text", "text": "Hm."}],
            "encrypted_content": "x",
        },
        {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "Well."}]},
        {"type": "function_call", "call_id": "c", "namespace": "space", **_CALL},
        {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_text", "text": "Rain."}]},
        {"type": "custom_tool_call", "call_id": "d", "name": "patch", "input": "+a"},
        {"type": "custom_tool_call_output", "call_id": "d", "output": "Done."},
    ],
    "tools": [
        _FUNCTION,
        {"type": "namespace", "name": "space", "description": "More.", "tools": [_FUNCTION]},
        {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "a"}},
        {"type": "web_search"},
    ],
    "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "weather"}]},
    "text": {"format": {"type": "json_schema", "name": "out", "schema": SCHEMA}, "verbosity": "low"},
    **{"reasoning": {"effort": "low"}, "max_output_tokens": 50, "store": False, "metadata": {"a": "b"}},
}
REQUESTS = {
    "/v1/chat/completions": CHAT,
    "/v1/messages": MESSAGES,
    "/v1/responses": RESPONSES,
    "/v1/completions": {"prompt": ["Once", "upon"], "max_tokens": 5, "n": 1},
    "/v1/embeddings": {"input": ["a", "b"]},
    "/v1/rerank": {"query": "a", "documents": ["b"]},
}
