import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from backends.models import importer
from backends.models.errors import ModelError
from backends.models.header import read_header
from backends.models.resolve import local_gguf, projector_for, resolve_gguf
from tests.backends.models.made_up import BYTE_LEVEL, GRANITE, INNER, TOKENIZER, read_tensors, weights, write_folder


def convert(tmp_path, tensors=None, quant="F32", **options):
    importer.write_gguf(write_folder(tmp_path / "tiny", tensors, **options), tmp_path / "out.gguf", "tiny", quant)
    return read_tensors(tmp_path / "out.gguf"), read_header(tmp_path / "out.gguf")


@pytest.mark.parametrize(("dtype", "quant"), [("BF16", "F32"), ("F16", "BF16"), ("F32", "F16")])
def test_sharded_weights_keep_their_values_with_q_and_k_interleaved(tmp_path, monkeypatch, dtype, quant):
    monkeypatch.setattr(importer, "_WEIGHTS_AT_A_TIME", 100)
    tensors, header = convert(tmp_path, quant=quant, dtype=dtype, sharded=True)
    source = weights()
    for part, heads in (("q", 4), ("k", 2)):
        order = [8 * head + row for head in range(heads) for row in (0, 4, 1, 5, 2, 6, 3, 7)]
        expected = source[f"model.layers.0.self_attn.{part}_proj.weight"][order]
        assert np.array_equal(tensors[f"blk.0.attn_{part}.weight"], expected)
    assert np.array_equal(tensors["blk.0.ffn_down.weight"], source["model.layers.0.mlp.down_proj.weight"])
    assert {t.type for t in header.tensors if "norm" not in t.name} == {quant}
    assert "output.weight" not in tensors


def test_untied_embeddings_get_an_output_tensor(tmp_path):
    head = np.ones((8, 32), "f4")
    tensors, _ = convert(tmp_path, weights() | {"lm_head.weight": head}, config={"tie_word_embeddings": False})
    assert np.array_equal(tensors["output.weight"], head)


def test_granite_experts_split_into_gate_then_up_and_the_router_stays_exact(tmp_path):
    source = weights(moe=True)
    tensors, header = convert(tmp_path, source, "Q8_0", config=GRANITE)
    joined = source["model.layers.0.block_sparse_moe.input_linear.weight"]
    assert np.allclose(tensors["blk.0.ffn_gate_exps.weight"], joined[:, :INNER], atol=0.5)
    assert np.allclose(tensors["blk.0.ffn_up_exps.weight"], joined[:, INNER:], atol=0.5)
    assert all((t.type == "F32") == ("norm" in t.name or "gate_inp" in t.name) for t in header.tensors)
    assert header.metadata["granitemoe.expert_count"] > 1 and header.metadata["granitemoe.logit_scale"] == 6


@pytest.mark.parametrize("section", ["rope_scaling", "rope_parameters"])
def test_llama3_rope_slows_only_the_slow_rotations(tmp_path, section):
    rope = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 1000}
    tensors, _ = convert(tmp_path, config={section: rope})
    # The four rotations turn 159, 15.9, 1.59 and 0.159 times in 1,000 tokens; the ramp runs from 1 turn to 4.
    assert tensors["rope_freqs.weight"] == pytest.approx([1, 1, 3.3610, 8], abs=1e-3)


def test_the_vocabulary_has_added_tokens_and_is_padded_to_the_embeddings(tmp_path):
    metadata = convert(tmp_path)[1].metadata
    assert metadata["tokenizer.ggml.tokens"][:6] == ("a", "b", "ab", "<end>", "<think>", "[PAD5]")
    assert metadata["tokenizer.ggml.token_type"] == (1, 1, 1, 3, 4, 5, 5, 5)
    assert (metadata["tokenizer.ggml.merges"], metadata["tokenizer.ggml.eos_token_id"]) == (("a b",), 3)
    assert metadata["tokenizer.ggml.pre"] == "gpt-2"


