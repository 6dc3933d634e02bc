"""When a hint has the server read the conversation. tests/live shows that real servers then reuse it."""

import contextlib
import json
import re

import pytest
from aiohttp import web

from hotbed.scripted import Reply, ScriptedModel
from tests.support.daemon import Daemon, afresh, clean_env, eventually, held


class ListingModel(ScriptedModel):
    owner = "llamacpp"

    async def _handle(self, incoming):
        if (incoming.method, incoming.path) == ("GET", "/v1/models"):
            listed = {"id": "scripted", "owned_by": self.owner, "meta": {"n_ctx": 100_000}}
            return web.json_response({"data": [listed]})
        return await super()._handle(incoming)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefill")
    with ListingModel() as model, contextlib.closing(Daemon(clean_env(folder, model), folder)) as daemon:
        daemon.model = model
        yield daemon.start()


@pytest.fixture
def local(shared, workspace):
    return afresh(shared, workspace)


@pytest.fixture
def gateway():
    with ListingModel() as model:
        model.owner = "openai"
        yield model


def through(gateway, api="openai", **env):
    addresses = {"OPENAI_BASE_URL": f"{gateway.url}/v1", "ANTHROPIC_BASE_URL": gateway.url}
    return {"env": {"HB_MODEL": f"{api}/scripted", **addresses, **env}}


def hint(daemon, session, **body):
    daemon.call("POST", f"/v1/sessions/{session}/prewarm", body)


def prefills(daemon, session):
    events = map(json.loads, list(daemon.stderr))
    return [event for event in events if event["event"] == "prefill" and event["session_id"] == session]


def prefill(daemon, session, **body):
    """Hints, and returns what the daemon logs when the prefill has ended."""
    before = len(prefills(daemon, session))
    hint(daemon, session, **body)
    return eventually(lambda: prefills(daemon, session)[before:])[0]


def outcome(daemon, turn):
    found = re.search(r" prefill=(\w+)", daemon.ttft(turn.input_id))
    return found and found[1]


def test_a_new_session_is_read_once_with_all_that_precedes_its_prompt(local):
    session = local.session()
    prefill(local, session)
    hint(local, session)
    turn = local.turn(session, "hello")
    early, real = (request.json for request in local.model.requests)
    assert early.pop("max_tokens") == 1
    early["messages"][-1]["content"] = early["messages"][-1]["content"].removesuffix(".") + "hello"
    assert early == real
    assert (outcome(local, turn), turn.text) == ("done", "[scripted] Done.")


def test_a_session_is_read_again_only_after_another_session_or_a_compaction(local):
    first, second = local.session(), local.session()
    local.turn(first, "long " * 30_000)

    def skipped_as_warm():
        local.primed(first)
        hint(local, first)
        local.status()
        return outcome(local, local.turn(first)) == "warm"

    eventually(skipped_as_warm)
    assert not prefills(local, first)
    local.turn(second)
    assert prefill(local, first)["outcome"] == "done"
    local.turn(first, "more " * 30_000)
    local.stream("POST", f"/v1/sessions/{first}/compact", {}).finish()
    prefill(local, first)
    assert b"<summary>" in local.model.requests[-1].body


def test_a_running_turn_keeps_the_server_to_itself(local):
    running, typing = local.session(), local.session()
    local.model.say(reply := held())
    turn = local.begin(running)
    turn.until("output_delta")
    hint(local, typing)
    local.primed(typing)
    reply.hold.set()
    turn.finish()
    assert outcome(local, local.turn(typing)) == "busy"
    assert len(local.model.requests) == 2


def test_a_prompt_joins_its_own_prefill_and_stops_that_of_another_session(local):
    session, other = local.session(), local.session()
    local.model.say(never := held())
    hint(local, other)
    local.model.wait_for_requests(1)
    assert local.turn(session).outcome == "success"
    assert eventually(lambda: prefills(local, other))[0]["outcome"] == "stopped"
    never.hold.set()

    local.model.say(reading := held())
    hint(local, other)
    local.model.wait_for_requests(3)
    turn = local.begin(other)
    turn.until("input_stored")
    assert len(local.model.requests) == 3
    reading.hold.set()
    assert outcome(local, turn.finish()) == "joined"


