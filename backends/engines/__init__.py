"""The engines that Stoker knows. A new one is a file here and a row in this table.

The key is what users write as `engine`. `cloud` is not among them: a provider is no engine to probe or launch.
"""

from __future__ import annotations

from collections.abc import Mapping

from backends.engines import llama_cpp, llama_cpp_python, openai_compatible, sglang
from backends.engines.engine import Engine

ENGINES: Mapping[str, Engine] = {
    "llama.cpp": llama_cpp.ENGINE,
    "llama-cpp-python": llama_cpp_python.ENGINE,
    "sglang": sglang.ENGINE,
    "openai-compatible": openai_compatible.ENGINE,
}
