import contextlib
import itertools
import json
import os

import anthropic.types
import openai.types.chat
import openai.types.responses.response_create_params
import pydantic
import pytest

from harness_host.model.client import HttpModel
from harness_host.model.http.framing import THRESHOLD_BYTES, framed
from hotbed.protocol.records import Call, Exchange, Image, Text, Thinking, ToolResult
from hotbed.scripted import Reply
from hotbed.settings.declared import TurnSettings
from tests.harness_host.model.rig import answered, ask, client_for, endpoint_at, on_uvloop, said, user
from tests.support.pictures import in_base64, picture

PICTURE = Image("image/png", in_base64(picture(100, 100, noise=True)))
CALL = Call("call_1", "read", '{"path":"a"}')
SUMMARISED = {"thinking": {"type": "adaptive", "display": "summarized"}}
SDK_TYPES = {
    "openai": openai.types.chat.completion_create_params.CompletionCreateParamsStreaming,
    "anthropic": anthropic.types.message_create_params.MessageCreateParamsStreaming,
    "openai-responses": openai.types.responses.response_create_params.ResponseCreateParamsStreaming,
}


async def sent(model, api="openai", **options):
    assert (await ask(client_for(model.url, api, **options))).stop == "end"
    return model.requests[-1]


def fields_in(value):
    """Every (name, value) at any depth."""
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield name, item
        if isinstance(item, dict | list):
            yield from fields_in(item)


def values_of(request, *names):
    return [value for name, value in fields_in(request.json) if name in names]


def unrolled(validated):
    """Pydantic checks an Iterable only as it is read."""
    if isinstance(validated, dict):
        return {name: unrolled(item) for name, item in validated.items()}
    return validated if isinstance(validated, str | int | float) else [unrolled(item) for item in validated]


@on_uvloop
async def test_a_request_has_only_what_the_vendors_sdk_declares(model, api):
    model.say(Reply("Looking.", "Hm" if api != "openai" else "", [("read", {"path": "a"})]))
    client = client_for(model.url, api, steps=[user("See", PICTURE)], settings={"thinking": "low"})
    client.extend([answered((await ask(client)).message, Text("A picture:"), PICTURE)])
    await ask(client, forbid_tools=True)
    request = model.requests[-1]
    adapter = pydantic.TypeAdapter(SDK_TYPES[api])
    assert unrolled(adapter.validate_python(request.json)) == request.json
    assert request.body.count(PICTURE.data.encode()) == 2


@on_uvloop
async def test_a_plain_chat_request_has_no_extras(model):
    request = await sent(model, steps=[user("Note", "Hello")], tools=(), key="secret")
    assert request.headers["authorization"] == "Bearer secret"
    assert request.json == {
        "model": "m",
        "stream": True,
        "stream_options": {"include_usage": True},
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Note\n\nHello"},
        ],
    }


@on_uvloop
async def test_the_body_only_grows_and_is_the_same_however_it_was_built(model, api):
    steps = [user("Hello")]
    client = client_for(model.url, api, steps=steps)
    for step in range(40):
        model.say(Reply("On it.", f"Thought {step}", [("read", {"path": "a"})]))
        steps.append(answered((await ask(client)).message))
        client.extend(steps[-1:])
    await ask(client)
    bodies = [request.body for request in model.requests]
    assert all(later.startswith(body[:-2]) for body, later in itertools.pairwise(bodies))
    assert client.size == len(bodies[-1]) == int(model.requests[-1].headers["content-length"])
    assert (await sent(model, api, steps=steps)).body == bodies[-1]


@on_uvloop
async def test_extra_is_not_kept_and_forbidding_tools_keeps_the_prefix(model, api):
    client = client_for(model.url, api)
    await ask(client, extra=user("Summarise"), forbid_tools=True)
    await ask(client)
    summary, plain = model.requests
    assert summary.body.startswith(plain.body[:-2])
    assert (summary.prompt, plain.prompt) == ("Summarise", "Hello")
    assert summary.json["tool_choice"] in ("none", {"type": "none"})


