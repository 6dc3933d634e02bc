"""What requests cost, and the limit on that. An input token of `main` is a cent, and one of `fast` a tenth."""

import threading
from contextlib import closing

import pytest

from hotbed.scripted import Reply
from tests.e2e.agent.user import bash, task
from tests.support.daemon import eventually

PRICES = """
[providers.anthropic.models.main]
prices = { input = 10_000, output = 0, cache_read = 1000 }
[providers.anthropic.models.fast]
prices = { input = 1000, output = 0 }
"""
MAIN, FAST = "anthropic/main", "anthropic/fast"


@pytest.fixture(autouse=True)
def priced(user):
    user.configure(PRICES)
    user.settings["model"] = MAIN


def used(turn):
    return turn.events[-1]["payload"]["usage"]


def shown(user, session=None):
    return user.daemon.call("GET", f"/v1/sessions/{session or user.session}")


def costs(usage):
    return {model: counts["cost_usd"] for model, counts in usage["by_model"].items()}


def step(tokens):
    return Reply(calls=[bash("true")], input_tokens=tokens)


def test_steps_turns_and_sessions_have_dollars_by_model(user, model):
    user.settings["fast_model"] = FAST
    model.script = lambda request: Reply("A title", input_tokens=5)
    model.say(
        Reply(calls=[task("look")], input_tokens=100, cache_read=50),
        Reply("found", input_tokens=30),
        Reply("done", input_tokens=7),
    )
    turn = user.turn()
    steps = {
        (each["model"], each.get("step"), each["usage"]["cost_usd"]) for each in turn.payloads("model_usage")
    }
    assert steps == {(MAIN, 1, 0.55), (FAST, None, 0.03), (MAIN, 2, 0.07)}
    assert (used(turn)["cost_usd"], costs(used(turn))) == (0.65, {MAIN: 0.62, FAST: 0.03})
    eventually(lambda: shown(user)["cost_usd"] == 0.655)  # with the title

    user.turn(aside=True)
    fork = user.post("fork")["session_id"]
    user.post("rewind")
    assert costs(shown(user)["usage"]) == {MAIN: 0.67, FAST: 0.035}
    assert shown(user, fork)["cost_usd"] == 0
    connection, response = user.daemon.open("GET", "/metrics", None, None)
    with closing(connection):
        assert b'hotbed_cost_usd_total{model="anthropic/main"}' in response.read()


def test_a_fallback_a_failed_turn_and_a_named_sub_agents_own_model_are_priced(user, model):
    user.settings["fallback_model"] = FAST
    helper = {"description": "Helps", "system_prompt": "Help.", "model": "anthropic/other"}
    user.configure(f"{PRICES}[providers.anthropic.models.other]\nprices = {{ input = 100, output = 0 }}")
    user.daemon.call("PATCH", f"/v1/sessions/{user.session}", {"agent": {"agents": {"helper": helper}}})
    model.say(
        Reply(status=529),
        Reply(calls=[task("look", agent="helper")], input_tokens=100),
        Reply("found", input_tokens=100),
        Reply(status=401),
    )
    turn = user.turn()
    assert (turn.outcome, costs(used(turn))) == ("auth_failed", {FAST: 0.1, "anthropic/other": 0.01})


def test_a_sum_with_an_unknown_part_is_null(user, model):
    model.say(Reply("a", input_tokens=10), Reply("b", input_tokens=10))
    user.turn()
    assert used(user.turn(model="anthropic/unheard-of"))["cost_usd"] is None
    usage = shown(user)["usage"]
    assert (usage["cost_usd"], usage["known_cost_usd"], usage["input_tokens"]) == (None, 0.1, 20)

    model.say(step(100), Reply(["one", "two"], hold=threading.Event(), input_tokens=11))
    turn = user.begin()
    turn.until("output_delta")
    user.post("cancel")
    assert (used(turn.finish())["cost_usd"], used(turn)["known_cost_usd"]) == (None, 1.11)


def test_the_limit_stops_a_sub_agent_its_turn_and_later_turns(user, model):
    user.settings["max_cost_usd"] = "1.50"
    model.say(Reply(calls=[task("look")], input_tokens=60), step(60), step(60), step(60))
    turn = user.turn()
    assert (turn.outcome, turn.events[-1]["payload"]["reason"]) == ("limit", "max_cost")
    assert (used(turn)["cost_usd"], len(model.requests)) == (1.8, 3)

    later = [user.turn(), user.turn(aside=True)]
    later.append(user.daemon.stream("POST", f"/v1/sessions/{user.session}/compact", user.caller).finish())
    assert [each.events[-1]["payload"]["reason"] for each in later] == ["max_cost"] * 3
    assert len(model.requests) == 3
    user.settings["max_cost_usd"] = 5
    assert user.turn().outcome == "success"


def test_the_limit_refuses_a_model_without_a_price(user, model):
    user.settings |= {"max_cost_usd": 1, "model": "anthropic/unheard-of"}
    turn = user.turn()
    assert (turn.outcome, model.requests) == ("price_unknown", [])
    assert '[providers.anthropic.models."unheard-of"]' in turn.events[-1]["payload"]["message"]


@pytest.mark.parametrize("value", ["$5", "nan", "inf", -1, True])
def test_a_limit_that_is_no_amount_is_refused(user, value):
    body = {"text": "hi", "settings": {"max_cost_usd": value}}
    status, reply = user.daemon.request("POST", f"/v1/sessions/{user.session}/turns", body)
    assert (status, "a number such as 2.50" in reply["error"]["message"]) == (400, True)
