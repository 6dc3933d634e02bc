"""The API's schema, from the route table and the types of its requests, replies and events."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

import hotbed
from hotbed.protocol.api import BODY_LIMIT, SessionId
from hotbed.protocol.events import PAYLOAD_TYPES, RawEvent
from hotbed.protocol.replies import ErrorReply
from supervisor.api.route import Route
from supervisor.store.history import HistoryRecord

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


def document(routes: Sequence[Route]) -> Schema:
    declared = [kind for route in routes for kind in (route.body, route.query, route.reply_type) if kind]
    (record, *_), schemas = msgspec.json.schema_components(
        [HistoryRecord, *declared, ErrorReply, *PAYLOAD_TYPES.values()],
        ref_template=_reference("{name}")["$ref"],
    )
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            _suit_generators(field)
    numbered = {"type": "object", "properties": {"seq": {"type": "integer"}}, "required": ["seq"]}
    schemas["HistoryRecord"] = {"description": "A record of the session's log.", "allOf": [record, numbered]}
    schemas |= _event_schemas()
    paths: dict[str, Schema] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    queries = {route.query.__name__ for route in routes if route.query}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Hotbed", "version": hotbed.__version__, "description": _ABOUT},
        "paths": paths,
        "security": [{}, {"token": []}],  # none on the Unix socket
        "components": {
            "schemas": {name: schema for name, schema in schemas.items() if name not in queries},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _suit_generators(schema: Schema) -> None:
    """They take a field with a `default` for a required one, and an object with no properties for an empty one."""
    if (default := schema.pop("default", None)) not in (None, "", [], {}):
        about = f"{schema.get('description', '')} Default: {msgspec.json.encode(default).decode()}."
        schema["description"] = about.lstrip()
    if schema.get("type") == "object" and "properties" not in schema:
        schema.setdefault("additionalProperties", True)
    for inner in (*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            _suit_generators(inner)


def _event_schemas() -> dict[str, Schema]:
    """`Event` is a union with one member for each `event_type`, which differ in their payload."""
    _, components = msgspec.json.schema_components([RawEvent])
    envelope = components[RawEvent.__name__]
    members, mapping = {}, {}
    for event_type, payload_type in PAYLOAD_TYPES.items():
        name = f"{payload_type.__name__}Event"
        own = {"event_type": {"const": event_type}, "payload": _reference(payload_type.__name__)}
        members[name] = {
            "type": "object",
            "properties": envelope["properties"] | own,
            "required": envelope["required"],
        }
        mapping[event_type] = _reference(name)["$ref"]
    union = {
        "description": "Later versions may add types and fields, so skip those that you do not know.",
        "oneOf": [_reference(name) for name in members],
        "discriminator": {"propertyName": "event_type", "mapping": mapping},
    }
    return members | {"Event": union}


def _operation(route: Route, schemas: dict[str, Schema]) -> Schema:
    operation: Schema = {
        "operationId": "_".join(re.findall(r"\w+", route.summary.lower().replace("'", ""))),
        "summary": route.summary,
        "description": f"A token needs the scope `{route.scope}`."
        if route.scope != "any"
        else "Any token may.",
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
            style = {"style": "deepObject", "explode": True} if schema.get("type") == "object" else {}
            required = name in query["required"]
            yield {"name": name, "in": "query", "required": required, "schema": _set(schema), **style}
    if route.streams:
        yield _RESUME


def _set(schema: Schema) -> Schema:
    """A query has no null: a parameter is set or left out."""
    choices = [choice for choice in schema.get("anyOf", ()) if choice != {"type": "null"}]
    return choices[0] if len(choices) == 1 else schema


def _responses(route: Route) -> Schema:
    responses = {}
    if reply_type := route.reply_type:
        responses[str(route.status)] = _response("Done.", route.media_type, _reference(reply_type.__name__))
    elif not route.streams:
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
