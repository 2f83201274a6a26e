"""Backend settings that launch fake_engine.py."""

import json
import sys
from pathlib import Path

SPECULATION_FLAGS = ("--spec-type", "--spec-ngram-simple-size-n", "--spec-ngram-simple-size-m", "--model-draft")


class FakeEngine:
    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "python"
        script = Path(__file__).with_name("fake_engine.py")
        self.python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{script}" "$@"\n')
        self.python.chmod(0o755)

    def config(self, *args, **settings):
        args = ["--folder", str(self.folder), *map(str, args)]
        return {"engine": "sglang", "model": "fake", "python": str(self.python), "args": args, **settings}

    @property
    def starts(self):
        records = [json.loads(path.read_text()) for path in self.folder.glob("*.json")]
        return sorted(records, key=lambda record: record["time"])


class FakeLlama(FakeEngine):
    def __init__(self, folder, *gpus_mib, flags=(), used_mib=0):
        super().__init__(folder)
        sizes = [f"{mib} MiB, {mib - used_mib} MiB free" for mib in gpus_mib]
        listing = "".join(f"  CUDA{index}: Card ({size})\n" for index, size in enumerate(sizes))
        self.binary = folder / "llama-server"
        known = "\n".join(["--fit on", "--cache-ram N", *flags])
        self.binary.write_text(
            f"#!/bin/sh\ncase $1 in\n--help) echo '{known}';;\n"
            f"--list-devices) echo '{listing}';;\n*) exec '{self.python}' \"$@\";;\nesac\n"
        )
        self.binary.chmod(0o755)

    def config(self, model, *args, **settings):
        own = {"engine": "llama.cpp", "model": str(model), "binary": str(self.binary), "context": 2048}
        return super().config(*args) | own | settings

    def passed(self, flag):
        """Its last value at each start."""
        return [dict(zip(start["argv"], start["argv"][1:], strict=False)).get(flag) for start in self.starts]
