"""A route's `checks` setting, which is made from the table of checks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

from pydantic import create_model, model_validator
from xxhash import xxh3_64_hexdigest

from gateway.checks.base import Check, CheckSettings
from gateway.checks.table import CHECKS
from routing.config import CheckSet

_PLAIN = {check.name: check for check in CHECKS if check.settings_type is None}
_WITH_SETTINGS = {check.name: check for check in CHECKS if check.settings_type is not None}

if TYPE_CHECKING:
    CheckName = str
    _AllSettings = CheckSettings
else:
    CheckName = Literal[tuple(_PLAIN)]
    _AllSettings = create_model("_All", __base__=tuple(check.settings_type for check in _WITH_SETTINGS.values()))


class CheckConfig(_AllSettings):
    """One of your own checks. What it says of an answer is a verdict."""

    @property
    def names(self) -> list[str]:
        return [name for name in _WITH_SETTINGS if getattr(self, name) is not None]

    @model_validator(mode="after")
    def _check_it_is_one_check(self) -> Self:
        if len(self.names) != 1:
            raise ValueError(f"a check has exactly one of {', '.join(f'`{name}`' for name in _WITH_SETTINGS)}")
        own = _WITH_SETTINGS[self.names[0]].settings_type
        assert own
        if others := sorted(self.model_fields_set - own.model_fields.keys() - _WITH_SETTINGS.keys()):
            raise ValueError(f"`{others[0]}` does not apply to `{self.names[0]}`. Remove it")
        return self


def build_check(entry: CheckName | CheckConfig) -> Check:
    if isinstance(entry, str):
        return _PLAIN[entry](CheckSettings())
    check = _WITH_SETTINGS[entry.names[0]]
    assert check.settings_type
    given = entry.model_fields_set & check.settings_type.model_fields.keys()
    return check(check.settings_type.model_construct(**{name: getattr(entry, name) for name in given}))


def check_set_of(checks: Sequence[Check]) -> CheckSet:
    verdicts = [check for check in checks if check.role == "verdict"]
    # The id is stored with what is learned, so another formula would make every ledger forget that.
    values = [getattr(check.settings, check.name, check.name) for check in verdicts]
    return CheckSet(
        id=xxh3_64_hexdigest(repr(values).encode())[:8] if values else "",
        has_checks=bool(checks),
        judges_tool_calls=any(check.judges_tool_calls for check in checks),
        has_verdicts_only_on_text=not all(check.judges_tool_calls for check in verdicts),
        judges=tuple(name for check in checks if check.role == "spot_check" for name in check.backends),
    )
