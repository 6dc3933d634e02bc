"""`hotbed usage`, on a home that goes through a handover, a crash and the loss of its database."""

import json
import signal

from hotbed.scripted import Reply
from tests.e2e.agent.user import bash, gate, put

CONFIG = "providers.openai.prices = { input = 10_000, output = 0 }"


def groups(daemon, by, more=""):
    report = daemon.call("GET", f"/v1/usage?by={by}{more}")
    return {group["key"]: group["usage"]["cost_usd"] for group in report["groups"]}


def test_every_request_is_reported_once_whatever_becomes_of_the_daemon(unstarted, model, tmp_path):
    daemon, elsewhere = unstarted(HB_STANDBY=0), tmp_path.resolve() / "elsewhere"
    put(daemon.home / "config.toml", CONFIG)
    put(daemon.home / "agents" / "clerk.md", "---\ndescription: Files things\n---\nYou file things.")
    elsewhere.mkdir()
    daemon.start()
    model.script = lambda _: Reply("ok", input_tokens=1)
    daemon.session(session_id="one", agent="clerk")
    daemon.turn("one", "\x1b[2J first")
    daemon.turn("one", aside=True)
    daemon.call("POST", "/v1/sessions/one/fork", {"session_id": "fork"})
    daemon.turn("fork", model="openai/other")

    daemon.session(session_id="two", workspace=str(elsewhere))
    model.say(
        Reply(calls=[bash("true")], input_tokens=10),
        Reply(calls=[bash(f"echo begun; {gate()}")], input_tokens=100),
    )
    waiting = daemon.begin("two", permission_mode="ask", approvals="wait", can_answer=False)
    request = waiting.until("permission_request")["payload"]["request_id"]
    waiting.until("run_suspended")
    waiting.close()
    daemon.restart()
    daemon.call("POST", f"/v1/sessions/two/permissions/{request}", {"allow": True})
    waiting = daemon.follow("two", waiting.input_id)
    waiting.until("model_usage", step=2)
    request = waiting.until("permission_request")["payload"]["request_id"]
    daemon.call("POST", f"/v1/sessions/two/permissions/{request}", {"allow": True})
    waiting.until("tool_output")
    waiting.close()
    daemon.restart(signal.SIGKILL)
    ended = daemon.follow("two", waiting.input_id).finish()
    assert (ended.outcome, ended.events[-1]["payload"]["usage"]["cost_usd"]) == ("interrupted", 1.1)

    token = {"name": "t", "scopes": ["read"], "ceiling": {"folders": [str(elsewhere)]}}
    secret = daemon.call("POST", "/v1/tokens", token)["token"]
    headers = {"Authorization": f"Bearer {secret}"}
    assert daemon.request("GET", "/v1/usage", headers=headers)[1]["total"]["cost_usd"] == 1.1
    assert daemon.request("GET", "/v1/usage?session_id=one", headers=headers)[0] == 404

    daemon.stop()
    for path in daemon.home.glob("hotbed.db*"):
        path.unlink()
    daemon.start()
    assert groups(daemon, "session") == {"two": 1.1, "one": 0.02, "fork": 0.01}
    assert groups(daemon, "model") == {"openai/scripted": 1.12, "openai/other": 0.01}
    assert groups(daemon, "agent") == {"": 1.1, "clerk": 0.03}
    assert groups(daemon, "folder", f"&workspace={elsewhere}") == {str(elsewhere): 1.1}
    assert groups(daemon, "day", "&until=2020-01-01") == {}
    assert json.loads(daemon.cli("usage", "--since", "2d", "--json").stdout)["total"]["cost_usd"] == 1.13
    shown = daemon.cli("usage", "--by", "session", "--limit", "2").stdout
    assert "$1.13" in shown and "1 more" in shown and "\x1b" not in shown


def test_a_homes_very_first_turn_is_priced_from_the_catalogue(serve, model):
    daemon = serve(HB_CATALOGUE_FILE=None, HB_MODEL="openai/gpt-4o", HB_STANDBY=0)
    model.say(Reply("ok", input_tokens=10_000))
    assert daemon.turn(daemon.session()).events[-1]["payload"]["usage"]["cost_usd"] == 0.02501
