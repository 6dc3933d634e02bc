import http.server
import json
import threading

import pytest

from hotbed.errors import HotbedError
from hotbed.scripted import Reply
from hotbed.settings import parsing
from hotbed.settings.config import parse_config
from scripts import settings_reference
from tests.e2e.agent.user import bash, put
from tests.support.daemon import KEY

OTHER_KEY = "sk-other-0123456789abcdef"
PUBLISHED_DEFAULTS = {
    "HB_MODEL": "",
    "HB_FAST_MODEL": "",
    "HB_CONTEXT_WINDOW": 0,
    "HB_HARNESS_IN_PROCESS": True,
    "HB_HARNESS_IN_PROCESS_GRACE_MS": 120000,
    "HB_FIRST_EVENT_TIMEOUT_MS": 60000,
    "HB_IDLE_TIMEOUT_MS": 900000,
    "HB_TURN_TIMEOUT_MS": 7200000,
    "HB_STREAM_IDLE_TIMEOUT_MS": 300000,
    "HB_QUEUE_WORKER_CONCURRENCY": 32,
    "HB_STANDBY": True,
    "HB_STANDBY_MAX": 8,
    "HB_STANDBY_TTL_MS": 900000,
    "HB_FORK_SERVER": True,
    "HB_SESSION_CACHE": True,
    "HB_SESSION_CACHE_MAX_ENTRIES": 8,
    "HB_SESSION_CACHE_MAX_BYTES": 134217728,
    "HB_STATUS_FILE": "",
}


def refusal(user, **caller):
    status, document = user.daemon.request(
        "POST", f"/v1/sessions/{user.session}/turns", {"text": "hello", **caller}
    )
    assert 400 <= status < 500
    return document["error"]["message"]


@pytest.mark.parametrize(("variable", "default"), PUBLISHED_DEFAULTS.items())
def test_a_setting_is_a_variable_and_a_config_key_with_its_published_default(variable, default):
    name = variable.removeprefix("HB_").lower()
    assert (parsing.TURN | parsing.DAEMON)[name].default == default
    assert parsing.from_environment({variable: " "}) == {}
    spellings = {
        bool: {"0": False, " False ": False, "OFF": False, "1": True, "true": True, "On": True},
        int: {" 7 ": 7},
        str: {" /a/b ": "/a/b"},
    }
    for spelling, value in spellings[type(default)].items():
        assert parsing.from_environment({variable: spelling}) == {name: value}
        for line in (f'{variable} = "{spelling}"', f"\ufeff{name} = {json.dumps(value)}\r\n"):
            assert parse_config(line.encode(), "config.toml").values == {name: value}
    for nonsense in () if default == "" else ("maybe", "-1", "1.5"):
        with pytest.raises(HotbedError, match=variable):
            parsing.from_environment({variable: nonsense})


def test_the_reference_page_is_current():
    page = settings_reference.PAGE.read_text("utf-8")
    assert page == settings_reference.regenerated(page), "run python -m scripts.settings_reference"


def test_a_bad_value_is_refused_by_name_wherever_it_comes_from(user):
    assert "HB_STANDBY in the environment" in refusal(user, env={"HB_STANDBY": "maybe"})
    assert "HB_FAST_MODEL" in refusal(user, env={"HB_FAST_MODEL": "nowhere/haiku"})
    assert "OPENAI_BASE_URL" in refusal(user, env={"OPENAI_BASE_URL": "not a url"})
    assert "Did you mean max_steps" in refusal(user, settings={"max_step": 1})
    for text, cause in [
        ('thinking = "hard"', "one of default"),
        ("model = openai/x", "line 1"),
        ('[[hooks]]\nevent = "start"\ncommand = "true"', "hooks[0].event"),
        ("[providers.mine]", "base_url"),
    ]:
        user.configure(text)
        assert "config.toml" in (message := refusal(user))
        assert cause in message


def test_the_daemon_refuses_to_start_on_a_bad_value(unstarted):
    done = unstarted(HB_STANDBY_MAX="lots").cli("serve")
    assert (done.returncode, "HB_STANDBY_MAX" in done.stderr) == (2, True)


def test_request_beats_session_beats_environment_beats_workspace_beats_config(user, workspace):
    def mode():
        return user.turn().payloads("run_started")[0]["permission_mode"]

    user.configure('permission_mode = "ask"')
    assert mode() == "ask"
    put(workspace / ".hotbed" / "config.toml", 'permission_mode = "read-only"')
    user.daemon.cli("trust", cwd=workspace)
    assert mode() == "read-only"
    user.env["HB_PERMISSION_MODE"] = "full"
    del user.session  # it began in a narrower mode
    assert mode() == "full"
    user.session = user.daemon.session(workspace=str(workspace), permission_mode="ask")
    assert mode() == "ask"
    user.settings["permission_mode"] = "workspace"
    assert mode() == "workspace"


