"""Turns on a real llama-server, over each of its three APIs."""

import pytest

from hotbed.scripted import Reply
from tests.live import servers

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]
ROUTES = {"openai": "/v1/chat/completions", "openai-responses": "/v1/responses", "anthropic": "/v1/messages"}
ANSWERED = {"success", "limit"}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    two_slots = ("--ctx-size", "12288", "--parallel", "2")
    words = ("--n-predict", "6", "--temp", "50", "--top-p", "1", "--min-p", "0", "--seed", "1")
    with servers.llama_server(tmp_path_factory.mktemp("llama"), *two_slots, *words) as server:
        yield server


@pytest.fixture(params=ROUTES)
def env(request, llama):
    variable = "ANTHROPIC_BASE_URL" if request.param == "anthropic" else "OPENAI_BASE_URL"
    return {
        "HB_MODEL": f"{request.param}/local",
        variable: llama.url + ROUTES[request.param],
        "HB_MAX_OUTPUT_TOKENS": "6",
    }


def test_doctor_shows_the_window_of_one_slot(serve, env):
    doctor = serve(**env).cli("doctor")
    assert "window of 6,144 tokens, which is the server's `meta.n_ctx`" in doctor.stdout
    assert doctor.returncode == 0, doctor.stdout


def test_later_turns_carry_text_calls_and_results(daemon, model, env):
    model.say(Reply("Looking.", calls=[("bash", {"command": "echo made"})]), "It is made.")
    session = daemon.session()
    daemon.turn(session)
    first, second = (daemon.turn(session, env=env).events[-1]["payload"] for _ in range(2))
    assert {first.get("status"), second.get("status")} <= ANSWERED, (first, second)
    assert second["usage"]["input_tokens"] > first["usage"]["input_tokens"]


@pytest.mark.parametrize("believed", [None, 100_000])
def test_a_conversation_of_several_windows_goes_on(serve, llama, env, prose, believed):
    daemon, before = serve(**env, HB_CONTEXT_WINDOW=believed), len(llama.log)
    session = daemon.session()
    turns = [daemon.turn(session, prose(1200)) for _ in range(12)]
    assert {turn.outcome for turn in turns} <= ANSWERED, [turn.events[-1] for turn in turns]
    assert ("exceeds the available context size" in llama.log[before:]) == bool(believed)


def test_a_prompt_past_the_window_is_an_overflow(serve, env, prose):
    daemon = serve(**env)
    assert daemon.turn(daemon.session(), prose(7000)).outcome == "context_overflow"


def test_a_websocket_that_it_does_not_take_costs_no_turn(unstarted, llama):
    daemon = unstarted(HB_MODEL="claimed/local", HB_MAX_OUTPUT_TOKENS="6", HB_MAX_RETRIES="0")
    daemon.home.mkdir()
    table = f'api = "openai-responses"\nbase_url = "{llama.url}/v1"\ncontinuation = true\n'
    (daemon.home / "config.toml").write_text(f"[providers.claimed]\n{table}")
    session = daemon.start().session()
    for turn in (daemon.turn(session) for _ in range(2)):
        assert turn.outcome in ANSWERED
        assert " continuation=unsupported" in daemon.ttft(turn.input_id)


def test_login_finds_it_and_a_turn_needs_only_its_providers_name(serve, llama):
    daemon = serve(HB_MODEL=None, OPENAI_API_KEY=None, LLAMA_BASE_URL=None, HB_MAX_OUTPUT_TOKENS="6")
    done = daemon.cli("login", "llama-server", "--url", llama.url)
    assert "New sessions use llama-server/" in done.stderr, done.stderr
    [listed] = daemon.call("POST", "/v1/models", {"provider": "llama-server"})["models"]
    assert (listed["context_window"], listed["prices"]) == (6144, {"input": 0, "output": 0})
    ended = daemon.turn(daemon.session(), settings={"model": "llama-server"}).events[-1]["payload"]
    assert ended["status"] in ANSWERED and ended["context"]["window"] == 6144
