"""A tool's arguments are declared once, as a Struct. Its JSON Schema and its validation come from that."""

import contextlib
from abc import ABC, abstractmethod
from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args, get_origin

import msgspec

from harness_host.model.types import ToolDefinition
from harness_host.tools.base import Action, ToolContext, ToolError
from hotbed.content.text import load_foreign_json

# Models add these out of habit. They only explain a call, so leaving them out changes nothing.
_REMARKS = frozenset(
    {"comment", "description", "explanation", "id", "instruction", "intent", "justification", "note"}
    | {"priority", "purpose", "rationale", "reason", "reasoning", "summary", "thought", "title"}
)


class Arguments(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Subclass with `frozen=True`. A field is a scalar or a list, perhaps of `Arguments`, described by `about`."""


A = TypeVar("A", bound=Arguments)


def about(description: str, **constraints: Any) -> msgspec.Meta:
    """For `Annotated[int, about("Seconds", ge=1)]`."""
    return msgspec.Meta(description=description, **constraints)


def _item_type(annotation: Any) -> Any:
    """None unless it is a list."""
    plain = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
    return get_args(plain)[0] if get_origin(plain) is tuple else None


def _is_nested(item_type: Any) -> bool:
    return isinstance(item_type, type) and issubclass(item_type, Arguments)


def _field_schema(annotation: Any) -> dict[str, Any]:
    schema = msgspec.json.schema(annotation)
    if _is_nested(item_type := _item_type(annotation)):  # written out, since some providers refuse `$ref`
        del schema["$defs"]
        schema["items"] = schema_of(item_type)
    # Some providers refuse unions and untyped enums. Being absent from `required` already says "or null".
    for choice in schema.pop("anyOf", ()):
        if choice.get("type") != "null":
            schema |= choice
    schema.setdefault("type", "string")
    return schema


def schema_of(declared: type[Arguments]) -> dict[str, Any]:
    fields = msgspec.structs.fields(declared)
    return {
        "type": "object",
        "properties": {field.name: _field_schema(field.type) for field in fields},
        "required": [field.name for field in fields if field.required],
    }


def _tidied(declared: type[Arguments], given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    types, tidy = declared.__annotations__, {}
    for name, value in given.items():
        if value is None or (name in _REMARKS and name not in declared.__struct_fields__):
            continue
        if (item_type := _item_type(types.get(name))) and isinstance(value, str):
            with contextlib.suppress(ValueError):
                value = load_foreign_json(value)
        is_nested = _is_nested(item_type) and isinstance(value, list)
        tidy[name] = [_tidied(item_type, item) for item in value] if is_nested else value
    return tidy


def parse(declared: type[A], given: dict[str, Any]) -> A:
    """Takes null for "left out", and numbers, booleans and lists that came as strings. Raises ToolError."""
    try:
        return msgspec.convert(_tidied(declared, given), declared, strict=False)
    except msgspec.ValidationError as error:
        fields = msgspec.structs.fields(declared)
        names = ", ".join(field.name if field.required else f"{field.name} (optional)" for field in fields)
        raise ToolError(f"Invalid arguments: {error}. This tool takes: {names}.") from None


class TypedTool(ABC, Generic[A]):
    """A Tool whose subclass sets `name`, `description` and `arguments`, and writes `action_for`."""

    name: ClassVar[str]
    description: ClassVar[str]
    arguments: type[A]
    concurrent: ClassVar[bool] = False
    _definition: ClassVar[ToolDefinition]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Built on import, so the fork server pays for it and no turn does.
        if declared := vars(cls).get("arguments"):
            cls._definition = ToolDefinition(cls.name, cls.description, schema_of(declared))

    def __init__(self, context: ToolContext) -> None:
        self.context = context

    @property
    def definition(self) -> ToolDefinition:
        return self._definition

    def is_concurrent(self, arguments: dict[str, Any]) -> bool:
        return self.concurrent

    def prepare(self, arguments: dict[str, Any]) -> Action:
        return self.action_for(parse(self.arguments, arguments))

    @abstractmethod
    def action_for(self, call: A) -> Action:
        """`prepare`, once the arguments are known to be valid."""
