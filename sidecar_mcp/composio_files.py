"""Composio's file arguments, which the model gives as paths and Composio takes as keys of uploads."""

from typing import Any

from hotbed.protocol.tool_spec import EVERY_ITEM, ArgumentPath

_DEPTH_LIMIT = 16
_PATH = "The path of a local file, absolute or relative to the workspace."


def with_paths_for_files(schema: Any) -> tuple[Any, tuple[ArgumentPath, ...]]:
    """The schema for the model, and where in the arguments the files are."""
    places: dict[ArgumentPath, None] = {}

    def visit(node: Any, at: ArgumentPath, followed: tuple[str, ...]) -> Any:
        if not isinstance(node, dict) or len(at) + len(followed) > _DEPTH_LIMIT:
            return node
        if node.get("file_uploadable"):
            places[at] = None
            return {"type": "string", "description": f"{node.get('description') or ''} {_PATH}".strip()}
        changed = dict(node)
        if isinstance(reference := node.get("$ref"), str) and reference not in followed:
            target = _definition(schema, reference)
            if (inlined := visit(target, at, (*followed, reference))) != target:
                return inlined
        if isinstance(properties := node.get("properties"), dict):
            changed["properties"] = {
                name: visit(each, (*at, name), followed) for name, each in properties.items()
            }
        if "items" in node:
            changed["items"] = visit(node["items"], (*at, EVERY_ITEM), followed)
        for combiner in ("anyOf", "oneOf", "allOf"):
            if isinstance(node.get(combiner), list):
                changed[combiner] = [visit(branch, at, followed) for branch in node[combiner]]
        return changed

    return visit(schema, (), ()), tuple(places)


def _definition(schema: dict[str, Any], reference: str) -> Any:
    match reference.split("/"):
        case ["#", table, name] if isinstance(schema.get(table), dict):
            return schema[table].get(name)
    return None
