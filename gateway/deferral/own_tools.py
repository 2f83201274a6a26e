"""An agent's own tools. "Fix the failing test" needs its shell and its editor, though it shares no word with them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gateway.deferral.catalog import Tool
from gateway.deferral.sizes import MAX_OWN

_CORE_NAME = re.compile(
    r"""bash | (power)?shell | shellcommand | terminal | (exec|execute|run)(shell|terminal|bash)?(command|cmd)
    | runinterminal | executebash | writestdin | (read|view|edit|multiedit|write)(file)? | writetofile | createfile
    | applypatch | applydiff | replace | replace(string)?infile | searchreplace | strreplace(editor|basededittool)?
    | texteditor | grep(search|files)? | glob | ls | list(dir|directory|files) | searchfiles | searchfilecontent""",
    re.VERBOSE,
)
"""What coding agents call their shell and their file tools, in lower case and without separators."""
_WORD = re.compile(r"\w+(?:[.-]\w+)*")
_SET_APART = re.compile(r"`(\w+)`|\b(\w+)['\"*]* tool\b")
_COMPOUND = re.compile(r"[_.-]|[a-z][A-Z]")


def own_tools(tools: Sequence[Tool], instructions: str) -> list[str]:
    """Their names, the surest first. A sign that more than `MAX_OWN` tools share tells nothing."""
    unmarked = [tool for tool in tools if not _is_marked_as_added(tool)]
    core = [tool for tool in unmarked if _CORE_NAME.fullmatch(re.sub(r"[_-]", "", tool.own_name.casefold()))]
    signs = core, _named_in(instructions, tools), unmarked
    return list(dict.fromkeys(tool.name for each in signs if len(each) <= MAX_OWN for tool in each))[:MAX_OWN]


def _is_marked_as_added(tool: Tool) -> bool:
    return tool.namespace not in (None, "functions") or tool.own_name.startswith(("mcp_", "mcp-"))


def _named_in(instructions: str, tools: Sequence[Tool]) -> list[Tool]:
    """A name that is a plain word, such as `task`, counts only in backticks or before "tool"."""
    compounds = filter(_COMPOUND.search, set(_WORD.findall(instructions)))
    names = {name.casefold() for name in (*compounds, *map("".join, _SET_APART.findall(instructions)))}
    return [tool for tool in tools if tool.own_name.casefold() in names]
