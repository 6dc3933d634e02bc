"""The built-in providers, by name and with their usual variables, against stand-ins on loopback."""

import base64
import contextlib
import itertools
import json
import re
import threading
from urllib.parse import parse_qs

import anthropic
import pytest

from hotbed.scripted import Reply
from tests.support.daemon import KEY, PATIENCE_S, eventually, running_daemon
from tests.support.fixtures import for_the_module
from tests.support.vendor_server import vendor_server

MARKER = {"type": "ephemeral"}


shared = for_the_module(running_daemon, HB_MODEL=None, OPENAI_API_KEY=None)


@pytest.fixture
def server():
    with vendor_server() as server:
        yield server


def turn(daemon, model, env, session=None):
    done = daemon.turn(session or daemon.session(), env=env, settings={"model": model})
    assert done.outcome == "success", done.events[-1]
    return done.events[-1]["payload"]


@pytest.mark.parametrize(
    ("provider", "variables", "ending", "path", "header"),
    [
        ("gemini", "GOOGLE_API_KEY GEMINI_BASE_URL", "", "/v1beta/openai/chat/completions", "authorization"),
        ("xai", "XAI_API_KEY XAI_BASE_URL", "/v1", "/v1/responses", "authorization"),
        ("groq", "GROQ_API_KEY GROQ_BASE_URL", "", "/openai/v1/chat/completions", "authorization"),
        ("vllm", "VLLM_API_KEY VLLM_BASE_URL", "", "/v1/chat/completions", "authorization"),
        (
            "azure",
            "AZURE_OPENAI_API_KEY AZURE_OPENAI_ENDPOINT",
            "/openai/deployments/m/chat/completions?api-version=2025-01-01",
            "/openai/v1/responses",
            "api-key",
        ),
    ],
)
def test_a_provider_gets_its_key_at_its_own_path(shared, server, provider, variables, ending, path, header):
    turn(shared, f"{provider}/m", dict(zip(variables.split(), (KEY, server.url + ending), strict=True)))
    [request] = server.prompts
    assert (request.path, request.headers[header].removeprefix("Bearer ")) == (path, KEY)


def test_mistral_gets_only_its_own_fields_and_ids_and_its_thinking_back(shared, server):
    session = shared.session()
    shared.model.say(Reply(calls=[("bash", {"command": "true"})]), "Done.")
    turn(shared, "openai/m", {}, session)
    entry = {"id": "m-1", "aliases": ["m"], "max_context_length": 262_144}
    server.documents["/v1/models"] = {"data": [entry]}
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    answer = [thought, {"type": "text", "text": "Yes"}]
    server.replies.append(
        [json.dumps({"choices": [{"delta": {"content": answer}, "finish_reason": "stop"}]})]
    )
    env = {"MISTRAL_API_KEY": KEY, "MISTRAL_BASE_URL": f"{server.url}/v1"}
    ended = [turn(shared, "mistral/m", env, session) for _ in range(2)]
    assert ended[0]["context"]["window"] == 262_144
    body = server.prompts[-1].json
    assert body.keys() == {"model", "stream", "prompt_cache_key", "tools", "messages"}
    [call_id] = (message["tool_call_id"] for message in body["messages"] if message["role"] == "tool")
    assert re.fullmatch("[A-Za-z0-9]{9}", call_id)
    assert body["messages"][-2]["content"] == answer


def test_listings_give_windows_limits_capabilities_and_prices(shared, server):
    routed = {
        "id": "maker/wide",
        "context_length": 2_000_000,
        "top_provider": {"max_completion_tokens": 9000},
        "architecture": {"input_modalities": ["text"]},
        "supported_parameters": ["tools"],
        "pricing": {"prompt": "0.0000003", "completion": "0.0000012", "input_cache_read": "nan"},
    }
    odd = {"id": "maker/odd", "context_length": "long", "pricing": {"prompt": "-1", "completion": "-1"}}
    gemini = {"name": "models/g", "inputTokenLimit": 1_048_576, "outputTokenLimit": 65_536, "thinking": True}
    server.documents |= {
        "/v1/models": {"data": [routed, odd, {"id": "maker/no-tools", "supported_parameters": []}]},
        "/v1beta/models": {"models": [gemini, {"name": "models/e", "supportedGenerationMethods": ["x"]}]},
    }
    env = {"OPENROUTER_BASE_URL": f"{server.url}/v1", "GEMINI_BASE_URL": server.url, "GEMINI_API_KEY": KEY}
    listed = shared.call("POST", "/v1/models", {"env": env | {"HB_MODEL": "gemini/g"}})["models"]
    found = {model.pop("model"): list(model.values()) for model in listed}
    assert {name: facts for name, facts in found.items() if name.startswith(("gemini", "openrouter"))} == {
        "openrouter/maker/odd": [None] * 5,
        "openrouter/maker/wide": [2_000_000, 9000, False, False, {"input": 0.3, "output": 1.2}],
        "gemini/g": [1_048_576, 65_536, None, True, None],
    }
    [native] = (request for request in server.received if request.path.startswith("/v1beta/models"))
    assert (native.headers["x-goog-api-key"], "authorization" in native.headers) == (KEY, False)

    assert turn(shared, "wide", env | {"HB_THINKING": "high"})["context"]["window"] == 2_000_000
    assert not server.prompts[0].json.keys() & {"reasoning", "max_tokens"}
    status, refusal = shared.request(
        "POST", "/v1/settings", {"workspace": "/", "env": env | {"HB_MODEL": "maker"}}
    )
    assert status == 400 and "openrouter/maker/odd" in refusal["error"]["message"]


