"""An answer's schema in the form that each provider can hold a model to.

Providers take only objects that list all their properties. What a schema loses here is still checked afterwards.
"""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]
_MAPS, _LISTS = ("properties", "$defs", "definitions"), ("anyOf", "oneOf", "allOf")
_DESCRIBING = ("type", "enum", "const", "$ref", *_LISTS)
_ANTHROPIC_KEYWORDS = frozenset(
    {*_DESCRIBING, *_MAPS, "items", "required", "additionalProperties", "description", "title"}
)


class _Inexpressible(Exception):
    pass


def for_openai(schema: Json) -> Json | None:
    """The fields of a `json_schema` format. Strict mode has no optional property, so it is off for those."""
    if schema.get("type") != "object":
        return None
    try:
        return {"name": "answer", "schema": _rewritten(schema, _for_strict_mode), "strict": True}
    except _Inexpressible:
        return {"name": "answer", "schema": schema, "strict": False}


def response_format(schema: Json, *, any_schema: bool) -> Json:
    """The option of chat completions. A server that makes a grammar of the schema takes any, as it is."""
    named = {"name": "answer", "schema": schema} if any_schema else for_openai(schema)
    return {"response_format": {"type": "json_schema", "json_schema": named}} if named else {}


def for_anthropic(schema: Json) -> Json | None:
    try:
        return _rewritten(schema, _in_anthropics_subset)
    except _Inexpressible:
        return None


def _rewritten(node: object, rewrite: Callable[[Json], Json]) -> Json:
    if not isinstance(node, dict) or node.keys().isdisjoint(_DESCRIBING):  # it allows any value
        raise _Inexpressible
    copy = dict(node)
    for keyword, value in node.items():
        if keyword in _MAPS:
            copy[keyword] = {name: _rewritten(each, rewrite) for name, each in value.items()}
        elif keyword in _LISTS:
            copy[keyword] = [_rewritten(each, rewrite) for each in value]
        elif keyword == "items":
            copy[keyword] = _rewritten(value, rewrite)
    return rewrite(_closed(copy))


def _closed(node: Json) -> Json:
    kind = node.get("type")
    kinds = kind if isinstance(kind, list) else [kind]
    if "array" in kinds and "items" not in node:
        raise _Inexpressible
    if "object" not in kinds:
        return node
    properties = node.get("properties", {})
    takes_others = node.get("additionalProperties", not properties) or "patternProperties" in node
    if takes_others or not properties.keys() >= set(node.get("required", ())):
        raise _Inexpressible
    return node | {"properties": properties, "additionalProperties": False}


def _for_strict_mode(node: Json) -> Json:
    if "oneOf" in node or "allOf" in node or set(node.get("properties", ())) != set(node.get("required", ())):
        raise _Inexpressible
    if "$ref" in node:  # which may have nothing beside it
        return {"$ref": node["$ref"]}
    return {keyword: value for keyword, value in node.items() if keyword != "default"}


def _in_anthropics_subset(node: Json) -> Json:
    kept = {keyword: value for keyword, value in node.items() if keyword in _ANTHROPIC_KEYWORDS}
    if "oneOf" in kept:
        kept["anyOf"] = kept.pop("oneOf")
    if "enum" in kept or "const" in kept:
        kept.pop("type", None)
    return kept
