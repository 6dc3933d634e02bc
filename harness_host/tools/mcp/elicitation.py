"""A server's form or link, put to the user as one question for each field."""

import contextlib
import math
from collections.abc import Awaitable, Callable
from typing import Any

from hotbed.protocol.events import DENIED_BY_USER, Question
from hotbed.protocol.frames import RequestResult
from hotbed.protocol.sidecar import Elicit, Elicited

_FIELDS_LIMIT = 50
_TRIES = 3
_TEXT_CHARACTERS = 2_000
_YES, _NO, _SKIP = "Yes", "No", "Leave it empty"
_NO_VALUE = "-"
_TRUTH = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


class _Unanswered(Exception):
    def __init__(self, *, declined: bool = False) -> None:
        self.declined = declined


async def answer_form(
    server: str, request: Elicit, ask: Callable[[Question], Awaitable[RequestResult]]
) -> Elicited:
    async def answer_to(text: str, choices: list[str]) -> str:
        """Empty for a plain yes."""
        result = await ask(Question(f"The MCP server {server} asks: {text}", choices, server))
        if result.refusal:
            raise _Unanswered(declined=result.refusal.startswith(DENIED_BY_USER))
        return result.message or ""

    message, fields = request.message[:_TEXT_CHARACTERS], _fields(request.schema)
    content: dict[str, Any] = {}
    try:
        if len(fields) > _FIELDS_LIMIT:
            raise _Unanswered
        if not fields:
            visit = f"\nOpen this address in your browser if you trust it, then say yes:\n{request.url}"
            answer = await answer_to(message + (visit if request.url else ""), [_YES, _NO])
            if answer and not _TRUTH.get(answer.lower()):
                raise _Unanswered(declined=True)
        for number, field in enumerate(fields, 1):
            count = f" ({number} of {len(fields)})" if len(fields) > 1 else ""
            if (value := await _fill(field, f"{message}{count}", answer_to)) is not None:
                content[field.name] = value
    except _Unanswered as unanswered:
        return Elicited(request.number, "decline" if unanswered.declined else "cancel")
    return Elicited(request.number, "accept", None if request.url else content)


def _fields(schema: dict[str, Any]) -> list["_Field"]:
    required = schema.get("required") or ()
    return [_Field(name, each, name in required) for name, each in (schema.get("properties") or {}).items()]


async def _fill(field: "_Field", heading: str, answer_to: Callable[[str, list[str]], Awaitable[str]]) -> Any:
    problem = ""
    for _ in range(_TRIES):
        answer = await answer_to(f"{heading}\n{problem}{field.text}", field.choices)
        try:
            return field.value_of(answer)
        except ValueError as error:
            problem = f"That did not fit: {error}.\n"
    raise _Unanswered


class _Field:
    """A string, a number, a boolean, or one or several of a list."""

    def __init__(self, name: str, schema: dict[str, Any], required: bool) -> None:
        self.name, self._schema, self._required = name, schema, required
        self._kind, self._default = schema.get("type"), schema.get("default")
        self._options = {_YES: True, _NO: False} if self._kind == "boolean" else _options(schema)

    @property
    def text(self) -> str:
        schema = self._schema
        label = ": ".join(filter(None, (schema.get("title") or self.name, schema.get("description"))))
        several = "one or more, with commas between" if self._kind == "array" else ""
        hint = several or schema.get("format") or (self._kind if self._kind in ("integer", "number") else "")
        text = label[:_TEXT_CHARACTERS] + (f" ({hint})" if hint else "")
        if self._as_it_is and not self._options:
            return f"{text}\nAnswer {_NO_VALUE} to {self._as_it_is[0].lower()}{self._as_it_is[1:]}"
        return text

    @property
    def choices(self) -> list[str]:
        """None for free text, where an answer of `1` would be taken for the first choice."""
        return [*self._options, *filter(None, [self._as_it_is])] if self._options else []

    @property
    def _as_it_is(self) -> str:
        """The choice that gives no value of the user's own."""
        if self._default is None:
            return "" if self._required else _SKIP
        labels = {value: label for label, value in self._options.items()}
        values = self._default if isinstance(self._default, list) else [self._default]
        return f"Keep the default: {', '.join(str(labels.get(value, value)) for value in values)}"

    def value_of(self, answer: str) -> Any:
        """None to leave it out. Raises ValueError."""
        if not answer and self._kind == "boolean" and self._required and self._default is None:
            return True
        if self._as_it_is and answer in ("", _NO_VALUE, self._as_it_is):
            return self._default
        if not answer:
            raise ValueError("it needs an answer")
        if self._kind == "array":
            words = [answer] if answer in self._options else answer.split(",")
            chosen = list(dict.fromkeys(self._option(word.strip()) for word in words if word.strip()))
            self._require_within(len(chosen), "minItems", "maxItems", " choices")
            return chosen
        if self._kind == "boolean" and answer.lower() in _TRUTH:
            return _TRUTH[answer.lower()]
        if self._options:
            return self._option(answer)
        if self._kind in ("integer", "number"):
            self._require_within(number := self._number(answer), "minimum", "maximum", "")
            return number
        self._require_within(len(answer), "minLength", "maxLength", " characters")
        return answer

    def _option(self, word: str) -> Any:
        """By its label, its value or its number, in that order."""
        numbered = {str(number): value for number, value in enumerate(self._options.values(), 1)}
        named = {str(value).lower(): value for value in self._options.values()}
        known = numbered | named | {label.lower(): value for label, value in self._options.items()}
        if word not in self._options and word.lower() not in known:
            raise ValueError(f"{word!r} is not one of the choices")
        return self._options.get(word, known[word.lower()])

    def _number(self, answer: str) -> float:
        with contextlib.suppress(ValueError):
            return int(answer)
        with contextlib.suppress(ValueError):
            if self._kind == "number" and math.isfinite(float(answer)):
                return float(answer)
        raise ValueError("it must be a whole number" if self._kind == "integer" else "it must be a number")

    def _require_within(self, amount: float, least: str, most: str, unit: str) -> None:
        if amount < self._schema.get(least, -math.inf):
            raise ValueError(f"it must be at least {self._schema[least]}{unit}")
        if amount > self._schema.get(most, math.inf):
            raise ValueError(f"it must be at most {self._schema[most]}{unit}")


def _options(schema: dict[str, Any]) -> dict[str, Any]:
    """Values by their labels, in any of the ways that the protocol has had to list them."""
    schema = schema.get("items") or schema
    if titled := schema.get("oneOf") or schema.get("anyOf"):
        return {str(each.get("title") or each["const"]): each["const"] for each in titled}
    values = schema.get("enum") or ()
    return dict(zip(map(str, schema.get("enumNames") or values), values, strict=False))
