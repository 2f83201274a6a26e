"""From a file to YAML nodes. Scalars stay the text that was typed: the model, not YAML, says what each one means."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml
from yaml.composer import ComposerError
from yaml.reader import ReaderError

from gateway.config.errors import ConfigError, Problem

MAX_FILE_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000
"""With aliases expanded. A long text counts as several."""
_CHARACTERS_PER_VALUE = 64

_ADVICE = {
    r"'\\t'": "Indent with spaces, not tabs",
    "character '`'": "Remove the Markdown fence",
    "undefined alias": "Define the anchor above its use, or quote a value that starts with *",
    "scanning an alias": "Quote a value that starts with *",
    "cannot start any token": "Put the value in quotes",
    "escape": "Use single quotes around a value with backslashes",
    "quoted scalar": "Close the quote",
    "single document": "Remove the second `---`",
    "flow (mapping|sequence)": 'Check the commas and brackets. Inside { } or [ ], quote a variable: "${NAME}"',
}


class _RefusedError(ComposerError):
    """Valid YAML that no config needs."""


class _BoundedLoader(yaml.BaseLoader):
    """Measures each node as it is built, so that nothing later has to fear expanding it."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        # Text copied from a web page. YAML takes it for a letter, and then fails somewhere else.
        if unquoted := re.search(r"""^[^#"'\n\xa0]*\xa0""", self.buffer, re.MULTILINE):
            self.forward(unquoted.end())
            text = "this line has a no-break space (U+00A0). Retype its spaces"
            raise _RefusedError(None, None, text, self.get_mark())
        self._depth = 0
        self._values = 0
        self._extents: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        mark, before = event.start_mark, self._values
        if self._depth >= MAX_DEPTH:
            raise _RefusedError(None, None, f"nested more than {MAX_DEPTH} deep. Check the brackets", mark)
        if not (getattr(event, "tag", None) or "tag:yaml.org").startswith("tag:yaml.org"):
            raise _RefusedError(None, None, "YAML tags are not read. Quote a value that starts with !", mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._values += 1 + len(getattr(event, "value", "")) // _CHARACTERS_PER_VALUE
            self._extents[node] = self._values - before
        elif node in self._extents:
            self._values += self._extents[node]
        else:
            raise _RefusedError(None, None, "this alias is inside its own anchor. Move it out", mark)
        if self._values > MAX_VALUES:
            raise _RefusedError(None, None, f"the file expands to over {MAX_VALUES:,} values. Use fewer aliases", mark)
        return node


def parse(path: Path) -> yaml.Node:
    line = 1
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            text = f"the file is larger than {MAX_FILE_BYTES // 1024} KiB. Is this the right file?"
        elif root := _BoundedLoader(content).get_single_node():
            return root
        else:
            text = "the file is empty. Start with `backends:`"
    except OSError as error:
        text = f"cannot read the file ({error.strerror}). Check the path"
    except ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        text = "the file holds bytes that are not UTF-8 text. Save it as UTF-8"
    except yaml.MarkedYAMLError as error:
        line, text = _explain(error)
    # Raised out here so that PyYAML's error, which quotes the file, is not chained to it.
    raise ConfigError(path, [Problem(line, (), text)])


def _explain(error: yaml.MarkedYAMLError) -> tuple[int, str]:
    is_unfinished = re.search("simple key|quoted scalar", error.context or "")
    mark = error.context_mark if is_unfinished else error.problem_mark
    line = mark.line + 1 if mark else 1
    if isinstance(error, _RefusedError):
        return line, str(error.problem)
    told = ", ".join(filter(None, (error.context, error.problem)))
    advice = next(
        (advice for sign, advice in _ADVICE.items() if re.search(sign, told)),
        "Check the indentation, and that a space follows each key's colon",
    )
    # An alias, anchor or tag that PyYAML names may be an unquoted secret.
    told = re.sub(r"(alias|anchor|handle) '[^']*'", r"\1", told)
    return line, f"not valid YAML ({told}). {advice}"
