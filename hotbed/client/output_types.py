"""A Python type as the schema of a turn's answer. Tools' arguments are described and checked the same way."""

from typing import Generic, TypeVar

import pydantic
import pydantic_core

from hotbed.client.connection import Document
from hotbed.errors import HotbedError

R = TypeVar("R")


class OutputType(Generic[R]):
    def __init__(self, declared: type[R]) -> None:
        self._adapter = pydantic.TypeAdapter(declared)
        self.schema = without_titles(self._adapter.json_schema())

    def instance_of(self, output: object) -> R:
        """Raises HotbedError, since a type's own validators may ask for more than its schema can say."""
        try:
            return self._adapter.validate_json(pydantic_core.to_json(output))
        except pydantic.ValidationError as error:
            raise HotbedError(
                "schema_not_met", f"The answer does not fit its type: {faults_in(error)}."
            ) from None


def faults_in(error: pydantic.ValidationError) -> str:
    return "; ".join(f"at /{'/'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:10])


def without_titles(schema: Document) -> Document:
    """They only repeat the names, and every request would pay for them."""
    for node in (schema, *schema.get("$defs", {}).values()):
        for each in (node, *node.get("properties", {}).values()):
            each.pop("title", None)
    return schema
