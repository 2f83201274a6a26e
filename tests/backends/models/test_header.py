import contextlib
import io

import gguf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backends.models.errors import ModelError
from backends.models.header import SkippedArray, Tensor, parse_header, read_header
from backends.models.resolve import local_gguf, resolve_gguf
from backends.models.tensor_types import TENSOR_TYPES
from tests.backends.models.made_up import write_gguf

TENSOR_BYTES = 16 * 68


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("sample") / "m.gguf").read_bytes()


def test_a_header_gives_settings_and_tensors_but_not_the_vocabulary(tmp_path):
    values = {"context_length": 4096, "block_count": 2, "expert_count": 8, "attention.head_count_kv": [2, 0]}
    header = read_header(write_gguf(tmp_path / "m.gguf", values))
    assert (header.architecture, header.context_length, header.block_count) == ("llama", 4096, 2)
    assert header.chat_template == "{{ messages }}"
    assert header.metadata["llama.attention.head_count_kv"] == (2, 0)
    assert header.metadata["tokenizer.ggml.tokens"] == SkippedArray(1100)
    assert header.tensors[0] == Tensor("a", (64, 16), "Q8_0", TENSOR_BYTES)
    assert header.total_bytes == 3 * TENSOR_BYTES


@pytest.mark.parametrize(
    ("values", "tensor", "serves"),
    [
        ({"pooling_type": 0}, "a", "chat"),
        ({"pooling_type": 3}, "a", "embedding"),
        ({"attention.causal": False}, "a", "embedding"),
        ({"pooling_type": 4}, "a", "rerank"),
        ({"attention.causal": False}, "cls.output.weight", "rerank"),
    ],
)
def test_a_header_says_what_the_model_serves(tmp_path, values, tensor, serves):
    assert read_header(write_gguf(tmp_path / "m.gguf", values, tensors=[tensor])).serves == serves


def test_a_split_model_is_whole_from_any_shard_and_a_missing_shard_is_named(tmp_path):
    whole = read_header(write_gguf(tmp_path / "whole.gguf"))
    write_gguf(tmp_path / "m.gguf", shard_tensors=1)
    first, second, third = sorted(tmp_path.glob("m-*"))
    assert resolve_gguf(str(third)) == local_gguf(str(third)) == first
    assert read_header(third).tensors == whole.tensors
    second.unlink()
    assert local_gguf(str(first)) is None
    with pytest.raises(ModelError, match="lacks m-00002-of-00003"):
        resolve_gguf(str(first))


def test_the_weights_need_not_be_there(sample):
    assert parse_header(io.BytesIO(sample[: -3 * TENSOR_BYTES]), "m").total_bytes == 3 * TENSOR_BYTES


def test_a_tensor_type_from_the_future_is_sized_by_its_place(sample, monkeypatch):
    monkeypatch.delitem(TENSOR_TYPES, gguf.GGMLQuantizationType.Q8_0)
    assert [(t.type, t.bytes) for t in parse_header(io.BytesIO(sample), "m").tensors] == [("TYPE_8", TENSOR_BYTES)] * 3


def test_tensor_types_agree_with_the_gguf_package():
    for kind, sizes in gguf.GGML_QUANT_SIZES.items():
        assert TENSOR_TYPES[kind] == (kind.name, *sizes)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"<html>" + data, "does not begin with 'GGUF'"),
        (lambda data: data[:4] + b"\0\0\0\3" + data[8:], "little-endian"),
        (lambda data: data[:8] + b"\xff" * 8 + data[16:], "claims .* tensors"),
        (lambda data: data[:24] + b"\xff" * 8 + data[32:], "claims more than"),
        (lambda data: data[:3000], "ends inside"),
    ],
)
def test_a_damaged_file_is_explained(sample, damage, message):
    with pytest.raises(ModelError, match=message):
        parse_header(io.BytesIO(damage(sample)), "m.gguf")


@settings(derandomize=True, deadline=None, max_examples=200)
@given(at=st.integers(0, 200) | st.integers(-3600, -3200) | st.integers(0, 16000), noise=st.binary(max_size=8))
def test_no_damage_raises_anything_but_a_model_error(sample, at, noise):
    with contextlib.suppress(ModelError):
        assert parse_header(io.BytesIO(sample[:at] + noise + sample[at + len(noise) :]), "m").total_bytes >= 0
