import re

from hotbed.scripted import Reply
from tests.e2e.agent.user import put
from tests.e2e.clients.rig import HANGING, WRITE, held
from tests.support.daemon import eventually

READY = "Ctrl-D leaves"


def test_a_paste_is_one_prompt_and_markdown_streams_with_escapes_shown(terminal, model):
    model.say(reply := held("**List<T>** \x1b]0;x\x07", " end"))
    chat = terminal("chat").sees(READY).type("\x1b[200~one\ntwo\x1b[201~\r")
    chat.sees(r"List<T> \x1b]0;x")
    reply.hold.set()
    chat.sees("first token").sees("(hotbed").sees(" out").type("\x1b[A\r").sees("first token", 2)
    assert [request.prompt[-7:] for request in model.requests] == ["one\ntwo"] * 2
    assert b"\x1b]0" not in chat.raw


def test_a_turn_can_be_approved_steered_asked_about_and_cancelled(terminal, model, workspace):
    model.say(WRITE, WRITE, first := held("First", "."), "On the side.", held("Second", "."))
    chat = terminal("chat", "--permission-mode", "ask").sees(READY).type("go\r")
    chat.sees("Allow?").sees("+ new line").sees("from now on").type("session\r").sees("First")
    assert (workspace / "a.txt").exists()
    chat.type("turn left\r/btw why\r").sees("On the side.")
    first.hold.set()
    chat.sees("Second").type("\x03").sees("cancelled")
    assert model.requests[-1].prompt.endswith("turn left")
    assert b"On the side" not in model.requests[-1].body


def test_closing_the_window_in_mid_output_ends_the_chat_in_order(terminal):
    chat = terminal("chat").sees(READY).type("!while echo tick; do sleep 0.01; done\r").sees("tick", 3)
    assert chat.hang_up().exit_code() == 0


def test_a_running_turn_can_be_left_and_attached_again(terminal, model):
    model.say(reply := held("Begun", " and ended"))
    first = terminal("chat").sees(READY).type("go\r").sees("Begun").type("\x04").sees("The turn goes on")
    assert first.exit_code() == 0
    second = terminal("chat", "--continue").sees("Begun")
    reply.hold.set()
    assert second.sees("first token").text.count("Begun and ended") == 1


def test_commands_change_the_model_and_the_session(terminal, model, daemon):
    model.say("Hello.", Reply("Summary."))
    chat = terminal("chat").sees(READY).type("/model no/x\r").sees("must be PROVIDER/NAME")
    session = re.search(r"Session (\w+)", chat.text)[1]
    chat.type("/model openai/other\r").sees("The model is").type("hi\r").sees("first token")
    assert model.requests[0].json["model"] == "other"
    chat.type("/compact\r").sees("Compacted").type("/fork\r").sees(f"forked from {session}")
    chat.type(f"/new\r/resume {session}\r").sees("Hello.", 2).type("/quit\r")
    assert chat.exit_code() == 0
    assert len(daemon.call("GET", f"/v1/sessions?workspace={daemon.workspace}")["sessions"]) == 2


def test_a_turn_is_shown_undone_redone_and_rewound(terminal, model, workspace):
    model.say(WRITE, "Written.")
    chat = terminal("chat").sees(READY).type("write it\r").sees("first token")
    chat.type("/diff\r").sees("added a.txt +1").type("/undo\r").sees("Took back: write it").sees("Restored")
    assert not (workspace / "a.txt").exists()
    chat.type("/redo\r").sees("Put back: write it").type("/rewind 2\r").sees("There is no prompt 2")
    chat.type("/rewind\r").sees("▸ 1. write it").type("\r").sees("Take back what").type("only conv\r")
    chat.sees("No file was restored").type("/rewind 1\r").sees("has no turn")
    assert (workspace / "a.txt").exists()


def test_a_job_that_run_left_is_listed_shown_and_stopped(daemon, terminal, model):
    model.say(Reply(calls=[("bash", {"command": "echo $((6 * 7))nd; sleep 600", "background": True})]))
    assert "Left running: echo" in daemon.cli("run", "start it").stderr
    job = daemon.call("GET", "/v1/jobs")["jobs"][0]["id"]
    chat = terminal("chat", "--continue").sees(READY).type("/ps\r").sees("PORTS")
    assert "SESSION" not in chat.text
    chat.type(f"/ps logs {job}\r").sees("42nd").type(f"/ps stop {job}\r").sees("is stopped")
    assert not daemon.call("GET", "/v1/jobs")["jobs"][0]["running"]


def test_the_first_keystroke_sends_the_prewarm_hint(daemon, relay, terminal):
    daemon.env["HB_HOME"] = str(relay.home)
    chat = terminal("chat").sees(READY)
    eventually(lambda: relay.sent.count(b"/prewarm") == 1)
    chat.type("h")
    eventually(lambda: relay.sent.count(b"/prewarm") == 2)


def test_ctrl_c_stops_the_steers_too_and_gives_their_text_back(terminal, model, daemon, workspace):
    model.say(HANGING)
    chat = terminal("chat", "--name", "stopped").sees(READY).type("go\r")
    eventually((workspace / "begun").exists)
    chat.type("first steer\rsecond steer\r")
    eventually(lambda: len(daemon.call("GET", "/v1/sessions/stopped")["active_turns"]) == 3)
    daemon.submit("stopped", "another client's follow-up", env=daemon.env)
    model.say("Follow-up done.")
    chat.type("a draft\x03").sees("> first steer\n  second steer\n  a draft").sees("printed 1")
    eventually(lambda: len(model.requests) == 2)
    assert b" steer" not in model.requests[1].body
    chat.sees("first token", 2).type("\r").sees("first token", 3)
    assert model.requests[-1].prompt.endswith("first steer\nsecond steer\na draft")


def test_a_chat_resumes_with_its_model_and_its_narrowest_mode(terminal, model, daemon):
    def resumed():
        started = daemon.turn("kept", env=daemon.env).payloads("run_started")[0]
        return started["model"], started["permission_mode"]

    chat = terminal("chat", "--name", "kept", "-m", "openai/flag").sees(READY).type("hi\r")
    assert chat.sees("first token").type("\x04").exit_code() == 0
    assert resumed() == ("openai/flag", "workspace")
    chat = terminal("chat", "-c", "--permission-mode", "ask").sees("openai/flag")
    chat.type("/model openai/chosen\r").sees("The model is")
    assert resumed() == ("openai/chosen", "ask")
    chat.type("/mode read-only\r").sees("The permission mode is")
    assert resumed() == ("openai/chosen", "read-only")

    model.say(WRITE, "Done.")
    other = terminal("chat", "-m", "openai/other", "--permission-mode", "full").sees(READY)
    other.type("/resume kept\rwrite\r").sees("This turn is read-only")
    assert model.requests[-1].json["model"] == "chosen"


def test_a_slash_starts_a_skill_and_a_typo_starts_nothing(terminal, model, workspace):
    put(workspace / ".claude/skills/ship/SKILL.md", "---\ndisable-model-invocation: true\n---\nTag it.")
    terminal("chat").sees(READY).type("/shpi\r").sees("no command").type("/ship v2\r").sees("first token")
    [request] = model.requests
    assert "Tag it." in request.prompt and request.prompt.endswith("/ship v2")
