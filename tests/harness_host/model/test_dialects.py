"""What differs between the servers that offer one API."""

import json

import pytest

from harness_host.model.client import HttpModel
from hotbed.protocol.records import Image
from hotbed.scripted import Reply
from hotbed.settings.declared import TurnSettings
from hotbed.settings.profile import Dialect
from tests.harness_host.model.rig import (
    Heard,
    answered,
    ask,
    client_for,
    delta,
    endpoint_at,
    on_uvloop,
    sse,
    user,
)


def markers(request):
    return [json.dumps(message).count("cache_control") for message in request.json["messages"]]


@pytest.mark.parametrize(
    ("api", "fields"),
    [("anthropic", {"dialect": Dialect(marks_last_block=True)}), ("openai", {"model": "claude-x"})],
)
@on_uvloop
async def test_the_cache_marker_moves_to_each_requests_last_message(model, api, fields):
    model.say(Reply(calls=[("read", {"path": "a"})]))
    client = client_for(model.url, api, system="", **fields)
    client.extend([answered((await ask(client)).message)])
    await ask(client)
    await ask(client, extra=user("Sum up."), forbid_tools=True)
    assert list(map(markers, model.requests)) == [[1], [0, 0, 1], [0, 0, 0, 1]]
    assert not any("cache_control" in request.json for request in model.requests)


@pytest.mark.parametrize(
    ("api", "field"),
    [
        ("openai", "stream_options"),
        ("openai", "prompt_cache_key"),
        ("openai-responses", "prompt_cache_key"),
        ("anthropic", "cache_control"),
    ],
)
@on_uvloop
async def test_a_refused_field_is_left_out_and_remembered_once_that_helped(model, tmp_path, api, field):
    refusal = Reply(status=400, error=f"{field}: Extra inputs are not permitted")
    model.say(refusal, refusal, refusal)
    for _ in range(3):
        endpoint = endpoint_at(model.url, api, dialect=Dialect(cache_key=True))
        client = HttpModel(endpoint, TurnSettings(), "s", refusals_folder=str(tmp_path)).client("", ())
        client.extend([user("Hello")])
        await ask(client)
        client.close()
    assert [field in request.json for request in model.requests] == [True, False, True, False, False]


@on_uvloop
async def test_thinking_that_is_counted_only_in_the_total_is_output(model):
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 112}
    model.say(Reply(raw=sse(delta("stop", content="Hi") | {"usage": usage}, "[DONE]")))
    assert (await ask(client_for(model.url))).message.usage.output_tokens == 102


@on_uvloop
async def test_a_model_that_takes_only_text_is_sent_no_image(model):
    heard = Heard()
    await ask(
        client_for(model.url, steps=[user("See", Image("image/png", "AAAA"))], takes_images=False), heard
    )
    assert b"AAAA" not in model.requests[0].body and "takes only text" in heard.warnings[0]


@on_uvloop
async def test_a_renewed_token_reaches_a_turn_that_is_under_way(model, tmp_path):
    (token := tmp_path / "token").write_text("old")
    client = client_for(model.url, "anthropic", token_file=str(token))
    await ask(client)
    token.write_text("new")
    await ask(client)
    assert [request.headers["x-api-key"] for request in model.requests] == ["old", "new"]
