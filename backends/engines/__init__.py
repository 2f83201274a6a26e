"""The engines that Stoker knows. A new one is a file here and a row in this table.

The key is what users write as `engine`. `cloud` is not among them: a provider is no engine to probe or launch.
"""

from __future__ import annotations

from collections.abc import Mapping

from backends.engines import command, llama_cpp, llama_cpp_python, lm_studio, ollama, openai_compatible, sglang, vllm
from backends.engines.engine import Engine

ENGINES: Mapping[str, Engine] = {
    "llama.cpp": llama_cpp.ENGINE,
    "llama-cpp-python": llama_cpp_python.ENGINE,
    "sglang": sglang.ENGINE,
    "ollama": ollama.ENGINE,
    "lm-studio": lm_studio.ENGINE,
    "vllm": vllm.ENGINE,
    "command": command.ENGINE,
    "openai-compatible": openai_compatible.ENGINE,
}