def test_with_no_model_set_a_running_ollama_comes_before_the_providers_after_it(shared, server):
    def default_with(*providers):
        env = {"OLLAMA_HOST": server.url}
        for name in providers:
            env |= {f"{name}_API_KEY": KEY, f"{name}_BASE_URL": shared.model.url}
        return shared.call("POST", "/v1/settings", {"workspace": "/", "env": env})["model"].partition("/")[0]

    assert default_with("GROQ") == "groq"
    server.documents["/api/tags"] = {"models": [{"name": "qwen3:8b"}]}
    server.documents["/api/show"] = {"capabilities": ["completion", "tools"]}
    assert default_with("GEMINI", "XAI", "GROQ", "MISTRAL") == "ollama"
    assert default_with("GROQ", "DEEPSEEK") == "deepseek"


def test_a_picker_asks_no_hosted_provider_but_the_one_in_use(shared, server):
    env = {"HTTP_PROXY": server.url, "HB_MODEL": "xai/m", "XAI_API_KEY": "xai", "GROQ_API_KEY": "groq"}
    env |= {"XAI_BASE_URL": "http://used.example/v1", "GROQ_BASE_URL": "http://unused.example"}
    listed = shared.call("POST", "/v1/models", {"env": env, "check": False})["models"]
    assert "groq/openai/gpt-oss-120b" in [each["model"] for each in listed]
    asked = {(request.path, request.headers.get("authorization")) for request in server.received}
    assert asked == {("http://used.example/v1/models", "Bearer xai")}


def test_custom_headers_are_sent_and_kept_from_commands(shared):
    shared.model.reset()
    shared.model.say(Reply(calls=[("bash", {"command": "env"})]), "Done.")
    env = {"ANTHROPIC_CUSTOM_HEADERS": "X-Team: a: b\r\n\nX-Gateway-Key: 0123456789abcdef\n"}
    turn(shared, "anthropic/m", env)
    first, second = shared.model.requests
    assert (first.headers["x-team"], first.headers["x-gateway-key"]) == ("a: b", "0123456789abcdef")
    assert "PATH=" in second.tool_results[0] and "X-Team" not in second.tool_results[0]


def assert_the_sdk_sends_the_same(server, client, model, key_header):
    ours = server.prompts[-1]
    assert "cache_control" not in ours.json
    marked = [
        block for message in ours.json["messages"] for block in message["content"] if "cache_control" in block
    ]
    assert marked == [ours.json["messages"][-1]["content"][-1]] and marked[0]["cache_control"] == MARKER
    fields = {name: value for name, value in ours.json.items() if name != "anthropic_version"}
    with client:
        list(client.messages.create(**fields | {"model": model}))
    theirs = server.prompts[-1]
    assert (ours.path, ours.json.keys()) == (theirs.path, theirs.json.keys())
    # The SDK asks for a newer version of the API, which Bedrock lacks for older models.
    assert fields.items() <= theirs.json.items()
    assert ours.headers[key_header].split()[-1] == theirs.headers["authorization"].split()[-1]


def test_bedrock_is_called_with_a_token_that_the_aws_profile_signs(shared, server, tmp_path):
    profile = "[profile work]\nregion = eu-west-1\naws_access_key_id = AKIDTEST\naws_secret_access_key = s\n"
    (tmp_path / "config").write_text(profile)
    env = {"AWS_CONFIG_FILE": str(tmp_path / "config"), "ANTHROPIC_BEDROCK_BASE_URL": server.url}
    model, session = "global.anthropic.claude-sonnet-4-6", shared.session()
    for _ in range(2):
        turn(shared, f"bedrock/{model}", env | {"AWS_PROFILE": "work"}, session)
    token = server.prompts[-1].headers["x-api-key"]
    signed = parse_qs(base64.b64decode(token.removeprefix("bedrock-api-key-")).decode())
    assert re.fullmatch(r"AKIDTEST/\d+/eu-west-1/bedrock/aws4_request", signed["X-Amz-Credential"][0])
    assert signed["X-Amz-Expires"] == ["3600"]
    client = anthropic.AnthropicBedrockMantle(
        api_key=token, base_url=f"{server.url}/anthropic", aws_region="r"
    )
    assert_the_sdk_sends_the_same(server, client, model, "x-api-key")


