"""An engine that embeds, answers and searches for tools, with no model behind it. Run as a process, with a port."""

import asyncio
import base64
import random
import re
import struct
import sys
from itertools import count

import msgspec
import uvloop
from aiohttp import web

DIMENSIONS = 1536
FLOATS_ONLY = "floats-only"
"""A model that ignores `encoding_format`, as some servers do."""
SEARCH_MARK = "Search first."
SLOW_MARK, SLOW_SECONDS = "Take your time.", 5
LAST_WORD = "Done."
WORDS = [f"{a}{b}{c}" for a in ("ka", "lo", "mi", "ter", "su") for b in "bdfgnprstv" for c in ("an", "el", "ix", "or")]

_WANTED = re.compile(rb"Write (\d+) (words|fields)\.")
_TAIL_BYTES = 2000
_VALUES = [random.Random(at).gauss(0, 0.03) for at in range(DIMENSIONS)]
_FLOATS = msgspec.Raw(msgspec.json.encode([round(value, 9) for value in _VALUES]))
_BASE64 = msgspec.Raw(b'"%b"' % base64.b64encode(struct.pack(f"<{DIMENSIONS}f", *_VALUES)))


def _reply(document: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), content_type="application/json")


def _text(question: bytes, rng: random.Random) -> str:
    """Two answers to one question say the same, though not in the same bytes."""
    if not (wanted := _WANTED.search(question)):
        return LAST_WORD
    words = random.Random(0).choices(WORDS, k=int(wanted[1]))
    if wanted[2] == b"fields":
        fields = [(f"field_{at}", f"{word} {LAST_WORD}") for at, word in enumerate(words)]
        return msgspec.json.encode(dict(rng.sample(fields, len(fields)))).decode()
    words[rng.randrange(len(words))] = rng.choice(WORDS)
    return " ".join(word + "." * (at % 15 == 14) for at, word in enumerate(words)) + f" {LAST_WORD}"


class Engine:
    def __init__(self) -> None:
        self._numbers, self._rng = count(), random.Random(0)

    async def models(self, _: web.Request) -> web.Response:
        return _reply({"object": "list", "data": [{"id": "bench", "object": "model"}]})

    async def embeddings(self, request: web.Request) -> web.Response:
        asked = msgspec.json.decode(body := await request.read())
        vector = _BASE64 if asked.get("encoding_format") == "base64" and asked["model"] != FLOATS_ONLY else _FLOATS
        data = [{"object": "embedding", "index": at, "embedding": vector} for at in range(len(asked["input"]))]
        usage = {"prompt_tokens": len(body) // 4, "total_tokens": len(body) // 4}
        return _reply({"object": "list", "model": asked["model"], "data": data, "usage": usage})

    async def chat(self, request: web.Request) -> web.Response:
        body = await request.read()
        asked = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        last = bytes(memoryview(msgspec.json.decode(asked["messages"], type=list[msgspec.Raw])[-1])[-_TAIL_BYTES:])
        if SLOW_MARK.encode() in last:
            await asyncio.sleep(SLOW_SECONDS)
        number, text = next(self._numbers), _text(last, self._rng)
        message, finish = {"role": "assistant", "content": text}, "stop"
        if SEARCH_MARK.encode() in last:
            search = {"name": "search_tools", "arguments": msgspec.json.encode({"query": last[-80:].decode()}).decode()}
            call = {"id": f"call_{number}", "type": "function", "function": search}
            message, finish = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
        prompt_tokens, written = len(body) // 4, len(text) // 4
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": written, "total_tokens": prompt_tokens + written}
        envelope = {"id": f"chatcmpl-{number}", "object": "chat.completion", "created": 1, "model": asked["model"]}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return _reply(envelope | {"choices": [choice], "usage": usage})


def main() -> None:
    engine, app = Engine(), web.Application(client_max_size=2**26)
    app.router.add_get("/v1/models", engine.models)
    app.router.add_post("/v1/embeddings", engine.embeddings)
    app.router.add_post("/v1/chat/completions", engine.chat)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop())


if __name__ == "__main__":
    main()
