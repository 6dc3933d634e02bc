"""Structured output, against what the vendors' own SDKs would send and accept."""

import copy
import datetime
from typing import Literal

import anthropic
import pydantic
import pytest
from anthropic.types import OutputConfigParam
from openai.lib._pydantic import _ensure_strict_json_schema
from openai.types.responses import ResponseTextConfigParam
from openai.types.shared_params import ResponseFormatJSONSchema

from harness_host.model.formats import FORMATS
from hotbed.settings.profile import Endpoint


class Line(pydantic.BaseModel):
    count: int = pydantic.Field(ge=1, description="How many")
    size: Literal["S", "L"]


class Order(pydantic.BaseModel):
    day: datetime.date
    first: Line = pydantic.Field(description="The dearest")
    lines: list[Line]
    note: str | None


class Loose(pydantic.BaseModel):
    note: str = ""


class Open(pydantic.BaseModel):
    counts: dict[str, int]


def options(api, schema, thinking="default"):
    wire = FORMATS[api](Endpoint(api, "claude-sonnet-5-6", api, "", 100_000), thinking, "")
    wire.output_format = wire.format_for(schema)
    return wire.all_options()


def as_sdk_takes(kind, fields):
    """Validation drops the fields that the SDK's type lacks."""
    return pydantic.TypeAdapter(kind).validate_python(fields) == fields


def test_openai_gets_a_schema_that_its_sdk_would_leave_as_it_is():
    chat = options("openai", Order.model_json_schema())["response_format"]
    text = options("openai-responses", Order.model_json_schema())["text"]
    assert as_sdk_takes(ResponseFormatJSONSchema, chat) and as_sdk_takes(ResponseTextConfigParam, text)
    assert text["format"] == {"type": "json_schema", **chat["json_schema"]} and text["format"]["strict"]
    strict = copy.deepcopy(text["format"]["schema"])
    assert _ensure_strict_json_schema(strict, path=(), root=strict) == text["format"]["schema"]


def test_anthropic_gets_a_schema_that_its_sdk_would_leave_as_it_is_beside_the_effort():
    config = options("anthropic", Order.model_json_schema(), "high")["output_config"]
    assert as_sdk_takes(OutputConfigParam, config) and config["effort"] == "high"
    assert anthropic.transform_schema(config["format"]["schema"]) == config["format"]["schema"]


@pytest.mark.parametrize("model", [Loose, Open])
def test_strict_mode_is_off_where_it_would_rule_out_a_right_answer(model):
    sent = options("openai", model.model_json_schema())["response_format"]["json_schema"]
    assert (sent["strict"], sent["schema"]) == (False, model.model_json_schema())


@pytest.mark.parametrize(
    ("api", "schema"),
    [
        ("anthropic", Open.model_json_schema()),
        ("anthropic", {"type": "object", "required": ["day"]}),
        ("anthropic", {"type": "array", "items": True}),
        ("openai", {"type": "array", "items": {"type": "string"}}),
        ("ollama", {}),
    ],
)
def test_a_schema_that_a_provider_cannot_hold_is_left_to_the_check(api, schema):
    assert options(api, schema).keys().isdisjoint({"output_config", "response_format", "format"})