def test_llama3s_pre_tokenizer_is_recognised(tmp_path):
    pattern = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    pattern += r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    tokenizer = {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, BYTE_LEVEL | {"use_regex": False}]},
        "model": TOKENIZER["model"] | {"ignore_merges": True},
    }
    assert convert(tmp_path, tokenizer=tokenizer)[1].metadata["tokenizer.ggml.pre"] == "llama-bpe"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"config": {"architectures": ["Qwen3ForCausalLM"]}}, "Qwen3ForCausalLM"),
        ({"config": {"rope_scaling": {"type": "yarn"}}}, "yarn"),
        ({"config": {"quantization_config": {}}}, "already quantised"),
        ({"config": {"attention_bias": True}}, "bias"),
        ({"config": {"num_key_value_heads": 4}}, "k_proj.weight has shape"),
        ({"config": {"tie_word_embeddings": False}}, "lacks the tensor lm_head"),
        ({"config": {"vocab_size": 4}}, "has token 4"),
        ({"tensors": weights() | {"model.extra.weight": np.ones(2, "f4")}}, "model.extra.weight"),
        ({"dtype": "I32"}, "stored as I32"),
        ({"tokenizer": {"model": TOKENIZER["model"] | {"byte_fallback": True}}}, "SentencePiece"),
        ({"tokenizer": {"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}}}, "split text"),
        ({"tokenizer": {"normalizer": {"type": "NFC"}}}, "split text"),
    ],
)
def test_what_would_import_wrongly_is_refused_with_the_way_to_convert_it(tmp_path, options, reason):
    with pytest.raises(ModelError, match=f"{reason}.*convert_hf_to_gguf"):
        resolve_gguf(str(write_folder(tmp_path / "tiny", **options)))


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_truncated_file_is_explained(tmp_path, file):
    folder = write_folder(tmp_path / "tiny")
    (folder / file).write_bytes((folder / file).read_bytes()[:-9])
    with pytest.raises(ModelError, match=r"cut short|not valid"):
        resolve_gguf(str(folder))


def test_a_folder_is_imported_once_however_many_ask(tmp_path, capsys):
    folder = str(write_folder(tmp_path / "tiny"))
    assert local_gguf(folder) is None
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(resolve_gguf, [folder] * 4)) == {local_gguf(folder)}
    assert capsys.readouterr().err.count("Importing") == 1
    assert projector_for(folder) is None


def test_an_edited_folder_is_imported_again_even_with_the_same_sizes_and_dates(tmp_path):
    folder = write_folder(tmp_path / "tiny")
    before = {file: file.stat() for file in folder.iterdir()}
    stale = resolve_gguf(str(folder))
    write_folder(folder, weights() | {"model.norm.weight": np.ones(32, "f4")})
    for file, stat in before.items():
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert local_gguf(str(folder)) is None
    assert (read_tensors(resolve_gguf(str(folder)))["output_norm.weight"] == 1).all()
    assert not stale.exists()


def test_an_import_that_fails_midway_leaves_nothing(tmp_path, monkeypatch, cache):
    def fill_the_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(importer, "_append", fill_the_disk)
    with pytest.raises(ModelError, match="No space left"):
        resolve_gguf(str(write_folder(tmp_path / "tiny")))
    assert not list(cache.rglob("*.gguf*"))


@pytest.mark.parametrize(
    ("model", "message"),
    [("models/gone.gguf", "does not exist"), ("hf:no-slash", "ORG/REPO"), ("hf:../x", "ORG/REPO"), ("", "ORG/REPO")],
)
def test_a_model_that_is_nothing_is_explained(model, message):
    with pytest.raises(ModelError, match=message):
        resolve_gguf(model)


def test_importing_the_public_modules_loads_no_heavy_library():
    code = "import sys, backends.llama.choice, backends.models.resolve, backends.models.header; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "gguf", "huggingface_hub", "rattler"} & set(loaded)
