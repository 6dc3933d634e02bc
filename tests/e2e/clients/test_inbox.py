"""Detached runs, the inbox, questions, and a chat that is closed while it is being asked."""

import json

import hotbed
from hotbed.scripted import Reply
from tests.e2e.clients.rig import WRITE
from tests.support.daemon import eventually

QUESTION = Reply(calls=[("ask_user", {"question": "Which colour?", "choices": ["red", "blue"]})])


def state(daemon, session):
    return daemon.call("GET", f"/v1/sessions/{session}")["state"]


def tools_of(request):
    return [tool["function"]["name"] for tool in request.json["tools"]]


def test_a_detached_run_waits_in_the_inbox_and_stays_there_until_it_is_seen(
    daemon, model, workspace, terminal
):
    model.say(WRITE, QUESTION, "All done.")
    session = daemon.cli("run", "--detach", "--permission-mode", "ask", "paint").stdout.strip()
    (request,) = eventually(lambda: daemon.call("GET", "/v1/approvals")["approvals"])
    assert (request["session_id"], request["tool_name"]) == (session, "write")
    listed = daemon.cli("inbox").stdout
    assert all(part in listed for part in ("Waiting for you", session, request["request_id"], "new line"))

    assert daemon.cli("inbox", "allow", session).returncode == 0
    inbox = (
        terminal("inbox", "--watch").sees("Which colour?\n1. red\n2. blue").sees("Your answer").type("2\r")
    )
    inbox.sees("Finished")
    assert b"\a" in inbox.raw
    assert model.requests[-1].tool_results[-1].endswith("blue")
    assert (workspace / "a.txt").exists()

    row = json.loads(daemon.cli("sessions", "list", "--here", "--json").stdout)
    assert (row["state"], row["outcome"]) == ("unseen", "success")
    daemon.call("GET", f"/v1/sessions/{session}/history")
    assert daemon.call("GET", "/v1/inbox") == {"sessions": [], "approvals": []}


def test_a_chat_that_is_closed_leaves_its_request_for_the_next_one(daemon, model, workspace, terminal):
    model.say(WRITE, QUESTION, "All done.")
    first = (
        terminal("chat", "--name", "closed", "--permission-mode", "ask").sees("Ctrl-D leaves").type("go\r")
    )
    assert b"\a" in first.sees("Allow?").raw
    first.process.kill()
    second = terminal("chat", "--continue").sees("Allow?").sees("+ new line")
    assert state(daemon, "closed") == "waiting"
    second.type("y\r").sees("Type a number").type("green\r").sees("All done.").sees("first token")
    assert model.requests[-1].tool_results[-1].endswith("green")
    assert (workspace / "a.txt").exists()
    assert state(daemon, "closed") == "idle"


def test_a_sessions_first_turn_decides_whether_it_can_ask_and_no_script_waits_for_an_answer(daemon, model):
    client = hotbed.Client(env=daemon.env)
    plain = client.session(workspace=daemon.workspace)
    plain.send("one").wait()
    plain.configure(approvals="wait")
    plain.send("two").wait()
    assert not any("ask_user" in tools_of(request) for request in model.requests)

    asking = client.session(workspace=daemon.workspace, approvals="wait")
    for _ in range(2):
        daemon.primed(asking.id)
        started = next(event for event in asking.send("hello") if event.event_type == "run_started")
        assert started.payload["primed"]
        eventually(lambda: state(daemon, asking.id) != "running")
    model.say(QUESTION)
    client.resume(asking.id).send("as a script").wait()
    assert all("ask_user" in tools_of(request) for request in model.requests[2:])
    assert "no answer" in model.requests[-1].tool_results[-1]
