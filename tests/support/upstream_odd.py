"""A scripted upstream that breaks OpenAI's schema in the ways that real servers do.

An oddity takes an answer's documents, which are a stream's chunks or the one whole answer, and changes them in place.
"""

import json
import re
from itertools import pairwise

from tests.support.upstream_base import Event
from tests.support.upstream_openai import OpenAIUpstream


def _choices(documents):
    return [choice for document in documents for choice in document.get("choices") or ()]


def _messages(documents):
    return [choice.get("delta") or choice.get("message") or {} for choice in _choices(documents)]


def _pieces(documents):
    return [piece for message in _messages(documents) for piece in message.get("tool_calls") or ()]


def _is_stream(documents):
    return "delta" in _choices(documents)[0]


def _like(document, delta):
    return document | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}


def think_tags(documents):
    thought = "".join(message.pop("reasoning_content", "") for message in _messages(documents))
    text = f"<think>\n{thought}\n</think>\n\n"
    if thought and _is_stream(documents):
        documents[1:1] = [_like(documents[0], {"content": piece}) for piece in re.findall("(?s).{1,3}", text)]
    elif thought:
        _messages(documents)[0]["content"] = text + (_messages(documents)[0]["content"] or "")


def content_in_parts(documents):
    for message in _messages(documents):
        thought, text = message.pop("reasoning_content", None), message.get("content")
        if thought or text:
            message["content"] = [{"type": "thinking", "thinking": [{"type": "text", "text": thought}]}] * bool(thought)
            message["content"] += [{"type": "text", "text": text}] * bool(text)


def empty_arguments(documents):
    for index in {piece.get("index", piece.get("id")) for piece in _pieces(documents)}:
        own = [piece["function"] for piece in _pieces(documents) if piece.get("index", piece.get("id")) == index]
        if "".join(function["arguments"] for function in own) == "{}":
            for function in own:
                function["arguments"] = ""


def arguments_as_objects(documents):
    for piece in _pieces(documents) if not _is_stream(documents) else ():
        piece["function"]["arguments"] = json.loads(piece["function"]["arguments"] or "null")


def calls_one_after_another(documents):
    """The later oddities can then take their numbers away."""
    places = [at for at, document in enumerate(documents) if _is_stream(documents) and _pieces([document])]
    ordered = sorted((documents[at] for at in places), key=lambda document: _pieces([document])[0]["index"])
    for at, document in zip(places, ordered, strict=True):
        documents[at] = document


def name_in_every_fragment(documents):
    names = {}
    for piece in _pieces(documents) if _is_stream(documents) else ():
        piece["function"]["name"] = names.setdefault(piece["index"], piece["function"].get("name"))


def id_in_every_fragment(documents):
    ids = {}
    for piece in _pieces(documents) if _is_stream(documents) else ():
        piece["id"] = ids.setdefault(piece["index"], piece.get("id"))


def nulls_in_fragments(documents):
    for piece in _pieces(documents):
        piece |= {"id": piece.get("id"), "type": piece.get("type"), "function": {"name": None} | piece["function"]}


def _in_pieces(field, change):
    def oddity(documents):
        for piece in _pieces(documents):
            if (given := piece.pop(field, None)) is not None and change:
                piece[field] = change(given)

    return oddity


def _finishing(reasons):
    def oddity(documents):
        for choice in _choices(documents):
            choice["finish_reason"] = reasons.get(choice.get("finish_reason"), choice.get("finish_reason"))

    return oddity


def role_in_every_chunk(documents):
    for choice in _choices(documents):
        (choice.get("delta") or choice.get("message") or choice["delta"])["role"] = "assistant"


def no_role(documents):
    for message in _messages(documents):
        message.pop("role", None)


def usage_in_every_chunk(documents):
    for document in documents:
        document["usage"] = documents[-1].get("usage")


def no_total(documents):
    for document in documents:
        if document.get("usage"):
            document["usage"]["total_tokens"] = None


def changing_ids(documents):
    for before, document in pairwise(documents):
        document["id"] = before["id"][:40] + "x" if before["id"][-1] != "x" else "chatcmpl-other"


def no_envelope(documents):
    for document in documents:
        for name in ("object", "created", "model", *["id"] * (document is documents[0])):
            del document[name]
    for choice in _choices(documents):
        del choice["index"]


def null_choices(documents):
    for document in documents:
        document["choices"] = document["choices"] or None


ODDITIES = {
    **{each.__name__: each for each in (think_tags, content_in_parts, empty_arguments, arguments_as_objects)},
    **{each.__name__: each for each in (name_in_every_fragment, id_in_every_fragment, nulls_in_fragments)},
    "calls_from_one": _in_pieces("index", lambda index: index + 1),
    "all_calls_at_zero": _in_pieces("index", lambda _: 0),
    "no_call_index": _in_pieces("index", None),
    "one_id_for_all": _in_pieces("id", lambda _: "call_0"),
    "no_call_id": _in_pieces("id", None),
    "no_call_type": _in_pieces("type", None),
    "stop_with_calls": _finishing({"tool_calls": "stop"}),
    "other_finish_words": _finishing({"stop": "eos", "tool_calls": "STOP", "length": "MAX_TOKENS"}),
    "no_finish_reason": _finishing({"stop": None, "tool_calls": None}),
    "empty_finish_reason": _finishing({None: ""}),
    **{each.__name__: each for each in (role_in_every_chunk, no_role, usage_in_every_chunk, no_total, changing_ids)},
    **{each.__name__: each for each in (no_envelope, null_choices)},
}
"""In the order in which they are applied."""
UNNUMBERED = {"all_calls_at_zero", "no_call_index"}
UNNAMED = {"one_id_for_all", "no_call_id"}
"""With one of each set, nothing is left to tell two streamed calls apart by."""


class OddUpstream(OpenAIUpstream):
    """By default with every oddity that can go with the others. It ignores what it does not know, as llama.cpp does."""

    def __init__(self, default=None, *, oddities=frozenset(ODDITIES) - UNNAMED - {"no_call_index"}):
        super().__init__(default)
        self.oddities = set(oddities)
        self.streams = None
        """True or False, to answer so whatever was asked for."""

    def endpoints(self):
        return super().endpoints() | {"/v1/chat/completions": self._odd_chat, "/v1/embeddings": self._odd_embeddings}

    def _odd_chat(self, request, turn):
        if self.streams is not None:
            request = _with(request, stream=self.streams, stream_options={"include_usage": True})
        answer = self._chat(request, turn)
        documents = [answer] if isinstance(answer, dict) else [event.data for event in answer][:-1]
        if self.oddities & UNNUMBERED:
            calls_one_after_another(documents)
        for name, oddity in ODDITIES.items():
            if name in self.oddities:
                oddity(documents)
        if isinstance(answer, dict):
            return answer
        has_finished = any(choice.get("finish_reason") for choice in _choices(documents))
        events = [Event(document, is_delta=document is not documents[0]) for document in documents]
        return events + [Event("[DONE]")] * (not has_finished)

    def _odd_embeddings(self, request, turn):
        other_form = "float" if request.json.get("encoding_format") == "base64" else "base64"
        answer = super().endpoints()["/v1/embeddings"](_with(request, encoding_format=other_form), turn)
        return {"data": [{"embedding": item["embedding"]} for item in answer["data"]]}


def _with(request, **fields):
    return type(request)(request.path, request.headers, json.dumps(request.json | fields).encode(), request.number)
