"""A session in plan mode is read-only until a turn accepts the plan."""

from hotbed.scripted import Reply
from tests.e2e.agent.user import bash, task, write


def test_nothing_changes_until_the_plan_is_accepted_and_the_tools_stay_the_same(user, workspace):
    user.settings["permission_mode"] = "full"
    user.model.say(Reply(calls=[write("a"), bash("touch b"), task("child")]), Reply(calls=[write("c")]))
    user.model.say("no luck", "1. Write a.")
    planning = user.turn("add a file", plan=True)
    assert planning.payloads("plan_proposed") == [{"text": "1. Write a."}]
    assert planning.payloads("run_started")[0]["permission_mode"] == "read-only"
    assert "Plan mode is on" in user.sent and "Plan mode" not in user.model.requests[1].body.decode()
    assert "read-only" in user.calling(write("a"))[-1] and user.last.payloads("plan_proposed")
    assert user.post("fork")["plan"] and not list(workspace.iterdir())

    user.calling(write("a"), plan=False)
    assert not user.last.payloads("plan_proposed") and (workspace / "a").exists()
    assert not user.daemon.call("GET", f"/v1/sessions/{user.session}")["plan"]
    first, last = user.model.requests[0].json, user.model.requests[-1].json
    assert (first["tools"], first["messages"][0]) == (last["tools"], last["messages"][0])


def test_a_setting_begins_a_session_in_plan_mode_and_does_not_bring_it_back(user):
    user.configure("plan = true")
    assert user.turn().payloads("plan_proposed")
    assert not user.daemon.call("PATCH", f"/v1/sessions/{user.session}", {"plan": False})["plan"]
    assert not user.turn().payloads("plan_proposed")
