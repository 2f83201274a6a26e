"""Damaged batches, examples, manifests, other gateways' configs and compressed bodies are read or explained."""

import gzip
import json
import zlib
from contextlib import suppress

import pytest
import yaml
from xxhash import xxh3_64_digest as checksum

from backends.models.errors import ModelError
from backends.models.ollama import read_manifest
from cache import saved
from cache.config import CacheConfig
from cache.index import CacheId
from cache.monitor import Monitor, ReportedCounts
from cache.rules import ENGINE
from gateway.commands.batch.inputs import Input
from gateway.commands.eval.examples import read_examples
from gateway.config.reader import read_config
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.table import DIALECTS
from gateway.errors import UserError
from gateway.failures import Failure
from gateway.pipeline.fingerprint import Fingerprinter
from gateway.policy import Policy
from gateway.setup.convert.conversion import converted
from gateway.web.encodings import as_utf8, decompressed, zstd
from tests.gateway.config.test_convert import LITELLM, SWAP
from tests.support.mutation import damaged, encoded, mutated, rounds
from tests.support.samples import CHAT, REQUESTS


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "stoker.yaml").write_text("backends: {a: {engine: vllm, url: 'http://127.0.0.1:9'}}")
    return Policy(read_config(tmp_path / "stoker.yaml", {}))


def outcomes_of(path, contents, read):
    outcomes = set()
    for content in contents:
        path.write_bytes(content)
        try:
            read(path)
            outcomes.add("read")
        except UserError as error:
            outcomes.add("explained" if path.name.encode() in str(error).encode() else str(error))
    return outcomes


def test_a_damaged_batch_line_is_read_or_explained(tmp_path, policy):
    lines = [
        {"custom_id": "a", "method": "POST", "url": url, "body": body | {"model": "auto"}}
        for url, body in REQUESTS.items()
    ]
    contents = (encoded(rng, rng.choice(lines), lines) for rng in rounds(100))
    outcomes = outcomes_of(tmp_path / "in.jsonl", contents, lambda path: list(Input(path, policy).requests({"a"})))
    assert outcomes == {"read", "explained"}


def test_a_damaged_example_is_read_or_explained(tmp_path, policy):
    call = {"function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    labels = ["Oslo", 4.5, {"city": ["Oslo"]}, [call], {"role": "assistant", "content": "No.", "tool_calls": [call]}]
    question = {"model": "auto", "messages": [{"role": "user", "content": "Where?"}]}
    lines = [
        body | {"expected": label} for label in labels for body in (CHAT, question, question | {"tools": CHAT["tools"]})
    ]
    contents = (encoded(rng, rng.choice(lines), lines) for rng in rounds(100))
    outcomes = outcomes_of(tmp_path / "in.jsonl", contents, lambda path: read_examples(path, policy, None))
    assert outcomes == {"read", "explained"}


@pytest.mark.parametrize("text", [LITELLM, SWAP], ids=["litellm", "llama-swap"])
def test_another_gateways_damaged_config_is_converted_or_explained(tmp_path, text):
    config = json.loads(json.dumps(yaml.safe_load(text), default=str))
    contents = (
        damaged(rng, text.encode()) if rng.random() < 0.4 else json.dumps(mutated(rng, config), indent=1).encode()
        for rng in rounds(5)
    )
    assert outcomes_of(tmp_path / "theirs.yaml", contents, converted) - {"explained"} == {"read"}


def test_a_damaged_manifest_names_only_blobs_of_its_store_or_is_explained(tmp_path):
    path, blobs, read = tmp_path / "manifests/host/library/model/latest", tmp_path / "blobs", 0
    path.parent.mkdir(parents=True)
    blobs.mkdir()
    (blobs / "sha256-ab").write_text("{{ .Tools }}")
    kinds = ("model", "projector", "template", "system")
    layers = [{"mediaType": f"application/vnd.ollama.image.{kind}", "digest": "sha256:ab", "size": 5} for kind in kinds]
    for rng in rounds(100):
        too_long = rng.choice([b"ab"] * 20 + [b"ab" * 200])
        path.write_bytes(encoded(rng, {"config": layers[2], "layers": layers}).replace(b":ab", b":" + too_long, 2))
        with suppress(ModelError):
            assert read_manifest("model", path).gguf == blobs / "sha256-ab"
            read += 1
    assert read


def test_a_saved_index_of_another_shape_is_used_or_refused():
    """Each has the right checksum, as one from another version would."""
    cache = CacheId(("engine", "m"), 0, 0, ENGINE)

    def take_a_turn(monitor):
        fingerprinter = Fingerprinter(monitor, SegmentMemo())
        parsed = DIALECTS["/v1/chat/completions"].parse(json.dumps(CHAT).encode(), SegmentMemo())
        _, found = fingerprinter.analyze(parsed, CacheConfig(), None, None, "id")
        fingerprinter.commit(found)
        prediction = monitor.predict(found.match, cache, 1, {}, True)
        monitor.settle(found.match, prediction, ReportedCounts(2000, 0), 1)

    take_a_turn(first := Monitor())
    index, used = json.loads(saved.dump(first, {cache.backend: saved.Source("here", [0])}, 0)[8:]), 0
    for rng in rounds(100):
        body, monitor = encoded(rng, index), Monitor()
        try:
            saved.load(monitor, checksum(body) + body, {cache.backend: "here"}, 0)
        except ValueError:
            continue
        take_a_turn(monitor)
        used += 1
    assert used


async def test_a_damaged_compressed_body_is_unpacked_within_its_limit_or_refused():
    packers, outcomes = {b"gzip": gzip.compress, b"deflate": zlib.compress, b"zstd": zstd.compress}, set()
    for rng in rounds(100):
        encoding, text = rng.choice(list(packers)), json.dumps(CHAT) * rng.choice([1, 1, 1, 300])
        data = packers[encoding](text.encode(rng.choice(["utf-8", "utf-16"])))
        data = rng.choice([damaged(rng, data), damaged(rng, data), data[: rng.randrange(len(data))], data + data])
        try:
            body = await decompressed(data, encoding, 2**18)
            assert len(body) <= 2**18
            as_utf8(body)
            outcomes.add("unpacked")
        except Failure as failure:
            outcomes.add(failure.status)
    assert outcomes == {"unpacked", 400}
