"""The JSON Schema that editors check a config file against. `make schema` writes it."""

from __future__ import annotations

import ast
import inspect
import json
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from gateway.config.model import Config


def _or_variable(schema: JsonSchemaValue) -> JsonSchemaValue:
    return {"anyOf": [schema, {"type": "string", "pattern": r"\$\{.+\}"}]}


class _AsTyped(GenerateJsonSchema):
    """Describes the file rather than the model: any value may be `${NAME}`, and text may look like a number."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        described, docstrings = super().model_schema(schema), _docstrings(schema["cls"])
        for name, field in schema["cls"].model_fields.items():
            if name in docstrings:
                described["properties"][field.alias or name]["description"] = docstrings[name]
        return described

    def bool_schema(self, schema: Any) -> JsonSchemaValue:
        return _or_variable(super().bool_schema(schema))

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return _or_variable(super().int_schema(schema))

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return _or_variable(super().float_schema(schema))

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        return _or_variable(super().literal_schema(schema))

    def tuple_schema(self, schema: Any) -> JsonSchemaValue:
        described = super().tuple_schema(schema)
        return described | {"items": _as_text(described["items"])}

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        described = super().dict_schema(schema)
        return described | {"additionalProperties": _as_text(described["additionalProperties"])}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """Editors paste defaults into the file, where a duration needs its unit."""
        described = super().default_schema(schema)
        default = described.pop("default", None)
        if isinstance(default, float) and described.get("type") == "string":
            return described | {"default": f"{default:g}s"}
        return described if default is None or isinstance(default, dict) else described | {"default": default}


def _docstrings(section: type[BaseModel]) -> dict[str, str]:
    """Of its fields. pydantic's `use_attribute_docstrings` would parse the source each time that a command starts."""
    found = {}
    for each in reversed(section.__mro__[: section.__mro__.index(BaseModel)]):
        if inspect.get_annotations(each) and each.__name__ in vars(inspect.getmodule(each)):
            (definition,) = ast.parse(inspect.getsource(each)).body
            for pair in pairwise(ast.iter_child_nodes(definition)):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = inspect.cleandoc(text)
    return found


def _as_text(schema: JsonSchemaValue) -> JsonSchemaValue:
    return {"type": ["string", "number", "boolean"]} if schema == {"type": "string"} else schema


def json_schema() -> dict[str, Any]:
    schema = Config.model_json_schema(schema_generator=_AsTyped)
    return {"$schema": _AsTyped.schema_dialect, **schema, "patternProperties": {"^x-": {}}}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