def test_a_turn_that_waits_for_its_prefill_can_be_cancelled(local):
    session = local.session()
    local.model.say(never := held())
    hint(local, session)
    local.model.wait_for_requests(1)
    turn = local.begin(session)
    turn.until("run_started")
    local.call("POST", f"/v1/sessions/{session}/cancel")
    assert turn.finish().outcome == "cancelled"
    never.hold.set()


def test_a_failed_prefill_is_not_repeated_and_costs_the_turn_nothing(local):
    session = local.session()
    local.model.say(Reply(status=500))
    assert prefill(local, session)["outcome"] == "failed"
    hint(local, session)
    turn = local.turn(session)
    assert (turn.outcome, outcome(local, turn), len(local.model.requests)) == ("success", "failed", 2)


def test_nothing_is_sent_to_a_gateway_on_loopback_or_with_the_switch_off(local, gateway):
    for caller, model in ((through(gateway), gateway), ({"settings": {"prefill": False}}, local.model)):
        session = local.session(**caller)
        hint(local, session, **caller)
        local.primed(session)
        assert outcome(local, local.turn(session, **caller)) is None
        assert len(model.requests) == 1


def test_a_billed_prefill_on_anthropics_api_marks_the_history_and_is_counted(local, gateway):
    caller = through(gateway, "anthropic", HB_PREFILL_BILLED="1")
    session = local.session(**caller)
    usage = {"input_tokens": 4, "cache_creation_input_tokens": 70_000, "output_tokens": 0}
    whole = {"type": "message", "content": [], "stop_reason": "max_tokens", "usage": usage}
    gateway.say(Reply(raw=[json.dumps(whole).encode()], headers={"Content-Type": "application/json"}))
    logged = prefill(local, session, **caller)
    assert (logged["outcome"], logged["billed"], logged["cache_write"]) == ("done", True, 70_000)
    sent = gateway.requests[0].json
    assert (sent["max_tokens"], sent["stream"], "cache_control" in sent) == (0, False, False)
    assert ["cache_control" in block for block in sent["messages"][-1]["content"]] == [True, False]
    assert " prefill=done prefill_tokens=70004" in local.ttft(local.turn(session, **caller).input_id)
    assert local.call("GET", f"/v1/sessions/{session}")["usage"]["cache_write"] == 70_000
    connection, response = local.open("GET", "/metrics", None, None)
    with contextlib.closing(connection):
        assert re.search(rb'"cache_write"\} 70000', response.read())


def test_a_billed_prefill_on_the_responses_api_is_a_prewarm_that_no_turn_waits_for(local, gateway):
    caller = through(gateway, "openai-responses", HB_PREFILL_BILLED="1")
    session = local.session(**caller)
    gateway.say(never := held())
    hint(local, session, **caller)
    assert gateway.wait_for_requests(1)[0].json["prompt_cache_options"] == {"prewarm": True}
    assert local.turn(session, **caller).outcome == "success"
    never.hold.set()


def test_under_hb_ab_only_the_turns_that_draw_prefill_get_one(serve, local):
    daemon = serve(OPENAI_BASE_URL=f"{local.model.url}/v1", HB_AB="HB_PREFILL=0,1")
    seen = set()

    def both_arms_seen():
        session = daemon.session()
        hint(daemon, session)
        daemon.primed(session)
        turn = daemon.turn(session)
        seen.add((" arm=prefill:1" in daemon.ttft(turn.input_id), outcome(daemon, turn) is not None))
        return {(True, True), (False, False)} <= seen

    eventually(both_arms_seen)
    assert (False, True) not in seen