@on_uvloop
async def test_clear_starts_the_conversation_again(model, api):
    client = client_for(model.url, api, steps=[user("Old", PICTURE), answered(said(CALL))], system="")
    client.clear()
    await ask(client, extra=user("Hello"))
    assert model.requests[0].body == (await sent(model, api, system="")).body
    assert client.estimated_tokens == client.size // 4


@on_uvloop
async def test_an_image_is_not_counted_by_its_base64(api):
    plain, pictured = (
        client_for("http://unused", api, steps=[user("See", *more)]) for more in ([], [PICTURE])
    )
    assert 1000 < pictured.estimated_tokens - plain.estimated_tokens < 2000


@on_uvloop
async def test_nothing_empty_or_malformed_is_sent(model, api):
    arguments = ["", "[1]", '{"a":', '{"a":"\\ud83d"}', '{"a":NaN}', "[" * 5000]
    odd = [Call("functions.read:0", "mcp.read!", given) for given in arguments[:1]]
    odd += [Call(f"{'x' * 80}{index}", "", given) for index, given in enumerate(arguments)]
    steps = [
        user(""),
        answered(said()),
        answered(said(Thinking("Only thought", {"signature": "s"}), Text(" \n"))),
        user("lone \ud83d", Image("image/tiff", "QUJD")),
        answered(said(Text(""), *odd), Text("")),
        Exchange("turn", 2, said(CALL), (ToolResult("turn", 2, CALL.id, ()),)),
        Exchange("turn", 3, said(CALL)),
    ]
    request = await sent(model, api, steps=steps, system=" ")
    assert all(value not in (None, "", []) for value in values_of(request, "content", "text", "output"))
    assert all(isinstance(json.loads(given), dict) for given in values_of(request, "arguments"))
    assert all(isinstance(given, dict) for given in values_of(request, "input") if api == "anthropic")
    assert set(values_of(request, "name")) == {"read", "mcp_read_", "unnamed"}
    assert b"Only thought" not in request.body and b"tiff" not in request.body
    ids = values_of(request, "id", "call_id", "tool_call_id", "tool_use_id")
    assert len(set(ids)) == 9 and CALL.id in ids
    assert all(ids.count(one) == 2 and len(one) <= 40 and one.isidentifier() for one in ids)


@on_uvloop
async def test_a_chat_model_gets_its_own_ids_back(model):
    reply = said(Call("functions.read:0", "read", "{}"), model="test/m")
    request = await sent(model, steps=[user("Hello"), answered(reply)])
    assert values_of(request, "id", "tool_call_id") == ["functions.read:0"] * 2


@on_uvloop
async def test_anthropic_gets_two_cache_markers_however_long_the_session(model):
    request = await sent(model, "anthropic", steps=[user("Hello"), answered(said(CALL))] * 10, key="secret")
    assert len(values_of(request, "cache_control")) == 2
    assert "cache_control" in request.json and "cache_control" in request.json["system"][0]
    assert request.headers["x-api-key"] == "secret"


