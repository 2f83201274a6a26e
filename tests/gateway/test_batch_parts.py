"""The files, the pace and the estimates of `stoker batch`, without a server."""

import json
import re
from contextlib import closing, contextmanager

import pytest
from msgspec import Raw

from gateway.commands.batch.accuracy import Labels, accuracy
from gateway.commands.batch.command import Job, run
from gateway.commands.batch.inputs import Input
from gateway.commands.batch.lock import locking
from gateway.commands.batch.output import Output
from gateway.commands.batch.pace import Pace, pause_seconds
from gateway.commands.batch.results import Agreement, Error, Notes, Response, Result
from gateway.commands.batch.training import check_replaceable
from gateway.config.model import Config
from gateway.errors import UserError
from gateway.policy import Policy
from tests.support.gateways import HELLO

BACKENDS = {"small": {"engine": "openai-compatible", "url": "http://127.0.0.1:9", "local": True}}
POLICY = Policy(Config(backends=BACKENDS, routes={"extract": {"backends": ["small"]}}))


def source_of(folder, *lines):
    (folder / "in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return Input(folder / "in.jsonl", POLICY)


def asking(custom_id, **fields):
    return {"custom_id": custom_id, "body": {"messages": HELLO, **fields}}


def result_for(source, custom_id, error=None):
    response = Response(status_code=500 if error else 200, body=Raw('{\n"text": "é\u2028"\n}'.encode()))
    return Result(custom_id, response, error, stoker=Notes(source.entries[custom_id].digest))


@contextmanager
def opened(source):
    path = source.path.with_name("out.jsonl")
    with locking(path) as lock, closing(Output(path, source.entries, lock)) as output:
        yield output


@pytest.mark.parametrize(
    ("line", "told"),
    [
        (asking("a"), "already on line 1"),
        ({"body": {"messages": HELLO}}, "`custom_id`"),
        ({"custom_id": "b", "messages": HELLO}, "`body`"),
        (asking("b", model="gone"), "no model 'gone'"),
        (asking("b", messages=[]), "`messages` is empty"),
        (asking("b", messages=[{"role": "user", "content": None}]), "no `content`"),
        (asking("b", max_tokens="many"), "max_tokens"),
        (asking("b") | {"url": "/v1/images"}, "`url`"),
        (asking("b") | {"method": "GET"}, "`method`"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, told):
    with pytest.raises(UserError, match=f"line 2: .*{told}"):
        source_of(tmp_path, asking("a"), line)


def test_a_line_is_sent_with_a_default_route_whole_counts_and_no_stream(tmp_path):
    source = source_of(
        tmp_path, asking("a", max_tokens=20.0, stream=True) | {"method": " post", "url": "chat/completions "}
    )
    (request,) = source.requests({"a"})
    assert json.dumps(request.body) == json.dumps({"messages": HELLO, "max_tokens": 20, "model": "extract"})


def test_an_input_that_changes_midway_is_noticed(tmp_path):
    source = source_of(tmp_path, asking("a"))
    source_of(tmp_path, asking("a", seed=1))
    with pytest.raises(UserError, match="changed"):
        next(source.requests({"a"}))


def test_an_output_cut_at_any_byte_keeps_its_whole_lines_and_ends_with_each_once(tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.commands.batch.lock.SPARE_BYTES", 1)
    monkeypatch.setattr("os.fsync", lambda _: None)
    source, path = source_of(tmp_path, asking("a"), asking("b")), tmp_path / "out.jsonl"
    a, b = (result_for(source, name).encode() for name in "ab")
    whole = b + result_for(source, "a", Error("timeout")).encode() + a
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        with opened(source) as output:
            missing = [name for name in "ab" if not output.has_answer(name)]
            assert missing == ["a"] * (size < len(whole) - 1) + ["b"] * (size < len(b) - 1)
            for name in missing:
                output.add(result_for(source, name))
            output.tidy()
        assert path.read_text().splitlines() == [a.decode().strip(), b.decode().strip()]


@pytest.mark.parametrize("content", ["notes", '{"a": ', json.dumps(asking("a")), "other body", "other id", "failures"])
def test_an_output_of_something_else_is_left_alone(tmp_path, content):
    other = source_of(tmp_path, asking("a", seed=1), asking("z"))
    results = {"other body": ("a",), "other id": ("z",), "failures": ("z", Error("timeout"))}
    before = result_for(other, *results[content]).encode() if content in results else content.encode()
    (tmp_path / "out.jsonl").write_bytes(before)
    with pytest.raises(UserError, match="does not belong"), opened(source_of(tmp_path, asking("a"))):
        pass
    assert (tmp_path / "out.jsonl").read_bytes() == before


def test_a_line_that_failed_may_be_mended_or_removed(tmp_path):
    source = source_of(tmp_path, asking("a"), asking("b"), asking("c"))
    with opened(source) as output:
        for name, error in (("a", None), ("b", Error("bad")), ("c", Error("bad"))):
            output.add(result_for(source, name, error))
    with opened(source_of(tmp_path, asking("b", seed=1), asking("a"))) as output:
        assert [output.has_answer(name) for name in "ab"] == [True, False]


def test_the_input_is_never_written_to(tmp_path):
    file = source_of(tmp_path, asking("a")).path
    (tmp_path / "link").hardlink_to(file)
    with pytest.raises(UserError, match="--out is the same file as the input"):
        run(Job(file, tmp_path / "link", None, None, None))
    with pytest.raises(UserError, match="--training is the same file as --out"):
        run(Job(file, tmp_path / "out", None, None, tmp_path / "out"))


def test_training_data_from_elsewhere_is_left_alone(tmp_path):
    path = tmp_path / "train.jsonl"
    path.write_text(json.dumps({"messages": [{"role": "user", "content": "Other"}, {"role": "assistant"}]}))
    with pytest.raises(UserError, match="does not belong"):
        check_replaceable(path, source_of(tmp_path, asking("a")))


def test_the_window_fills_the_backend_that_answers_most():
    pace = Pace(["small"] * 9 + ["big"])
    pace.rooms = {"small": 5, "big": 16}
    assert pace.window == 5
    for _ in range(200):
        pace.note_answer("big")
    assert pace.window == 16


def test_a_rate_limit_halves_the_window_once_and_answers_restore_it():
    pace = Pace(["big"])
    for _ in range(16):
        pace.note_limit(100, 3)
    assert (pace.window, pace.paused_until) == (8, 103)
    for _ in range(200):
        pace.note_answer("big")
    assert pace.window == 16


@pytest.mark.parametrize(
    ("status", "tries", "asked", "pause"), [(429, 1, 7, 7), (502, 3, 0, 1), (502, 5, 0, None), (400, 1, 0, None)]
)
def test_pauses(status, tries, asked, pause):
    assert pause_seconds(status, tries, asked) == pause


PLAIN = Notes(backend="small")
PASSED, FAILED = (Notes(backend="small", verdict=each, verdict_source="check") for each in ("accepted", "rejected"))
LIKED, DISLIKED = (Notes(backend="small", verdict=each, verdict_source="audit") for each in ("accepted", "rejected"))


def voted(outcome, matched=None):
    return Notes(
        backend="small", verdict="accepted", verdict_source="agreement", agreement=Agreement(outcome, 0.5, matched)
    )


@pytest.mark.parametrize(
    ("answers", "labels", "told"),
    [
        ([PLAIN, FAILED], {}, "unknown"),
        ([PLAIN], {"other": Labels(9, 10)}, "unknown"),
        ([PASSED] * 3 + [FAILED], {}, "75.0%, from the checks' verdicts on all 4"),
        ([PLAIN] * 5 + [LIKED] * 4 + [DISLIKED], {}, "80.0% .*verdicts on 5 of the 10"),
        ([PLAIN] * 3 + [Notes(backend="big")], {"small": Labels(80, 100), "big": Labels(100, 100)}, "85.0% .*eval"),
        ([PLAIN, FAILED], {"small": Labels(80, 100)}, "40.0% .*small 80 of 100"),
        ([voted("agreed")] * 4 + [voted("audited", True)] * 3 + [voted("audited", False)], {}, "87.5% .*4 audits"),
        ([voted("agreed")], {}, "unknown"),
    ],
)
def test_accuracy_says_what_it_rests_on(answers, labels, told):
    (sentence,) = accuracy(answers, labels)
    assert re.match(f"Estimated accuracy: {told}", sentence)
