"""Trying a new build before it is kept."""

import tempfile
from pathlib import Path

from backends.engines.environment import inherited_environment
from backends.llama.binary import output_of, tool_beside
from backends.llama.devices import Device, list_devices
from backends.placement.blank_model import write_blank_model

_Q4_K = 12


def prove(server: Path) -> tuple[Device, ...]:
    """Returns the GPUs that it sees, or raises `ModelError`.

    Starting shows only that its libraries are there. Running a tiny model also shows that the processor has its
    instructions.
    """
    env = inherited_environment()
    devices = list_devices(server, env)
    if bench := tool_beside(server, "llama-bench"):
        with tempfile.NamedTemporaryFile(dir=server.parent, suffix=".gguf") as model:
            write_blank_model(Path(model.name), _Q4_K, layers=1, width=256, inner_width=256)
            output_of(bench, ["--model", model.name, "-ngl", "0", "-p", "16", "-n", "1", "--repetitions", "1"], env)
    return devices
