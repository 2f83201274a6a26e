"""ggml's tensor types by number, from the gguf package. A type that is newer than it still loads."""

import runpy
from importlib.metadata import distribution
from typing import NamedTuple


class TensorType(NamedTuple):
    name: str
    block: int
    """How many weights are stored together."""
    block_bytes: int


def _from_gguf() -> dict[int, TensorType]:
    # Importing the package would load numpy into the gateway. Its constants need only the standard library.
    constants = runpy.run_path(str(distribution("gguf").locate_file("gguf/constants.py")))
    return {kind.value: TensorType(kind.name, *sizes) for kind, sizes in constants["GGML_QUANT_SIZES"].items()}


TENSOR_TYPES = _from_gguf()
