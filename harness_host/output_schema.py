"""A turn's `output_schema`, in any harness: ask for JSON, check the answer, and say what to correct."""

import json
import re
from typing import Any

from harness_host.reporter import Reporter
from hotbed.content.schemas import Schema
from hotbed.content.text import load_foreign_json
from hotbed.errors import HotbedError
from hotbed.protocol.events import OutputRejected

TRIES = 3
_FENCED = re.compile(r"^```(?i:json)?[ \t\r]*\n(.*?)\n```[ \t\r]*$", re.DOTALL | re.MULTILINE)
_FORM = "one JSON value that matches {}, with no other text"


class OutputCheck:
    def __init__(self, schema: dict[str, Any], reporter: Reporter) -> None:
        self.schema, self._reporter = schema, reporter
        self.output: Any = None  # once an answer has been accepted
        self._attempts = 0

    @property
    def instruction(self) -> str:
        schema = json.dumps(self.schema, ensure_ascii=False)
        return f"For this request, your final message must be {_FORM.format('this JSON Schema')}:\n{schema}"

    def correction_for(self, answer: str) -> str | None:
        """None if it matches. Raises HotbedError once the model has had all its tries."""
        try:
            self.output = _parsed(answer)
            Schema(self.schema).check(self.output)
        except ValueError as fault:
            self._attempts += 1
            self._reporter.emit(OutputRejected(str(fault), self._attempts))
            if self._attempts == TRIES:
                problem = f"No answer matched the schema in {TRIES} tries. The last one failed: {fault}."
                raise HotbedError("schema_not_met", problem) from None
            # With the schema, since a compaction may have taken the first mention away.
            return f"That answer was refused: {fault}\nAnswer again. {self.instruction}"
        return None


def _parsed(answer: str) -> Any:
    fenced = _FENCED.findall(answer)
    try:
        value = load_foreign_json(fenced[0] if len(fenced) == 1 else answer)
        json.dumps(value, allow_nan=False)
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from None
    return value
