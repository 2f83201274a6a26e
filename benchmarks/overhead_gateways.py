"""How each gateway is installed, started, watched and stopped."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.overhead_load import THROW_AWAY_KEY
from benchmarks.overhead_upstream import CLAUDE, MODEL

ROOT = Path(__file__).parent.parent
_START_LIMIT_SECONDS = 180
_QUIET_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    "STOKER_LLAMA_RELEASES": "off",
}


@dataclass(frozen=True)
class Program:
    name: str
    command: Callable[[Path, Path, int, str], list[str]]
    """From its bin folder, a scratch folder, its port and the upstream's URL."""
    ready_path: str
    requirement: str | None = None
    """What to install in an environment of its own. Without it, this environment's copy runs."""


def write_config(path: Path, config: object) -> str:
    path.write_text(json.dumps(config))  # JSON is YAML
    return str(path)


def stoker(name: str, **backend: object) -> Program:
    """With one backend, and every other setting at its default."""

    def command(bin_folder: Path, scratch: Path, port: int, upstream: str) -> list[str]:
        backends = {"engine": {"url": f"{upstream}/v1", **backend}}
        config = {"server": {"port": port}, "state_dir": str(scratch / "state"), "backends": backends}
        return [sys.executable, "-m", "gateway", "serve", "--config", write_config(scratch / "stoker.yaml", config)]

    return Program(name, command, "/ready")


def _stoker_to(model: str) -> Program:
    """The upstream stands in for the model's provider."""
    return stoker(model, engine="cloud", model=model, api_key="dummy", tools=True, price={"input": 1, "output": 1})


def _litellm(bin_folder: Path, scratch: Path, port: int, upstream: str) -> list[str]:
    model = {"model": f"openai/{MODEL}", "api_base": f"{upstream}/v1", "api_key": "dummy"}
    claude = {"model": f"anthropic/{CLAUDE}", "api_base": upstream, "api_key": "dummy"}
    config = {
        "model_list": [
            {"model_name": MODEL, "litellm_params": model},
            {"model_name": CLAUDE, "litellm_params": claude},
        ],
        "general_settings": {"master_key": THROW_AWAY_KEY},
    }
    options = f"--host 127.0.0.1 --port {port} --telemetry False"
    return [str(bin_folder / "litellm"), "--config", write_config(scratch / "litellm.yaml", config), *options.split()]


def _smg(bin_folder: Path, scratch: Path, port: int, upstream: str) -> list[str]:
    options = (
        f"launch --policy cache_aware --worker-urls {upstream} --host 127.0.0.1 --port {port} "
        f"--prometheus-host 127.0.0.1 --prometheus-port {_free_port()} "
        "--log-level warn --disable-tokenizer-autoload --worker-startup-check-interval 1"
    )
    return [str(bin_folder / "smg"), *options.split()]


def _upstream(bin_folder: Path, scratch: Path, port: int, upstream: str) -> list[str]:
    return [sys.executable, str(ROOT / "benchmarks" / "overhead_upstream.py"), str(port)]


UPSTREAM = Program("upstream", _upstream, "/health")
STOKER = stoker("stoker", engine="openai-compatible", model=MODEL, local=True)
THROUGH_LITELLM = stoker(
    "through litellm", engine="cloud", model=f"llamafile/{MODEL}", tools=True, price={"input": 1, "output": 1}
)
TO_PROVIDERS = {
    "OpenAI": _stoker_to("openai/gpt-5"),
    "DeepSeek": _stoker_to("deepseek/deepseek-reasoner"),
    "Mistral": _stoker_to("mistral/mistral-large-latest"),
    "OpenRouter": _stoker_to("openrouter/qwen/qwen3-coder"),
}
TO_ANTHROPIC = _stoker_to(f"anthropic/{CLAUDE}")
PEERS = {
    "smg": Program("smg", _smg, "/readiness", "smg==1.13.0"),
    "litellm": Program("litellm", _litellm, "/health/liveliness", "litellm[proxy]==1.108.22"),
}


@dataclass(frozen=True)
class Running:
    url: str
    process: psutil.Process
    startup_seconds: float

    def tree(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def cpu_seconds(self) -> float:
        """User and system time of every process in the tree, those that have ended included."""
        return sum(sum(process.cpu_times()[:4]) for process in self.tree())

    def resident_bytes(self) -> int:
        return sum(process.memory_info().rss for process in self.tree())


@contextmanager
def running(program: Program, upstream: str = "") -> Iterator[Running]:
    """Start it with a clean environment and a throw-away home, and end its whole process group afterwards."""
    bin_folder, port = _installed(program), _free_port()
    with tempfile.TemporaryDirectory() as scratch, (Path(scratch) / "log").open("w") as log:
        command = program.command(bin_folder, Path(scratch), port, upstream)
        environment = {"HOME": scratch, "PATH": os.defpath, **_QUIET_ENVIRONMENT}
        if program.requirement is None:
            environment["PYTHONPATH"] = str(ROOT)  # this tree's code, whichever copy is installed
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=scratch, env=environment, stdout=log, stderr=log, process_group=0)
        try:
            url = f"http://127.0.0.1:{port}"
            while not _answers(url + program.ready_path):
                if process.poll() is not None or time.perf_counter() - started > _START_LIMIT_SECONDS:
                    raise SystemExit(f"{program.name} did not start:\n{Path(log.name).read_text()[-2000:]}")
                time.sleep(0.02)
            server = Running(url, psutil.Process(process.pid), time.perf_counter() - started)
            _require_loopback(program, server)
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _installed(program: Program) -> Path:
    if program.requirement is None:
        return Path(sys.executable).parent
    home = ROOT / ".tools" / f"peer-{program.name}"
    receipt = home / "installed.txt"
    if not receipt.exists() or receipt.read_text() != program.requirement:
        print(f"Installing {program.requirement} in {home}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin" / "pip", "install", "--quiet", program.requirement], check=True)
        receipt.write_text(program.requirement)
    return home / "bin"


def _require_loopback(program: Program, server: Running) -> None:
    for process in server.tree():
        with suppress(psutil.NoSuchProcess):  # a helper that has already ended
            for connection in process.net_connections():
                if connection.status == psutil.CONN_LISTEN and connection.laddr.ip != "127.0.0.1":
                    raise SystemExit(f"{program.name} listens on {connection.laddr.ip}, so it was stopped")


def _answers(url: str) -> bool:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