def test_the_callers_shell_applies_to_its_turn_and_a_daemon_wide_difference_is_reported(
    user, model, workspace
):
    model.say(Reply(calls=[bash("env")]))
    shell = {"OPENAI_API_KEY": OTHER_KEY, "COPY": OTHER_KEY, "VIRTUAL_ENV": "/a/venv", "HB_STANDBY_MAX": 5}
    env = user.env | shell | {"HB_HARNESS_IN_PROCESS": " Off "}
    done = user.daemon.cli("run", "--json", "hello", env=env, cwd=workspace)
    payloads = {event["event_type"]: event["payload"] for event in map(json.loads, done.stdout.splitlines())}
    assert payloads["run_started"]["harness_in_process"] is False
    assert "HB_STANDBY_MAX" in payloads["warning"]["message"]
    assert model.requests[0].headers["Authorization"] == f"Bearer {OTHER_KEY}"
    assert "VIRTUAL_ENV=/a/venv" in user.sent
    assert "API_KEY" not in user.sent
    assert "COPY=" not in user.sent


def test_the_daemons_key_stays_with_the_daemons_server(user, model):
    own = user.daemon.model
    user.turn(env={"OPENAI_BASE_URL": f"{model.url}/v1"})
    assert "Authorization" not in model.requests[-1].headers
    user.turn(env={"OPENAI_BASE_URL": f"{own.url}/v1/"})
    assert own.requests[-1].headers["Authorization"] == f"Bearer {KEY}"


def test_variables_are_read_as_the_vendors_sdks_read_them(user, model):
    user.env |= {"OPENAI_ORG_ID": "org-1", "ANTHROPIC_AUTH_TOKEN": OTHER_KEY, "ANTHROPIC_API_KEY": ""}
    for api in ("openai", "openai-responses", "anthropic"):
        user.turn(settings={"model": f"{api}/vendor/name"})
    chat, responses, messages = model.requests
    assert (chat.path, responses.path, messages.path) == (
        "/v1/chat/completions",
        "/v1/responses",
        "/v1/messages",
    )
    assert (chat.json["model"], chat.headers["OpenAI-Organization"]) == ("vendor/name", "org-1")
    assert messages.headers["Authorization"] == f"Bearer {OTHER_KEY}"
    assert "x-api-key" not in messages.headers


def test_a_named_provider_has_its_own_address_key_and_headers_which_tools_never_show(user, model, workspace):
    token = "gateway-0123456789"
    user.configure(f"""[providers.mine]
base_url = "{model.url}"
api = "anthropic"
api_key_env = "MY_KEY"
headers = {{ X-Gateway-Auth = "Bearer {token}" }}
""")
    user.env |= {"MY_KEY": OTHER_KEY, "HB_MODEL": "mine/m"}
    put(workspace / "notes", f"{OTHER_KEY} {token}")
    assert user.calling(bash("cat notes; echo $MY_KEY"))[0].strip() == "[redacted] [redacted]"
    assert model.requests[0].headers["x-api-key"] == OTHER_KEY
    assert model.requests[0].headers["X-Gateway-Auth"] == f"Bearer {token}"


def test_a_table_without_an_address_adjusts_a_built_in_provider(user, model):
    user.configure('[providers.openai]\nheaders = { X-Team = "red" }')
    user.turn()
    assert (model.requests[0].headers["X-Team"], model.requests[0].headers["Authorization"]) == (
        "red",
        f"Bearer {KEY}",
    )


class Ollama(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/api/tags" else 404)
        self.end_headers()
        self.wfile.write(json.dumps({"models": [{"name": name} for name in self.server.names]}).encode())

    def do_POST(self):
        self.server.asked = (
            self.path,
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"],
        )
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'data: {"choices":[{"delta":{"content":"hi"},"finish_reason":"stop"}]}\n\n')


def test_without_a_model_the_keys_decide_then_ollama_and_then_a_message_says_what_to_do(serve, model):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ollama) as ollama:
        ollama.names = ["nomic-embed-text"]
        threading.Thread(target=ollama.serve_forever, args=(0.01,), daemon=True).start()
        daemon = serve(HB_MODEL=None, OPENAI_API_KEY=None, OLLAMA_HOST=f"127.0.0.1:{ollama.server_port}")
        done = daemon.cli("run", "hello")
        assert (done.returncode > 0, "Run `hotbed login`" in done.stderr) == (True, True)
        ollama.names.append("qwen3:8b")
        assert daemon.turn(daemon.session()).text == "hi"
        assert ollama.asked == ("/v1/chat/completions", "qwen3:8b")
        daemon.turn(daemon.session(), env={"ANTHROPIC_API_KEY": KEY})
        assert model.requests[0].path == "/v1/messages"
        ollama.shutdown()


def test_a_mistyped_variable_gets_a_warning_and_a_strangers_does_not(user, workspace):
    done = user.daemon.cli("run", "hello", env=user.env | {"HB_STANBY": 0, "HB_DEBUG": 1}, cwd=workspace)
    assert (done.returncode, done.stderr) == (
        0,
        "warning: HB_STANBY is not a setting. Did you mean HB_STANDBY?\n",
    )


def test_each_new_session_has_the_settings_of_its_own_moment(user, workspace):
    def mode_of_new_session():
        user.session = user.daemon.session(workspace=str(workspace), **user.caller)
        return user.turn().payloads("run_started")[0]["permission_mode"]

    user.configure('permission_mode = "ask"')
    assert mode_of_new_session() == mode_of_new_session() == "ask"
    user.configure('permission_mode = "read-only"')
    assert mode_of_new_session() == "read-only"
    user.env["HB_PERMISSION_MODE"] = "full"
    assert mode_of_new_session() == "full"