@pytest.mark.parametrize(
    ("api", "label", "level", "expected"),
    [
        ("openai", "test/m", "default", {}),
        ("openai", "test/m", "off", {"reasoning_effort": "none"}),
        ("openai", "test/gpt-5-mini", "minimal", {"reasoning_effort": "minimal"}),
        ("openai", "test/gpt-5.5", "minimal", {"reasoning_effort": "low"}),
        ("openai", "test/gpt-4o", "minimal", {}),
        ("openai", "ollama/m", "minimal", {"reasoning_effort": "none"}),
        ("openai", "openrouter/m", "high", {"reasoning": {"effort": "high"}}),
        ("openai", "deepseek/m", "off", {"thinking": {"type": "disabled"}}),
        ("openai", "deepseek/m", "max", {"thinking": {"type": "enabled"}, "reasoning_effort": "max"}),
        ("openai-responses", "test/m", "default", {}),
        ("openai-responses", "test/m", "low", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("anthropic", "test/claude-opus-4-8", "default", {}),
        ("anthropic", "test/claude-sonnet-5-6", "default", SUMMARISED),
        ("anthropic", "test/claude-sonnet-5-6", "off", SUMMARISED | {"output_config": {"effort": "low"}}),
        ("anthropic", "test/claude-sonnet-5-5", "off", {"thinking": {"type": "between_tools"}}),
        ("anthropic", "test/claude-haiku-5-5", "off", {"thinking": {"type": "disabled"}}),
        ("anthropic", "test/claude-opus-4-6", "xhigh", SUMMARISED | {"output_config": {"effort": "high"}}),
        ("openai-responses", "test/gpt-6.2-sol", "default", {"reasoning": {"summary": "auto"}}),
        ("openai-responses", "test/gpt-6.2-sol", "off", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("openai-responses", "test/gpt-6-luna", "off", {"reasoning": {"effort": "none"}}),
        ("openai", "test/gpt-5-mini", "off", {"reasoning_effort": "minimal"}),
        ("openai", "test/gpt-5.5", "max", {"reasoning_effort": "xhigh"}),
        ("openai", "test/gpt-5.4-pro", "minimal", {"reasoning_effort": "medium"}),
        ("openai", "test/o3", "off", {"reasoning_effort": "low"}),
        ("openai", "ollama/gpt-oss:20b", "minimal", {"reasoning_effort": "low"}),
        ("anthropic", "test/claude-opus-5-5", "off", SUMMARISED | {"output_config": {"effort": "low"}}),
        ("anthropic", "test/claude-haiku-4-5", "off", {"thinking": {"type": "disabled"}}),
        (
            "anthropic",
            "test/claude-haiku-4-5",
            "max",
            {"thinking": {"type": "enabled", "budget_tokens": 6144}},
        ),
        (
            "anthropic",
            "test/claude-sonnet-4-6",
            "minimal",
            {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "low"}},
        ),
    ],
)
@on_uvloop
async def test_thinking_levels(model, api, label, level, expected):
    provider, name = label.split("/")
    await ask(client_for(model.url, api, provider=provider, model=name, settings={"thinking": level}))
    fields = ("thinking", "output_config", "reasoning", "reasoning_effort")
    assert {field: value for field, value in model.requests[0].json.items() if field in fields} == expected


@pytest.mark.parametrize("encoding", ["", "gzip", "zstd"])
@on_uvloop
async def test_compression_starts_at_a_threshold(model, encoding):
    assert "content-encoding" not in (await sent(model, compress=encoding)).headers
    request = await sent(model, compress=encoding, steps=[user("x" * THRESHOLD_BYTES)])
    assert request.headers.get("content-encoding", "") == encoding
    assert request.prompt == "x" * THRESHOLD_BYTES


@pytest.mark.parametrize(
    ("refusal", "is_about_compression"),
    [
        (Reply(status=415), True),
        (Reply(status=403, error="Blocked by policy."), True),
        (Reply(status=400, error="The request body is not valid JSON."), True),
        (Reply(status=400, error="No such tool."), False),
    ],
)
@on_uvloop
async def test_a_refused_compression_is_left_out_and_remembered_if_that_helps(
    model, tmp_path, refusal, is_about_compression
):
    async def encodings_sent():
        endpoint, before = endpoint_at(model.url, "anthropic", compress="gzip"), len(model.requests)
        with contextlib.closing(
            HttpModel(endpoint, TurnSettings(), refusals_folder=str(tmp_path)).client("", ())
        ) as client:
            client.extend([user("x" * THRESHOLD_BYTES)])
            await ask(client)
        return [request.headers.get("content-encoding") for request in model.requests[before:]]

    tries = ["gzip", None] if is_about_compression else ["gzip"]
    model.say(*[refusal] * len(tries))
    assert await encodings_sent() == tries
    model.say(refusal)
    assert await encodings_sent() == tries
    assert await encodings_sent() == tries[-1:]


def test_a_body_that_would_not_shrink_is_sent_as_it_is():
    noise = os.urandom(THRESHOLD_BYTES)
    assert framed(b"", [noise], len(noise), "gzip") == framed(b"", [noise], len(noise), "")
