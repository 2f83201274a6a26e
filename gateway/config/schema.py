"""The JSON Schema that editors check a config file against. `make schema` writes it."""

from __future__ import annotations

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from gateway.config.model import Config


def _or_variable(schema: JsonSchemaValue) -> JsonSchemaValue:
    return {"anyOf": [schema, {"type": "string", "pattern": r"\$\{.+\}"}]}


class _AsTyped(GenerateJsonSchema):
    """Describes the file rather than the model: any value may be `${NAME}`, and text may look like a number."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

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


def _as_text(schema: JsonSchemaValue) -> JsonSchemaValue:
    return {"type": ["string", "number", "boolean"]} if schema == {"type": "string"} else schema


def json_schema() -> dict[str, Any]:
    schema = Config.model_json_schema(schema_generator=_AsTyped)
    return {"$schema": _AsTyped.schema_dialect, **schema, "patternProperties": {"^x-": {}}}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
