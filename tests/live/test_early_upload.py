"""Requests that are begun early and held, on real servers and through real gateways."""

import secrets
import time

import pytest

from hotbed.scripted import Reply
from tests.live import gateways, servers
from tests.support.daemon import eventually

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]
TYPING_S = 10  # the pause is what is under test
HISTORY = "understanding " * 700  # many bytes in few tokens, so that a window of 8,192 needs no compaction
LLAMA_APIS = {"openai": "/v1", "openai-responses": "/v1", "anthropic": ""}


def begin_typing(daemon, **body):
    session = daemon.session()
    assert daemon.turn(session, HISTORY, **body).outcome in ("success", "limit")
    daemon.call("POST", f"/v1/sessions/{session}/prewarm", body)
    return session


def outcome_of_next_turn(daemon, session, **body):
    turn = daemon.turn(session, **body)
    assert turn.outcome in ("success", "limit"), turn.events[-1]
    assert not turn.payloads("model_retry")
    return daemon.ttft(turn.input_id).partition(" early_upload=")[2].split()[0]


def test_ollama_takes_a_held_request_on_its_own_api(serve, tmp_path):
    with servers.ollama(tmp_path) as ollama:
        daemon = serve(HB_MODEL="ollama/one-layer", OLLAMA_HOST=ollama.url)
        session = begin_typing(daemon)
        time.sleep(TYPING_S)
        assert outcome_of_next_turn(daemon, session) == "used"


def test_llama_server_takes_a_held_request_on_each_api(serve, tmp_path):
    words = ("--n-predict", "6", "--temp", "50", "--top-p", "1", "--min-p", "0", "--seed", "1")
    with servers.llama_server(tmp_path, "--ctx-size", "8192", "--parallel", "1", *words) as llama:
        daemon = serve(
            OPENAI_BASE_URL=f"{llama.url}/v1", ANTHROPIC_BASE_URL=llama.url, HB_MAX_OUTPUT_TOKENS=6
        )
        for api in LLAMA_APIS:
            settings = {"model": f"{api}/local"}
            session = begin_typing(daemon, settings=settings)
            time.sleep(TYPING_S)
            assert outcome_of_next_turn(daemon, session, settings=settings) == "used", api


def test_litellm_passes_on_only_finished_requests(serve, model, tmp_path):
    key = f"sk-{secrets.token_hex(32)}"
    with gateways.litellm(tmp_path, model.url, key) as litellm:
        daemon = serve(OPENAI_BASE_URL=f"{litellm.url}/v1", OPENAI_API_KEY=key)
        session = begin_typing(daemon)
        time.sleep(TYPING_S)
        model.say(Reply(calls=[("bash", {"command": "sleep 1"})]), Reply(["a", "b"], pace_s=0.5))
        assert outcome_of_next_turn(daemon, session) == "used"
        assert len(model.requests) == 3


@pytest.mark.parametrize("directives", ["", "proxy_request_buffering off; proxy_http_version 1.1;"])
def test_nginx_takes_a_held_request(serve, model, tmp_path, directives):
    with gateways.nginx(tmp_path, model.url, directives) as nginx:
        daemon = serve(OPENAI_BASE_URL=f"{nginx.url}/v1")
        session = begin_typing(daemon)
        time.sleep(TYPING_S)
        assert outcome_of_next_turn(daemon, session) == "used"
        assert len(model.requests) == 2


@pytest.mark.parametrize(
    "directives", ["client_body_timeout 1s;", "if ($http_transfer_encoding) { return 411; }"]
)
def test_an_nginx_that_refuses_costs_no_turn_and_is_remembered(serve, model, tmp_path, directives):
    with gateways.nginx(tmp_path, model.url, directives) as nginx:
        daemon = serve(OPENAI_BASE_URL=f"{nginx.url}/v1")
        session = begin_typing(daemon)
        eventually(lambda: list(daemon.home.glob("refusals/*")))
        assert outcome_of_next_turn(daemon, session) == "refused"
        daemon.restart()
        daemon.call("POST", f"/v1/sessions/{session}/prewarm")
        daemon.primed(session)
        assert outcome_of_next_turn(daemon, session) == "refused"
        assert len(model.requests) == 3