def test_vertex_gets_a_token_that_is_renewed_while_no_turn_waits(shared, server, tmp_path):
    numbers, lives = itertools.count(1), iter([1])
    server.documents["/token"] = lambda: {
        "access_token": f"t{next(numbers)}",
        "expires_in": next(lives, 3600) + 1,
    }
    (tmp_path / "subject").write_text("subject")
    account = {
        "type": "external_account",
        "audience": "//iam.googleapis.com/a",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{server.url}/token",
        "credential_source": {"file": str(tmp_path / "subject")},
    }
    (tmp_path / "account.json").write_text(json.dumps(account))
    env = {
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "account.json"),
        "ANTHROPIC_VERTEX_BASE_URL": f"{server.url}/v1",
        "ANTHROPIC_VERTEX_PROJECT_ID": "shop",
        "CLOUD_ML_REGION": "us-east5",
        "HB_MODEL": f"vertex/{(model := 'claude-sonnet-4-5@20250929')}",
    }
    session = shared.session(env=env)
    shared.primed(session)
    eventually(lambda: any(path.read_text() == "t2" for path in (shared.home / "cloud-tokens").glob("[!.]*")))
    done = shared.turn(session, env=env)
    assert done.outcome == "success" and server.prompts[0].headers["authorization"] == "Bearer t2"
    assert "miss=" not in shared.ttft(done.input_id)
    client = anthropic.AnthropicVertex(
        region="us-east5", project_id="shop", access_token="t2", base_url=f"{server.url}/v1"
    )
    assert_the_sdk_sends_the_same(server, client, model, "authorization")


def test_a_turn_waits_for_the_catalogue_and_a_distant_list_only_before_it_would_compact(serve, server):
    listing, may_list = "http://gateway.example/v1/models", threading.Event()
    listed = {"data": [{"id": "claude-sonnet-4-6", "context_length": 600_000}]}
    server.documents[listing] = lambda: may_list.wait(PATIENCE_S) and listed
    env = {"OPENAI_BASE_URL": "http://gateway.example/v1", "HTTP_PROXY": server.url}
    env |= {"HB_MODEL": "openai/claude-sonnet-4-6", "HB_CATALOGUE_FILE": None}
    daemon = serve(**env)
    with contextlib.closing(daemon.begin(daemon.session())) as stream:
        stream.until("output_delta")
    large = daemon.begin(daemon.session(), "word " * 150_000)
    large.until("run_started")
    may_list.set()
    large.finish()
    assert large.payloads("run_completed")[0]["context"]["window"] == 600_000

    assert len(list((daemon.home / "models").rglob("*.json"))) == 2
    assert turn(daemon, "openai/claude-opus-4-6", {})["context"]["window"] == 1_000_000
    assert [request.path for request in server.received if request.method == "GET"] == [listing]


def test_an_update_brings_output_limits_and_capabilities_and_a_bad_one_changes_nothing(
    shared, server, tmp_path
):
    described = {
        "limit": {"context": 90_000, "output": 5000},
        "modalities": {"input": ["text"]},
        "reasoning": False,
    }
    models = {"claude-new": described, "odd": {"limit": "none"}}
    server.documents["/api.json"] = {"anthropic": {"name": "Anthropic", "models": models}}
    env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url, "HB_MODEL": "anthropic/claude-new"}

    def window_and_limit():
        return turn(shared, "anthropic/claude-new", env)["context"]["window"], server.prompts[-1].json[
            "max_tokens"
        ]

    assert window_and_limit() == (128_000, 32_000)
    updated = shared.cli("models", "--update", "--from", f"{server.url}/api.json")
    assert updated.stdout == "Saved the limits and capabilities of 1 model.\n"
    assert window_and_limit() == (90_000, 5000)

    (page := tmp_path / "page.html").write_text("<html>Log in to use this network</html>")
    for source, cause in (
        (page, "not the database"),
        (f"{server.url}/none", "404"),
        (tmp_path / "none", "No such"),
    ):
        refused = shared.cli("models", "--update", "--from", str(source), check=False)
        assert refused.returncode and cause in refused.stderr
    [listed] = (
        each for each in shared.call("POST", "/v1/models", {"env": env})["models"] if "new" in each["model"]
    )
    assert (listed["max_output_tokens"], listed["images"], listed["reasoning"]) == (5000, False, False)
