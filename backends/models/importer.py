"""Writing a safetensors folder as a GGUF file, without torch and without holding a whole tensor in memory."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

import gguf
import numpy as np
from gguf import GGMLQuantizationType

from backends.models.architectures import Weight, read_config
from backends.models.errors import cannot_import
from backends.models.header import Header, Tensor
from backends.models.safetensors import StoredTensor, read_tensors
from backends.models.vocabulary import read_vocabulary

_WEIGHTS_AT_A_TIME = 2**18
# Left over when the embeddings are tied, or recomputed by the engine.
_REDUNDANT = ("lm_head.weight", ".rotary_emb.inv_freq")


def write_gguf(folder: Path, target: Path, name: str, quant: str) -> None:
    config = read_config(folder, str(folder))
    vocabulary = read_vocabulary(folder, str(folder), config.vocab_size)
    stored = read_tensors(folder)
    weights = list(config.weights())
    if mismatch := _mismatch(weights, stored):
        raise cannot_import(str(folder), mismatch)

    with closing(gguf.GGUFWriter(target, config.gguf_name)) as writer:
        writer.add_type(gguf.GGUFType.MODEL)
        writer.add_name(name)
        writer.add_file_type(gguf.LlamaFileType["ALL_F32" if quant == "F32" else f"MOSTLY_{quant}"])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        config.write_settings(writer)
        vocabulary.write(writer)

        divisors = config.rope_divisors()
        if divisors is not None:
            writer.add_tensor_info("rope_freqs.weight", divisors.shape, divisors.dtype, divisors.nbytes)
        for weight in weights:
            kind = _stored_as(weight, quant)
            size = math.prod(gguf.quant_shape_to_byte_shape(weight.shape, kind))
            writer.add_tensor_info(f"{weight.name}.weight", weight.shape, np.dtype(np.float32), size, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()

    # The writer wants each tensor whole, so the data is appended here.
    with target.open("ab") as stream:
        _align(stream)
        if divisors is not None:
            stream.write(divisors.tobytes())
            _align(stream)
        for weight in weights:
            _append(stream, weight, stored[f"{weight.source}.weight"], _stored_as(weight, quant))


def header_of_import(folder: Path, model: str, quant: str) -> Header:
    """The settings and tensors that `write_gguf` would write, from config.json alone. `model` is for errors."""
    config = read_config(folder, model)
    writer = gguf.GGUFWriter(None, config.gguf_name)
    config.write_settings(writer)
    tensors = []
    for weight in config.weights():
        kind = _stored_as(weight, quant)
        size = math.prod(gguf.quant_shape_to_byte_shape(weight.shape, kind))
        tensors.append(Tensor(f"{weight.name}.weight", weight.shape[::-1], kind.name, size))
    return Header({key: entry.value for key, entry in writer.kv_data[0].items()}, tuple(tensors))


def _mismatch(weights: Sequence[Weight], stored: Mapping[str, StoredTensor]) -> str | None:
    expected = {f"{weight.source}.weight": weight.source_shape for weight in weights}
    for name, shape in expected.items():
        if name not in stored:
            return f"it lacks the tensor {name}"
        if stored[name].shape != shape:
            return f"{name} has shape {stored[name].shape}, but config.json implies {shape}"
    extra = [name for name in stored if name not in expected and not name.endswith(_REDUNDANT)]
    return f"its tensor {extra[0]} has no place in this architecture" if extra else None


def _stored_as(weight: Weight, quant: str) -> GGMLQuantizationType:
    kind = GGMLQuantizationType["F32" if weight.keeps_precision else quant]
    block, _ = gguf.GGML_QUANT_SIZES[kind]
    return kind if weight.shape[-1] % block == 0 else GGMLQuantizationType.F16


def _append(stream: BinaryIO, weight: Weight, source: StoredTensor, kind: GGMLQuantizationType) -> None:
    rows = weight.rows.ravel()
    step = max(1, _WEIGHTS_AT_A_TIME // weight.shape[-1])
    for start in range(0, len(rows), step):
        stream.write(gguf.quantize(source.rows(rows[start : start + step]), kind).tobytes())
    _align(stream)


def _align(stream: BinaryIO) -> None:
    stream.write(bytes(-stream.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
