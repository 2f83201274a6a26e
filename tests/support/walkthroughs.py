"""Follows a page of the manual as its reader would, with scripted servers in place of the models.

| A fenced block                         | Is                                                               |
| `sh`                                   | Run. One that starts `stoker serve` keeps running                |
| After "Save this as `NAME`:"           | Written to that file                                             |
| After "Add this to ... `stoker.yaml`:" | Appended to the lists that it names                              |
| `text`                                 | Found in the last commands' output, but for numbers and spacing  |

Backends move to their stand-ins between blocks, so `stoker init` must end the block that it is in.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.gateways import free_port, until

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"([^\n]*)\n\n```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
DOCUMENTED_PORT = "4080"


class Reader:
    def __init__(self, folder, stack, upstreams, programs=(), **env):
        """`upstreams` stand in for the backends, by provider or engine. `programs` are put on the PATH."""
        self.folder, self._stack, self._upstreams, self._port = folder / "project", stack, upstreams, free_port()
        self.folder.mkdir(exist_ok=True)
        (folder / "home").mkdir()
        self._exports = folder / "exports.sh"
        self._exports.touch()
        path = [*(str(each.parent) for each in programs), str(Path(sys.executable).parent), os.environ["PATH"]]
        self._env = {"PATH": os.pathsep.join(path), "HOME": str(folder / "home"), "PYTHONPATH": str(ROOT), **env}

    def follow(self, page):
        """What all its commands printed."""
        printed = []
        for lead, language, block in BLOCK.findall((ROOT / "docs" / page).read_text()):
            if language == "sh":
                printed.append(self._run(block.replace(DOCUMENTED_PORT, str(self._port))))
            elif language == "text":
                missing = [line for line in block.splitlines() if _outline(line) not in _outline(printed[-1])]
                assert not missing, f"{page} shows {missing}, but the output was:\n{printed[-1]}"
            elif saved := re.search(r"Save this as `(\S+)`:$", lead):
                (self.folder / saved[1]).write_text(block)
            else:
                assert re.search(r"Add this to .*`stoker.yaml`:$", lead), f"{page} does not say what to do with {block}"
                self._edit_config(yaml.safe_load(block))
            self._edit_config({})
        return "".join(printed)

    def _run(self, commands):
        script = f". {self._exports}\n{commands}export -p > {self._exports}"
        options = {"cwd": self.folder, "env": self._env, "stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        bash = [shutil.which("bash"), "-e", "-o", "pipefail", "-c"]
        if commands.startswith("stoker serve"):
            server = self._stack.enter_context(
                subprocess.Popen([*bash, f". {self._exports}; exec {commands}"], **options)
            )
            self._stack.callback(server.terminate)
            until(lambda: server.poll() is not None or self._is_listening(), 90)
            return ""
        done = subprocess.run([*bash, script], stdout=subprocess.PIPE, text=True, timeout=240, **options)
        print(f"$ {commands}{done.stdout}")
        assert done.returncode == 0, commands
        return done.stdout

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

    def _edit_config(self, additions):
        """It also moves Stoker to a free port, and every backend to its stand-in."""
        path = self.folder / "stoker.yaml"
        if not path.exists():
            return
        before = yaml.safe_load(path.read_text())
        config = before | {name: before[name] + items for name, items in additions.items()}
        config["server"] = {"port": self._port}
        config["backends"] = {name: self._scripted(entry) for name, entry in config["backends"].items()}
        if config != before:
            path.write_text(yaml.safe_dump(config, sort_keys=False))

    def _scripted(self, entry):
        if entry["engine"] == "cloud":
            return entry | {"url": self._upstreams[entry["model"].partition("/")[0]].url}
        return entry | {"engine": "openai-compatible", "local": True, "url": self._upstreams["local"].url}


def _outline(text):
    return " ".join(re.sub(r"\d[\d.,]*", "0", text).split())
