import random
import re

from hotbed.chat.markdown import Markdown, MarkdownStream
from hotbed.scripted import Reply
from tests.hotbed.clients.rig import WRITE, held
from tests.rig import eventually

READY = "Ctrl-D leaves"


def test_blocks_are_the_same_however_the_text_is_split():
    text = "# Title\r\nwords\n\n1. a\n\n2. b\n\n```py\nx\n\ny\n```\n| a |\n|---|\n| 1 |\n\nUnder\n---\nend"
    for seed in range(30):
        chance, stream, blocks, rest = random.Random(seed), MarkdownStream(), [], text
        while rest:
            size = chance.randint(1, 9)
            stream.add(rest[:size])
            rest = rest[size:]
            blocks += stream.take_settled(final=not rest)
        tokens = [(token.type, token.content) for block in blocks for token in block.parsed]
        assert tokens == [(token.type, token.content) for token in Markdown(text).parsed]


def test_a_paste_is_one_prompt_and_markdown_streams_with_escapes_shown(terminal, model):
    model.say(reply := held("**List<T>** \x1b]0;x\x07", " end"))
    chat = terminal("chat", columns=40).sees(READY).type("\x1b[200~one\ntwo\x1b[201~\r")
    chat.sees(r"List<T> \x1b]0;x")
    reply.hold.set()
    chat.sees("first token").sees("(hotbed").sees(" out").type("\x1b[A\r").sees("first token", 2)
    assert [request.prompt[-7:] for request in model.requests] == ["one\ntwo"] * 2
    assert b"\x1b]0" not in chat.raw


def test_a_turn_can_be_approved_steered_asked_about_and_cancelled(terminal, model, workspace):
    model.say(WRITE, first := held("First", "."), "On the side.", held("Second", "."))
    chat = terminal("chat", "--permission-mode", "ask").sees(READY).type("go\r")
    chat.sees("Allow?").sees("+new line").type("y\r").sees("First")
    assert (workspace / "a.txt").exists()
    chat.type("turn left\r/btw why\r").sees("On the side.")
    first.hold.set()
    chat.sees("Second").type("\x03").sees("cancelled")
    assert model.requests[-1].prompt.endswith("turn left")
    assert b"On the side" not in model.requests[-1].body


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


def test_the_first_keystroke_sends_the_prewarm_hint(daemon, relay, terminal):
    daemon.env["HB_HOME"] = str(relay.home)
    chat = terminal("chat").sees(READY)
    eventually(lambda: relay.sent.count(b"/prewarm") == 1)
    chat.type("h")
    eventually(lambda: relay.sent.count(b"/prewarm") == 2)
