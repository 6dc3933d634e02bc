"""The API's schema, from the route table and the types that validate requests."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

import hotbed
from hotbed.protocol.api import BODY_LIMIT, SessionId
from hotbed.protocol.events import Event
from supervisor.api.route import Route

Schema = dict[str, Any]
_ABOUT = (
    "Served on the Unix socket `hotbed.sock`. An unknown field or query parameter is refused, "
    f"and so is a body of over {BODY_LIMIT} bytes."
)
_RESUME = {
    "name": "Last-Event-ID",
    "in": "header",
    "description": "The id of the last event received. The stream resumes after it.",
    "schema": {"type": "string"},
}


class Problem(msgspec.Struct):
    type: str
    message: str


class ErrorReply(msgspec.Struct):
    error: Problem


def document(routes: Sequence[Route]) -> Schema:
    declared = [kind for route in routes for kind in (route.body, route.query) if kind]
    _, schemas = msgspec.json.schema_components(
        [*declared, Event, ErrorReply], ref_template=_reference("{name}")["$ref"]
    )
    paths: dict[str, Schema] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    queries = {route.query.__name__ for route in routes if route.query}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Hotbed", "version": hotbed.__version__, "description": _ABOUT},
        "paths": paths,
        "components": {"schemas": {name: schema for name, schema in schemas.items() if name not in queries}},
    }


def _operation(route: Route, schemas: dict[str, Schema]) -> Schema:
    operation: Schema = {
        "operationId": "_".join(re.findall(r"\w+", route.summary.lower().replace("'", ""))),
        "summary": route.summary,
        "parameters": list(_parameters(route, schemas)),
        "responses": _responses(route),
    }
    if route.body:
        name = route.body.__name__
        content = {"application/json": {"schema": _reference(name)}}
        operation["requestBody"] = {"required": bool(schemas[name].get("required")), "content": content}
    return operation


def _parameters(route: Route, schemas: dict[str, Schema]) -> Iterator[Schema]:
    for name in re.findall(r"{(\w+)}", route.path):
        schema = msgspec.json.schema(SessionId if name == "session_id" else str)
        yield {"name": name, "in": "path", "required": True, "schema": schema}
    if route.query:
        query = schemas[route.query.__name__]
        for name, schema in query["properties"].items():
            yield {"name": name, "in": "query", "required": name in query["required"], "schema": _set(schema)}
    if route.streams:
        yield _RESUME


def _set(schema: Schema) -> Schema:
    """A query has no null: a parameter is set or left out."""
    choices = [choice for choice in schema.get("anyOf", ()) if choice != {"type": "null"}]
    return choices[0] if len(choices) == 1 else schema


def _responses(route: Route) -> Schema:
    responses = {}
    if not (route.streams and route.method == "GET"):
        kind = "object" if route.media_type == "application/json" else "string"
        responses[str(route.status)] = _response("Done.", route.media_type, {"type": kind})
    if route.streams:
        about = "Server-sent events, each with an Event as its data."
        asked = " Sent for `Accept: text/event-stream`." if route.method == "POST" else ""
        data = {
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": _reference("Event"),
        }
        item = {"type": "object", "properties": {"data": data}}
        responses["200"] = _response(about + asked, "text/event-stream", item)
    failure = _response("`type` names the cause for a program.", "application/json", _reference("ErrorReply"))
    return responses | {"4XX": failure, "5XX": failure}


def _response(description: str, media_type: str, schema: Schema) -> Schema:
    return {"description": description, "content": {media_type: {"schema": schema}}}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}
