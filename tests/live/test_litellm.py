"""Claude behind LiteLLM's proxy, over each of the three APIs. The scripted model stands in for Anthropic."""

import json
import secrets

import pytest

from hotbed.scripted import Reply, ScriptedModel
from tests.live import gateways

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]
CLAUDE, ALIAS = "claude-sonnet-4-6", "team-model"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    key = f"sk-{secrets.token_hex(32)}"
    with ScriptedModel() as upstream:
        route = {"model": f"anthropic/{CLAUDE}", "api_base": upstream.url, "api_key": "unused"}
        routes = dict.fromkeys((CLAUDE, ALIAS), route)
        with gateways.litellm(tmp_path_factory.mktemp("litellm"), upstream.url, key, routes) as server:
            server.upstream = upstream
            server.env = {
                "OPENAI_BASE_URL": f"{server.url}/v1",
                "OPENAI_API_KEY": key,
                "ANTHROPIC_BASE_URL": server.url,
                "ANTHROPIC_API_KEY": key,
            }
            yield server


def turn_with_a_call(serve, gateway, model):
    gateway.upstream.reset()
    gateway.upstream.say(Reply(calls=[("bash", {"command": "echo made"})]), "It is made.")
    daemon = serve(**gateway.env, HB_MODEL=model, HB_MAX_RETRIES="0")
    turn = daemon.turn(daemon.session())
    assert (turn.outcome, turn.text) == ("success", "It is made."), turn.events[-1]
    return gateway.upstream.requests


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic"])
def test_each_request_to_claude_is_cached_up_to_its_end(serve, gateway, provider):
    for request in turn_with_a_call(serve, gateway, f"{provider}/{CLAUDE}"):
        body = request.json
        assert "cache_control" in body or "cache_control" in body["messages"][-1]["content"][-1], body[
            "messages"
        ]
        assert json.dumps(body["messages"][:-1]).count("cache_control") == 0


def test_responses_works_where_the_name_does_not_show_that_it_is_claude(serve, gateway):
    assert "made" in turn_with_a_call(serve, gateway, f"openai-responses/{ALIAS}")[-1].tool_results[0]


def test_login_checks_the_key_and_finds_the_models(serve, gateway):
    daemon = serve(HB_MODEL=None, OPENAI_API_KEY=None, OPENAI_BASE_URL=None)
    login = ("login", "openai", "--url", gateway.url, "--key-stdin", "--model", "sonnet")
    assert daemon.cli(*login, stdin=None, input="sk-wrong").returncode == 1
    done = daemon.cli(*login, stdin=None, input=gateway.env["OPENAI_API_KEY"])
    assert f"New sessions use openai/{CLAUDE}." in done.stderr
    assert daemon.turn(daemon.session()).outcome == "success"
