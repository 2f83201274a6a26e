"""The kinds of check. A new one is a row here."""

from gateway.checks.audit import Audit
from gateway.checks.base import Check
from gateway.checks.complete import Complete
from gateway.checks.http import Http
from gateway.checks.json_form import JsonForm
from gateway.checks.regex import Regex
from gateway.checks.tool_calls import ToolCalls

CHECKS: tuple[type[Check], ...] = (
    Complete,
    JsonForm,
    ToolCalls,
    Regex,
    Http,
    Audit,
)
