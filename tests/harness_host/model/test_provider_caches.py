import pytest

from harness_host.model.client import HttpModel
from harness_host.model.completion import complete
from hotbed.errors import HotbedError
from hotbed.scripted import Reply
from hotbed.settings.config import parse_config
from hotbed.settings.declared import TurnSettings
from hotbed.settings.providers import endpoint_for
from tests.harness_host.model.rig import (
    APIS,
    READ,
    answered,
    ask,
    client_for,
    endpoint_at,
    on_uvloop,
    user,
)


def endpoint_of(label, config="", **env):
    keys = {"ANTHROPIC_API_KEY": "k", "OPENAI_API_KEY": "k"}
    return endpoint_for(
        label, keys | env, parse_config(config.encode(), "config.toml").providers, TurnSettings()
    )


@pytest.mark.parametrize("api", APIS)
@on_uvloop
async def test_tools_are_forbidden_for_a_summary_only_after_a_call(model, api):
    model.say(Reply("Let me look.", calls=[("read", {"path": "a"})]), "The summary.")
    assert await complete(client_for(model.url, api), max_retries=0) == "The summary."
    assert ["tool_choice" in request.json for request in model.requests] == [False, True]


@on_uvloop
async def test_a_providers_cache_lifetime_and_extra_fields_reach_the_request(model):
    async def sent(api, **fields):
        await ask(client_for(model.url, api, **fields))
        return model.requests[-1].json

    claude = await sent("anthropic", cache_ttl="1h", eager_tool_input=True, extra_body='{"speed":"fast"}')
    marker = {"type": "ephemeral", "ttl": "1h"}
    assert (claude["cache_control"], claude["system"][0]["cache_control"]) == (marker, marker)
    assert claude["tools"][0]["eager_input_streaming"] and claude["speed"] == "fast"
    assert (await sent("openai-responses", cache_ttl="12h"))["prompt_cache_options"] == {"ttl": "12h"}
    assert (await sent("openai", cache_ttl="24h"))["prompt_cache_retention"] == "24h"
    assert "x-session-id" not in model.requests[-1].headers
    routed = await sent("openai", cache_ttl="1h", provider="openrouter", model="anthropic/claude")
    assert (routed["cache_control"], model.requests[-1].headers["x-session-id"]) == (marker, "session")


@on_uvloop
async def test_the_threads_beta_joins_those_of_the_provider(model):
    endpoint = endpoint_at(model.url, "anthropic", continuation=True, headers=(("Anthropic-Beta", "own"),))
    client = HttpModel(endpoint, TurnSettings()).client("", [READ], continuing=True)
    client.extend([user("Hello")])
    reply = await ask(client)
    client.close()
    assert reply.message.kept and model.requests[0].headers["anthropic-beta"].startswith(
        "own,message-threads"
    )


@on_uvloop
async def test_a_gateway_that_drops_the_thread_later_is_noticed_by_its_token_count(model):
    endpoint = endpoint_at(model.url, "anthropic", continuation=True)
    client = HttpModel(endpoint, TurnSettings()).client("", [READ], continuing=True)
    client.extend([user("word " * 1000)])
    model.say("One.", "Two.", Reply("Blind.", input_tokens=12), "Three.")
    for _ in range(3):
        reply = await ask(client)
        client.extend([answered(reply.message), user("More")])
    client.close()
    assert reply.message.content[0].text == "Three."
    assert [request.continues for request in model.requests] == [False, True, True, False]


def test_only_a_vendors_own_address_is_assumed_to_take_its_newer_fields():
    assert endpoint_of("anthropic/m").continuation and endpoint_of("anthropic/m").eager_tool_input
    assert endpoint_of("openai-responses/m").continuation
    gateway = {"ANTHROPIC_BASE_URL": "https://api.anthropic.com.example"}
    assert not endpoint_of("anthropic/m", **gateway).continuation
    assert endpoint_of("anthropic/m", "[providers.anthropic]\ncontinuation = true", **gateway).continuation
    assert not endpoint_of("anthropic/m", "[providers.anthropic]\ncontinuation = false").continuation
    assert endpoint_of("anthropic/m").compress == "gzip"
    assert not endpoint_of("anthropic/m", **gateway).compress
    assert not endpoint_of("openai-responses/m").compress
    assert not endpoint_of("anthropic/m", "[providers.anthropic]\ncompress = ''").compress


@pytest.mark.parametrize(
    ("line", "complaint"),
    [("cache_ttl = '24h'", "cache_ttl can be 1h"), ("extra_body.messages = []", "cannot set messages")],
)
def test_a_provider_key_that_cannot_work_is_refused_by_name(line, complaint):
    with pytest.raises(HotbedError, match=complaint):
        endpoint_of("anthropic/m", f"[providers.anthropic]\n{line}")
