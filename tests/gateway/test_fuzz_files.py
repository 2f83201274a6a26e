"""Damaged configs and model files are explained, never crashed on."""

import io
import json
from contextlib import suppress

import numpy as np
import yaml

from backends.models.errors import ModelError
from backends.models.header import parse_header
from backends.models.safetensors import SINGLE_FILE, read_tensors
from gateway.config.reader import read_config
from gateway.errors import UserError
from gateway.policy import Policy
from tests.backends.models.made_up import write_gguf
from tests.support.mutation import damaged, encoded, mutated, rounds

YAML_MARKS = ("&a ", "*a ", "<<: ", "!!binary ", "!x ", "? ", "- ", "|\n", "\t", "---\n", "%TAG", "'", "{", "\\U", "${")


def test_a_damaged_config_is_read_or_explained(tmp_path, pytestconfig):
    text = (pytestconfig.rootpath / "config.example.yaml").read_text()
    config = yaml.safe_load(text) | {"keys": [{"name": "me", "key": "secret", "budget": {"usd": 5, "per": "day"}}]}
    config["routes"]["auto"]["checks"] += [{"regex": "^a"}, {"http": "http://127.0.0.1:9"}, {"audit": "sonnet"}]
    config |= {"retention": {"keep": "9d"}, "memory": {"ram": "2GiB"}, "database": "sqlite:///a", "state_dir": "s"}
    path, outcomes = tmp_path / "stoker.yaml", set()
    for rng in rounds(40):
        at = rng.randrange(len(text))
        marked = (text[:at] + rng.choice(YAML_MARKS) + text[at:]).encode()
        path.write_bytes(rng.choice([damaged(rng, marked), *[json.dumps(mutated(rng, config), indent=1).encode()] * 3]))
        try:
            Policy(read_config(path, {"ANTHROPIC_API_KEY": "dummy"}))
            outcomes.add("read")
        except UserError as error:
            outcomes.add("explained" if str(error) else "")
    assert outcomes == {"read", "explained"}


def test_a_damaged_safetensors_header_gives_readable_tensors_or_is_explained(tmp_path):
    table = {
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "BF16", "shape": [2, 4], "data_offsets": [0, 16]},
        "b": {"dtype": "F32", "shape": [1], "data_offsets": [16, 20]},
    }
    read = 0
    for rng in rounds(500):
        header = encoded(rng, table)
        (tmp_path / SINGLE_FILE).write_bytes(len(header).to_bytes(8, "little") + header + bytes(20))
        with suppress(ModelError):
            filled = [each for each in read_tensors(tmp_path).values() if each.shape and all(each.shape)]
            read += sum(each.rows(np.array([0])).size for each in filled)
    assert read


def test_a_damaged_gguf_header_is_read_or_explained(tmp_path):
    values = {"context_length": 4096, "block_count": 2, "expert_count": 8, "attention.head_count_kv": [2, 0]}
    sample, read = write_gguf(tmp_path / "m.gguf", values).read_bytes(), 0
    for rng in rounds(150):
        start = rng.choice([0, len(sample) - 3700])  # the settings, or the table of tensors
        data = sample[:start] + damaged(rng, sample[start : start + 600]) + sample[start + 600 :]
        with suppress(ModelError):
            header = parse_header(io.BytesIO(data), "m.gguf")
            facts = header.architecture, header.context_length, header.block_count, header.chat_template
            read += header.total_bytes >= 0 and any(facts)
    assert read
