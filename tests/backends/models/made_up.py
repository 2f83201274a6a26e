"""Tiny made-up models: safetensors folders and GGUF files."""

import json
from contextlib import closing

import gguf
import numpy as np

WIDTH, INNER, VOCAB_SIZE, EXPERTS = 32, 64, 8, 3
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": VOCAB_SIZE,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
GRANITE = {"architectures": ["GraniteMoeForCausalLM"], "num_local_experts": EXPERTS, "logits_scaling": 6.0}
TOKENIZER = {
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
    "pre_tokenizer": BYTE_LEVEL,
    "added_tokens": [{"id": 3, "content": "<end>", "special": True}, {"id": 4, "content": "<think>"}],
}


def weights(moe=False):
    """Small whole numbers, which every float type holds exactly."""
    layer = {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
    layer |= {f"self_attn.{part}_proj": (WIDTH if part in "qo" else WIDTH // 2, WIDTH) for part in "qkvo"}
    if moe:
        layer["block_sparse_moe.router.layer"] = (EXPERTS, WIDTH)
        layer["block_sparse_moe.input_linear"] = (EXPERTS, 2 * INNER, WIDTH)
        layer["block_sparse_moe.output_linear"] = (EXPERTS, WIDTH, INNER)
    else:
        layer |= {"mlp.gate_proj": (INNER, WIDTH), "mlp.up_proj": (INNER, WIDTH), "mlp.down_proj": (WIDTH, INNER)}
    shapes = {"embed_tokens": (VOCAB_SIZE, WIDTH), "norm": (WIDTH,)} | {f"layers.0.{k}": v for k, v in layer.items()}
    random = np.random.default_rng(0)
    return {f"model.{name}.weight": random.integers(-99, 99, shape).astype("f4") for name, shape in shapes.items()}


def write_safetensors(path, tensors, dtype="BF16"):
    table, data = {"__metadata__": {"format": "pt"}}, b""
    for name, tensor in tensors.items():
        stored = {"BF16": (tensor.view("u4") >> 16).astype("u2"), "F16": tensor.astype("f2")}.get(dtype, tensor)
        table[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [len(data), len(data) + stored.nbytes]}
        data += stored.tobytes()
    header = json.dumps(table).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)


def write_folder(folder, tensors=None, *, config=None, tokenizer=None, dtype="BF16", sharded=False):
    folder.mkdir(exist_ok=True)
    tensors = tensors or weights()
    documents = {
        "config.json": LLAMA | (config or {}),
        "tokenizer.json": TOKENIZER | (tokenizer or {}),
        "tokenizer_config.json": {"eos_token": "<end>", "chat_template": "{{ messages }}"},
    }
    files = {name: f"model-{n % 2}.safetensors" if sharded else "model.safetensors" for n, name in enumerate(tensors)}
    if sharded:
        documents["model.safetensors.index.json"] = {"weight_map": files}
    for file in set(files.values()):
        write_safetensors(folder / file, {name: tensors[name] for name in tensors if files[name] == file}, dtype)
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    return folder


def write_gguf(path, settings=None, *, tensors=("a", "b", "c"), shard_tensors=0):
    with closing(gguf.GGUFWriter(path, "llama", split_max_tensors=shard_tensors)) as writer:
        for key, value in (settings or {}).items():
            writer.add_key_value(f"llama.{key}", value, gguf.GGUFValueType.get_type(value))
        writer.add_token_list([str(number) for number in range(1100)])
        writer.add_token_types([1] * 1100)
        writer.add_chat_template("{{ messages }}")
        for name in tensors:
            writer.add_tensor(name, np.zeros((16, 68), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    return path


def read_tensors(path):
    return {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}
