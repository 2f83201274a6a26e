"""Real agent clients: installed under .tools at pinned versions, and run cut off from the user's own settings."""

import json
import os
import subprocess
import sys
from pathlib import Path

from backends.models.store import exclusive
from tests.support.gateways import STOKER

TOOLS = Path(__file__).parents[2] / ".tools"
CLAUDE_CODE_IS_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_AUTOUPDATER": "1",
}


def claude_code():
    return npm_package("claude-code", "@anthropic-ai/claude-code@2.1.358") / "node_modules" / ".bin" / "claude"


def npm_package(name, package):
    folder = TOOLS / name
    return _once(folder, package, ["npm", "install", "--prefix", folder, "--no-audit", "--no-fund", package])


def python_package(name, requirement):
    folder = TOOLS / name
    make_venv = [sys.executable, "-m", "venv", folder]
    return _once(folder, requirement, make_venv, [folder / "bin" / "pip", "install", "--quiet", requirement])


def _once(folder, version, *commands):
    marker = folder / "installed"
    with exclusive(folder):  # the suite has two workers
        if not marker.exists() or marker.read_text() != version:
            for command in commands:
                subprocess.run(command, check=True)
            marker.write_text(version)
    return folder


def run_agent(command, folder, **env):
    """Its standard output."""
    done = _run(command, folder, env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def launch_agent(program, gateway, arguments, folder, options=(), **env):
    """The finished `stoker launch` of an installed client."""
    command = [STOKER, "launch", program.name, "--config", gateway.path, *options, "--", *arguments]
    source = {"PYTHONPATH": str(TOOLS.parent), "PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}"}
    return _run(command, folder, source | env)


def launch_opencode(gateway, task, folder, settings):
    (folder / "opencode.json").write_text(json.dumps(settings | {"autoupdate": False, "share": "disabled"}))
    opencode = npm_package("opencode", "opencode-ai@1.19.5") / "node_modules" / ".bin" / "opencode"
    quiet = {f"OPENCODE_DISABLE_{name}": "1" for name in ("MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")}
    return launch_agent(opencode, gateway, ["run", task], folder, npm_config_offline="true", **quiet)


def _run(command, folder, env):
    """It works in `folder`, with a home of its own beside that."""
    home = folder.with_name("home")
    home.mkdir(exist_ok=True)
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "PWD": str(folder), "DO_NOT_TRACK": "1", **env}
    return subprocess.run(
        command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=180
    )
