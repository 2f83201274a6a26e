"""Reads a config file, and tells every problem in it by its line."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gateway.config.consistency import cross_check
from gateway.config.document import Document
from gateway.config.errors import ConfigError, Where
from gateway.config.model import Config
from gateway.config.syntax import parse

_WORDING = {
    "missing": "this is required. Add it",
    "value_error": "{error}",
    "bool_parsing": "this is neither true nor false. Write one of them",
    "int_parsing": "this is not a whole number. Write digits only, like 32768",
    "float_parsing": "this is not a number. Write it like 0.05, with a point and no currency sign",
    "finite_number": "this is not a finite number. Write it like 0.05",
    "greater_than": "this is too small. Give more than {gt:g}",
    "greater_than_equal": "this is too small. Give {ge:g} or more",
    "less_than": "this is too large. Give less than {lt:g}",
    "less_than_equal": "this is too large. Give {le:g} or less",
    "too_short": "there are too few entries. List at least {min_length}",
    "string_too_short": "this is empty. Give a value",
}


def read_config(path: Path, environ: Mapping[str, str], is_used: Callable[[Where], bool] = lambda _: True) -> Config:
    """Raises `ConfigError`. Checks between settings run once each setting is valid by itself.

    A value that the caller does not use may name a variable that is not set. It then stays as it was typed.
    """
    document = Document(parse(path), Config, environ, is_used)
    try:
        config = Config.model_validate(document.data, context=path.absolute().parent)
    except ValidationError as invalid:
        for error in sorted(invalid.errors(include_url=False), key=_is_an_echo):
            if not (document.problems and _is_an_echo(error)):
                document.report(_where(error, document), _told(error))
    else:
        for where, text in cross_check(config, document.quote):
            document.report(where, text)
        if not document.problems:
            return config

    # Raised out here so that pydantic's error, which holds the values, is not chained to it.
    raise ConfigError(path, document.problems)


def _is_an_echo(error: ErrorDetails) -> bool:
    """`Document` has told of every wrong kind of value and wrong choice: these come from a union's other members."""
    if error["type"] == "too_short":
        return len(error["input"]) >= int(error["ctx"]["min_length"])  # long enough, but for items that failed
    return error["type"].endswith("_type") or error["type"] == "literal_error"


def _where(error: ErrorDetails, document: Document) -> Where:
    """Pydantic's location, without the names that it adds for a union's members."""
    where: Where = ()
    for part in error["loc"]:
        if (*where, part) in document:
            where = (*where, part)
    return (*where, error["loc"][-1]) if error["type"] == "missing" else where


def _told(error: ErrorDetails) -> str:
    wording = _WORDING.get(error["type"])
    return wording.format_map(error.get("ctx", {})) if wording else error["msg"]
