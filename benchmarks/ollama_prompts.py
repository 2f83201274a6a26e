"""The requests of the comparison with Ollama. No default of Stoker's was chosen by timing any of them."""

import ast
import sysconfig
import textwrap
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workload:
    name: str
    prompts: list[str]
    max_tokens: int
    at_once: bool = False


def _library(file: str) -> str:
    """Real code that every machine has: Python's own library."""
    return Path(sysconfig.get_path("stdlib"), file).read_text()


def _edit(file: str, name: str, change: str) -> str:
    source = _library(file)
    node = next(node for node in ast.walk(ast.parse(source)) if getattr(node, "name", None) == name)
    code = textwrap.dedent("\n".join(source.splitlines()[node.lineno - 1 : node.end_lineno]))
    return f"```python\n{code}\n```\n\n{change} Reply with the whole code, unchanged otherwise."


_EDITS = [
    _edit("textwrap.py", "dedent", "Rename the function to `strip_margin`."),
    _edit("difflib.py", "get_close_matches", "Change the default cutoff to 0.75."),
    _edit("filecmp.py", "cmp", "Rename `outcome` to `is_equal`."),
    _edit("tempfile.py", "mkdtemp", "Create the directory with mode 0o750."),
    _edit("shlex.py", "sourcehook", "Open the file as UTF-8."),
    _edit("linecache.py", "updatecache", "Rename `basename` to `short_name`."),
    _edit("queue.py", "put", "Raise TypeError instead of ValueError."),
    _edit("logging/handlers.py", "getFilesToDelete", "Rename the method to `expired_files`."),
]
_PROSE = [
    "Write a long story about a night train that never reaches its last station.",
    "Explain to a newcomer, in detail, how a city gets its drinking water.",
    "Write an essay on why people keep diaries.",
    "Describe a year in the life of an oak forest, season by season.",
]
_READINGS = [f"{_library(file)[:6000]}\n\nWhat is this module for?" for file in ("smtplib.py", "csv.py", "uuid.py")]

WORKLOADS = (
    Workload("edit", _EDITS, 800),
    Workload("prefill", _READINGS, 1),
    Workload("prose", _PROSE, 200),
    Workload("four chats at once", _PROSE, 200, at_once=True),
    Workload("four edits at once", _EDITS[:4], 800, at_once=True),
)
