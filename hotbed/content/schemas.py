"""JSON Schemas that callers bring: for a turn's answer, and for the arguments of their tools."""

import itertools
from typing import Any, NoReturn

import msgspec

SCHEMA_BYTES = 64 << 10
MOST_DEPTH = 64
_FAULTS_SHOWN = 10
_FAULT_CHARACTERS = 300


def require_shallow(value: object) -> None:
    """Raises ValueError if it nests more deeply than encoders and validators safely follow."""
    level = [value]
    for _ in range(MOST_DEPTH):
        children = (each.values() if isinstance(each, dict) else each for each in level if _nests(each))
        if not (level := list(itertools.chain.from_iterable(children))):  # type: ignore[arg-type]
            return
    raise ValueError(f"it is nested more than {MOST_DEPTH} deep")


class Schema:
    def __init__(self, document: dict[str, Any]) -> None:
        """Raises ValueError, saying why it cannot be used."""
        import jsonschema_rs  # it is large, and most processes never see a schema

        require_shallow(document)
        if len(msgspec.json.encode(document)) > SCHEMA_BYTES:
            raise ValueError(f"it is over the limit of {SCHEMA_BYTES} bytes")
        try:
            self._validator = jsonschema_rs.validator_for(
                document, retriever=_fetch_nothing, validate_formats=True
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(_located(error)) from None

    def check(self, value: Any) -> None:
        """Raises ValueError, saying what does not match."""
        require_shallow(value)
        if faults := list(itertools.islice(self._validator.iter_errors(value), _FAULTS_SHOWN)):
            raise ValueError("; ".join(map(_located, faults)))


def _nests(value: object) -> bool:
    return isinstance(value, dict | list)


def _located(error: Exception) -> str:
    path = "/".join(map(str, getattr(error, "instance_path", ())))
    return " ".join(f"at /{path}: {getattr(error, 'message', error)}".split())[:_FAULT_CHARACTERS]


def _fetch_nothing(uri: str) -> NoReturn:
    raise ValueError(f"$ref may point only within the schema, not to {uri}")
