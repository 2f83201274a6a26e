"""/openapi.json: what FastAPI knows of its own endpoints, with their msgspec schemas and the inference endpoints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args, get_origin, get_type_hints

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from starlette.routing import BaseRoute

from gateway.access import KEY_HEADERS
from gateway.dialects.base import Dialect
from gateway.dialects.body import Json
from gateway.dialects.table import DIALECTS
from gateway.web.responses import JsonResponse

_SUMMARY = "One endpoint for local and cloud models, routed by the cost of an accepted answer."
_ERROR = {"description": "An error, in OpenAI's form, or in Anthropic's for its endpoints and clients."}
_KEYS = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "Needed only if the config has `keys`."},
    **{name: {"type": "apiKey", "in": "header", "name": name} for name in map(bytes.decode, KEY_HEADERS)},
}
_REQUEST_HEADERS = {
    "x-stoker-task": "A label. Acceptance is learned, and spend reported, for each.",
    "x-stoker-batch": "`true` lets interactive requests go first in a backend's queue.",
    "x-stoker-run": "A name under which `/stoker/runs` adds requests up. It has no bearing on routing.",
    "x-stoker-session": "A key for the conversation.",
    "x-stoker-local-only": "`true` keeps the request on local backends.",
    "x-stoker-backend": "The only backend of the route that may answer. The route's rules still hold.",
    "x-stoker-example": "Names the labelled example that this is a trial of, as `stoker eval` does.",
}
RESPONSE_HEADERS = {
    "x-stoker-request-id": "The id of its record, and for feedback.",
    "x-stoker-shape": "The kind of work that it was taken for.",
    "x-stoker-backend": "The backend that answered.",
    "x-stoker-budget-max-tokens": "The limit that a budget put on the answer, if it had to lower one.",
    "x-stoker-left-out": "Parts of the request that the backend could not take.",
    "x-stoker-agreement": "How a route with `strategy: agree` came to it. A stream that was not held does not say.",
    "x-stoker-verdict": "`rejected`, if every answer was and this is the best of them.",
    "x-stoker-verdict-source": "What gave a verdict on the answer, if anything has yet.",
    "x-stoker-audit-chance": "With `strategy: agree`, the chance that the reference would audit the voters.",
    "x-stoker-audit-matched": "If it did, whether it agreed with them.",
    "x-stoker-rejected-by": "The check that rejected it.",
    "x-stoker-seconds": "With `x-stoker-example`, the backend's time, without loading or the wait for a slot.",
    "x-stoker-cost-usd": "What all its attempts cost. Not on a stream.",
}


def takes_json(example: object) -> Json:
    """For an endpoint that reads its own body. A struct as the example also gives the schema."""
    schema: Json = {"type": "object"}
    if isinstance(example, msgspec.Struct):
        schema = msgspec.json.schema(type(example))["$defs"][type(example).__name__]
    content = {"schema": schema, "example": msgspec.to_builtins(example)}
    return {"requestBody": {"required": True, "content": {"application/json": content}}}


def openapi_document(api: FastAPI, routes: Sequence[BaseRoute]) -> Json:
    document = get_openapi(title=api.title, version=api.version, summary=_SUMMARY, routes=routes)
    returned = {
        route.path_format: kind for route in routes if isinstance(route, APIRoute) and (kind := _returns(route))
    }
    schemas, components = msgspec.json.schema_components(returned.values(), ref_template="#/components/schemas/{name}")
    for path, schema in zip(returned, schemas, strict=True):
        for operation in document["paths"][path].values():
            operation["responses"]["200"]["content"] = {"application/json": {"schema": schema}}
    inference = {path: {"post": _inference_operation(dialect)} for path, dialect in DIALECTS.items()}
    document["paths"] = inference | document["paths"]
    for operation in (operation for item in document["paths"].values() for operation in item.values()):
        operation["responses"].pop("422", None)  # a bad parameter gets a 400
        operation["responses"]["default"] = _ERROR
    document["components"] = {"schemas": components, "securitySchemes": _KEYS}
    document["security"] = [*({name: []} for name in _KEYS), {}]
    return document


def _returns(route: APIRoute) -> object | None:
    """The `T` of an endpoint that returns `JsonResponse[T]`, alone or in a union."""
    annotation = get_type_hints(route.endpoint)["return"]
    kinds = (annotation, *get_args(annotation))
    return next((get_args(kind)[0] for kind in kinds if get_origin(kind) is JsonResponse), None)


def _inference_operation(dialect: Dialect) -> Json:
    text = {"type": "string"}
    content: Json = {"application/json": {"schema": {"type": "object"}}}
    if dialect.service == "chat":
        content["text/event-stream"] = {"schema": text}
    return {
        "tags": ["Inference"],
        "summary": dialect.summary,
        "description": "`model` is a route, a backend or an alias. Fields that Stoker does not know are passed on.",
        "operationId": dialect.endpoint.replace("/", "_"),
        "parameters": [
            {"name": name, "in": "header", "description": meaning, "schema": text}
            for name, meaning in _REQUEST_HEADERS.items()
        ],
        **takes_json(dialect.example),
        "responses": {
            "200": {
                "description": "The answer, in the same API's form.",
                "headers": {name: {"description": what, "schema": text} for name, what in RESPONSE_HEADERS.items()},
                "content": content,
            }
        },
    }
