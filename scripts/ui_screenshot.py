"""Makes docs/images/ui.png: `python -m scripts.ui_screenshot`. It needs Chromium, pngquant and the Inter font.

Every figure comes from requests sent through Stoker. Two real llama.cpp models answer the local ones, and a scripted
Anthropic with a prompt cache stands in for the cloud, and verdicts on its answers are drawn at random.
The wall clock is moved on between requests, to fill a day.
"""

import contextlib
import math
import random
import subprocess
import tempfile
import time
from unittest import mock

from gateway.config.starter import STARTER_MODEL
from tests.support.browsers import chromium
from tests.support.gateways import InThread, claude
from tests.support.upstreams import CachingAnthropic, Turn

IMAGE = "docs/images/ui.png"
PERIODS = 48
PERIOD_SECONDS = 1800
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Canada": "Ottawa", "Tanzania": "Dodoma", "Belize": "Belmopan"}
QUIZ_RULES = "You answer questions of geography for a quiz, in one word and no more. " * 20
HANDBOOK = "Read the change, run its tests, and say what is wrong with it before what is right. " * 400
HAIKU_PRICE = {"input": 1, "output": 5, "cache_read": 0.1, "cache_write": 1.25}
TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("read", "search", "run_tests")]


def config(cloud):
    engine = {"engine": "llama.cpp", "context": 2048, "args": ["--threads", "1"]}
    return {
        "keys": [{"name": name, "key": name, "admin": name == "editor"} for name in ("editor", "ci", "quiz-app")],
        "budget": {"usd": 25, "per": "week"},
        "backends": {
            "smol": engine | {"model": STARTER_MODEL},
            "granite": engine | {"model": "ibm-granite/granite-3.1-1b-a400m-instruct"},
            "haiku": claude(cloud, model="anthropic/claude-haiku-4-5", price=HAIKU_PRICE),
            "sonnet": claude(cloud),
        },
        "routes": {
            "auto": {"backends": ["haiku", "sonnet"]},
            "quiz": {
                "backends": ["smol", "granite", "sonnet"],
                "checks": ["complete", {"regex": "|".join(CAPITALS.values())}],
            },
        },
    }


def ask(gateway, country):
    messages = [
        {"role": "system", "content": QUIZ_RULES},
        {"role": "user", "content": f"What is the capital of {country}?"},
    ]
    gateway.chat(messages, {"x-stoker-task": "quiz"}, "quiz-app", model="quiz", temperature=0, max_tokens=32)


def review(gateway, chance, turns, fault=None):
    """An agent's conversation. `fault` is a habit that costs it its cache."""
    session = f"review-{chance.getrandbits(32):x}"
    key = chance.choice(["editor", "editor", "ci"])
    headers, messages = {"x-stoker-task": "code-review", "x-stoker-session": session}, []
    for turn in range(turns):
        messages.append({"role": "user", "content": f"Step {turn} of {session}. " + "A line of the diff. " * 150})
        clock = f"The time is 14:{turn * 7:02}:09.\n" if fault == "clock" else ""
        tools = TOOLS[: 2 if fault == "tools" and turn else 3]
        if fault == "trims" and turn == 2:
            messages[0] = {"role": "user", "content": "(Trimmed.)"}
        body = {"model": "auto", "max_tokens": 1024, "system": clock + HANDBOOK, "tools": tools, "messages": messages}
        answer = gateway.request("/v1/messages", body, headers, key).json
        messages.append({"role": "assistant", "content": answer["content"]})
    if chance.random() < 0.8:
        gateway.request("/v1/feedback", {"session": session, "accepted": chance.random() < 0.9}, key=key)


def scripted_answer(request):
    asked = [capital for country, capital in CAPITALS.items() if country.encode() in request.body]
    return Turn(asked[0] if asked else " ".join(f"Line {number} is sound." for number in range(20)))


@contextlib.contextmanager
def after_a_day():
    chance, real_time, behind_seconds = random.Random(1), time.time, 0
    with (
        mock.patch("time.time", lambda: real_time() - behind_seconds),
        tempfile.TemporaryDirectory() as folder,
        CachingAnthropic(scripted_answer) as cloud,
        InThread(folder, config(cloud)) as gateway,
    ):
        for period in reversed(range(PERIODS)):
            behind_seconds = period * PERIOD_SECONDS
            bustle = 1 + math.cos((period - 8) / PERIODS * 2 * math.pi)
            fault = chance.choice([None] * 16 + ["clock", "tools", "trims"]) if period else "clock"
            for _ in range(1 + round(bustle * chance.uniform(0, 0.6))):
                ask(gateway, chance.choice(list(CAPITALS)))
            review(gateway, chance, 3 if fault else 2 + round(bustle * chance.uniform(1, 3)), fault)
        ask(gateway, "Belize")
        yield gateway


def photograph(url):
    with chromium() as browser:
        admin = {"username": "", "password": "editor"}
        page = browser.new_page(viewport={"width": 1280, "height": 1000}, color_scheme="light", http_credentials=admin)
        page.goto(f"{url}/ui")
        page.locator("summary").first.click()
        page.locator(".why table").wait_for()
        page.mouse.move(0, 0)
        height = page.locator("summary").nth(4).bounding_box()["y"] + page.evaluate("scrollY")
        page.screenshot(path=IMAGE, full_page=True, clip={"x": 0, "y": 0, "width": 1280, "height": height})
    subprocess.run(["pngquant", "--force", "--nofs", "--output", IMAGE, IMAGE], check=True)


if __name__ == "__main__":
    with after_a_day() as gateway:
        photograph(gateway.url)
