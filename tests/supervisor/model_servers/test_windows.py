"""Where a model's window comes from. The stand-in answers as Ollama 0.24 and llama-server do in tests/live."""

import contextlib
import http.server
import json
import threading

import pytest

from hotbed.settings.profile import Endpoint
from supervisor.model_servers.cache import worth_asking
from tests.support.daemon import eventually, running_daemon
from tests.support.fixtures import for_the_module


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.answer(self.server.get(self.path))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append(self.path)
        if self.path == "/v1/chat/completions":
            event = {"choices": [{"delta": {"content": "compatible"}, "finish_reason": "stop"}]}
            self.answer(f"data: {json.dumps(event)}\n\n".encode(), "text/event-stream")
        elif self.path == "/api/chat":
            lines = "".join(f"{json.dumps(line)}\n" for line in self.server.chat(body))
            self.answer(lines.encode(), "application/x-ndjson")
        else:
            self.answer(self.server.post(self.path, body))

    def answer(self, document, kind="application/json"):
        self.send_response(404 if document is None else 200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(document if isinstance(document, bytes) else json.dumps(document).encode())

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.asked, self.documents = [], {}

    def get(self, path):
        return self.documents.get(path)

    def post(self, path, body):
        return None


class Ollama(Server):
    def __init__(self):
        super().__init__()
        self.default, self.trained, self.parameters, self.loaded = 4096, 131_072, "", 0
        self.capabilities = {"m:latest": ["completion", "tools"]}
        self.chats, self.messages, self.may_load = [], [], threading.Event()
        self.may_load.set()

    def get(self, path):
        running = [{"name": "m:latest", "context_length": self.loaded}] if self.loaded else []
        pulled = [{"name": name} for name in self.capabilities]
        return {"/api/ps": {"models": running}, "/api/tags": {"models": pulled}}.get(path)

    def post(self, path, body):
        if path == "/api/generate":
            self.may_load.wait()
            self.loaded = min(self.default, self.trained)
            return {"done": True}
        return {
            "parameters": self.parameters,
            "model_info": {"general.architecture": "llama", "llama.context_length": self.trained},
            "capabilities": self.capabilities.get(body["model"]),
        }

    def chat(self, body):
        self.chats.append(body)
        self.loaded = body["options"]["num_ctx"]
        messages = self.messages.pop(0) if self.messages else [{"content": "native"}]
        ending = {"done": True, "done_reason": "stop", "prompt_eval_count": 70, "eval_count": 3}
        return [*({"message": message, "done": False} for message in messages), ending]

    @property
    def windows(self):
        return {chat["options"]["num_ctx"] for chat in self.chats}


@contextlib.contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def ollama():
    with serving(Ollama()) as server:
        yield server


@pytest.fixture
def server():
    with serving(Server()) as server:
        yield server


shared = for_the_module(running_daemon, HB_MODEL=None, OPENAI_API_KEY=None)


def turn(daemon, **env):
    return daemon.turn(daemon.session(env=env), env=env)


def checks(daemon, name, **env):
    report = daemon.call("POST", "/v1/doctor", {"workspace": str(daemon.workspace), "env": env})
    return [check for check in report["checks"] if check["name"] == name]


@pytest.mark.parametrize(
    ("has", "env", "window"),
    [
        ({}, {}, 32_768),
        ({"trained": 8192}, {}, 8192),
        ({"loaded": 4096}, {}, 32_768),
        ({"loaded": 12_000}, {}, 12_000),
        ({"default": 65_536}, {}, 65_536),
        ({"default": 10_000}, {}, 10_000),
        ({"parameters": 'stop    "x"\nnum_ctx     4096'}, {}, 4096),
        ({}, {"OLLAMA_CONTEXT_LENGTH": "4096"}, 4096),
        ({"loaded": 12_000}, {"HB_CONTEXT_WINDOW": "50000"}, 50_000),
        ({"trained": 8192}, {"HB_CONTEXT_WINDOW": "50000"}, 8192),
    ],
)
def test_ollama_is_asked_for_the_users_window_or_else_one_fit_for_work(shared, ollama, has, env, window):
    vars(ollama).update(has)
    assert turn(shared, OLLAMA_HOST=ollama.url, **env).text == "native"
    assert ollama.windows == {window}
    assert (ollama.chats[0]["truncate"], ollama.chats[0]["shift"]) == (False, False)


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic"])
def test_an_ollama_under_another_providers_name_gets_its_own_api_too(shared, ollama, provider):
    addresses = {"OPENAI_BASE_URL": f"{ollama.url}/v1", "ANTHROPIC_BASE_URL": ollama.url}
    assert turn(shared, HB_MODEL=f"{provider}/m", **addresses).text == "native"


def test_the_fast_model_shares_the_window_when_it_is_the_same_model(shared, ollama):
    ollama.default = 65_536
    turn(shared, OLLAMA_HOST=ollama.url, HB_FAST_MODEL="openai/m", OPENAI_BASE_URL=ollama.url)
    eventually(lambda: len(ollama.chats) == 2)  # the title
    assert ollama.windows == {65_536}


def test_a_large_main_models_window_does_not_inflate_a_small_one(shared, ollama):
    env = {"HB_MODEL": "openai/scripted", "HB_CONTEXT_WINDOW": "120000", "HB_FAST_MODEL": "ollama/m"}
    turn(shared, OLLAMA_HOST=ollama.url, **env)
    assert eventually(lambda: ollama.windows) == {32_768}


def test_thinking_calls_and_results_make_the_round_trip(shared, ollama):
    (shared.workspace / "é.txt").write_text("inside\n")
    call = {"function": {"name": "read", "arguments": {"path": "é.txt"}}}
    ollama.messages.append([{"thinking": "Look"}, {"thinking": " first"}, {"tool_calls": [call]}])
    done = turn(shared, OLLAMA_HOST=ollama.url)
    reply, result = ollama.chats[1]["messages"][-2:]
    assert (reply["thinking"], reply["tool_calls"][0]["function"]) == ("Look first", call["function"])
    assert (result["tool_name"], result["tool_call_id"]) == ("read", reply["tool_calls"][0]["id"])
    assert "inside" in result["content"]
    assert done.events[-1]["payload"]["usage"]["input_tokens"] == 140


def test_the_next_turn_is_primed_and_asks_the_server_nothing(shared, ollama):
    env = {"OLLAMA_HOST": ollama.url}
    session = shared.session(env=env)
    shared.turn(session, env=env)
    shared.primed(session)
    ollama.asked.clear()
    assert shared.turn(session, env=env).payloads("run_claimed") == [{"start": "primed"}]
    assert ollama.asked == ["/api/chat"]


def test_a_turn_can_be_cancelled_while_ollama_loads(shared, ollama):
    ollama.may_load.clear()
    env = {"OLLAMA_HOST": ollama.url}
    session = shared.session(env=env)
    assert "/api/generate" not in ollama.asked
    input_id = shared.submit(session, env=env)
    eventually(lambda: "/api/generate" in ollama.asked)
    shared.call("POST", f"/v1/sessions/{session}/cancel", {"input_id": input_id})
    assert shared.follow(session, input_id).finish().outcome == "cancelled"
    ollama.may_load.set()
    assert not ollama.chats


def test_an_ollama_that_starts_after_the_session_is_still_recognised(shared):
    late = Ollama()
    late.server_close()
    env = {"HB_MODEL": "ollama/m", "OLLAMA_HOST": late.url}
    session = shared.session(env=env)
    http.server.ThreadingHTTPServer.__init__(late, late.server_address, Handler)
    with serving(late):
        assert shared.turn(session, env=env).text == "native"


def test_discovery_skips_models_without_tools(shared, ollama):
    ollama.capabilities = {"chatty:latest": ["completion"]}
    (check,) = checks(shared, "model", OLLAMA_HOST=ollama.url)
    assert "none of its models can call tools (chatty:latest)" in check["detail"]
    ollama.capabilities["m:latest"] = ["completion", "tools"]
    turn(shared, OLLAMA_HOST=ollama.url)
    assert ollama.chats[0]["model"] == "m:latest"


LM_STUDIO = {"models": [{"loaded_instances": [{"id": "m", "config": {"context_length": 9000}}]}]}


@pytest.mark.parametrize(
    ("listed", "further", "source"),
    [
        ({"id": "any.gguf", "owned_by": "llamacpp", "meta": {"n_ctx": 9000}}, {}, "meta.n_ctx"),
        (
            {"id": "any.gguf", "owned_by": "llamacpp", "meta": {"n_ctx_train": 99_000}},
            {"/props": {"default_generation_settings": {"n_ctx": 9000}}},
            "n_ctx",
        ),
        ({"id": "m", "max_model_len": 9000}, {}, "max_model_len"),
        ({"id": "m", "owned_by": "organization_owner"}, {"/api/v1/models": LM_STUDIO}, "context_length"),
    ],
)
def test_doctor_shows_the_window_that_a_server_lists(shared, server, listed, further, source):
    server.documents = {"/v1/models": {"data": [listed]}, **further}
    (check,) = checks(shared, "window", HB_MODEL="openai/m", OPENAI_BASE_URL=server.url)
    assert f"9,000 tokens, which is the server's `{source}`" in check["detail"]


@pytest.mark.parametrize(
    "answer",
    [None, b"<html>", b"[" * 100_000, {"data": [{"id": "m", "max_model_len": -1}]}, {"models": 1}],
    ids=range(5),
)
def test_a_server_that_says_nothing_useful_is_used_as_it_was_configured(shared, server, answer):
    server.documents = dict.fromkeys(["/v1/models", "/api/ps"], answer)
    assert turn(shared, HB_MODEL="ollama/m", OLLAMA_HOST=server.url).text == "compatible"


@pytest.mark.parametrize(
    ("url", "model", "asked"),
    [
        ("https://api.openai.com/v1", "new", False),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "new", False),
        ("https://gateway.example.com/v1", "claude-sonnet-5-6", False),
        ("https://gpu.example.com/v1", "qwen3", True),
        ("http://10.0.0.2:8000/v1", "gpt-4", True),
    ],
)
def test_hosted_providers_are_not_asked(url, model, asked):
    assert worth_asking(Endpoint("custom", model, "openai", url, 1)) == asked


def test_doctor_checks_the_harness_that_hb_harness_names_and_no_model(serve):
    daemon = serve(HB_MODEL=None, OPENAI_API_KEY=None)
    tables = '[harnesses.here]\ncommand = ["sh"]\n[harnesses.gone]\ncommand = ["no-such-agent"]\n'
    (daemon.home / "config.toml").write_text(tables)
    assert [check["status"] for check in checks(daemon, "harness", HB_HARNESS="here")] == ["ok"]
    assert checks(daemon, "model", HB_HARNESS="here") == []
    assert [check["status"] for check in checks(daemon, "harness", HB_HARNESS="gone")] == ["fail"]
    assert "no harness 'typo'" in checks(daemon, "config", HB_HARNESS="typo")[0]["detail"]
