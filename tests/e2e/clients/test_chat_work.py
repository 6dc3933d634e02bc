"""Working in the chat: what can be typed, and what is seen. Each test is one chat, since each takes time to start."""

import subprocess

from hotbed.scripted import Reply
from tests.e2e.agent.user import put
from tests.e2e.clients.rig import PNG, WRITE
from tests.support.daemon import KEY, eventually
from tests.support.stalled_call import stalled
from tests.support.trees import plant

ESCAPE, SHIFT_TAB, DOWN = "\x1b", "\x1b[Z", "\x1b[B"


def paste(text):
    return f"\x1b[200~{text}\x1b[201~"


def program(path, script):
    put(path, f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def test_files_pastes_images_and_command_output_all_reach_the_model(
    terminal, model, daemon, workspace, tmp_path
):
    put(workspace / "src/prices.py", "RATE = 7\n")
    (tmp_path / "clipboard").write_bytes(PNG)
    program(tmp_path / "bin/wl-paste", f"cat '{tmp_path}/clipboard'")
    program(tmp_path / "bin/editor", 'sed s/draft/edited/ "$2" > "$2.new" && mv "$2.new" "$2"')
    daemon.env |= {"PATH": f"{tmp_path}/bin:{daemon.env['PATH']}", "WAYLAND_DISPLAY": "none"}
    daemon.env["EDITOR"] = "editor --wait"
    chat = terminal().sees("workspace mode")
    chat.type("!echo $((6 * 7))nd $OPENAI_API_KEY; exit 3\r").sees("exited with code 3")
    chat.type("!!echo private$((1 + 1)); sleep 60\r").sees("private2").type(ESCAPE).sees("[stopped]")
    chat.type("a draft\x07").sees("a edited").type(" @spri").sees("▸ src/prices.py")
    chat.type("\r" + paste("pasted\n" * 30) + " \x16").sees("[Paste 1: 30 lines]").sees("image-1.png")
    chat.type("\r").sees("first token").sees("+ src/prices.py (1 line)")
    [request] = model.requests
    assert "a edited @src/prices.py " + "pasted\n" * 30 in request.prompt
    assert "RATE = 7" in request.prompt and "42nd [redacted]\n[exited with code 3]" in request.prompt
    assert b"data:image/png" in request.body and b"private2" not in request.body and KEY not in request.prompt


def test_a_turn_is_seen_as_it_happens_and_again_after_a_resume(terminal, model, daemon, workspace):
    subprocess.run(["git", "init", "-q", "-b", "topic", workspace], check=True)
    ran = plant(workspace / ".venv/bin", "git", "wl-paste")
    daemon.env |= {"PATH": f"{ran.parent}:{daemon.env['PATH']}", "WAYLAND_DISPLAY": "none"}
    writing = stalled(("write", {"path": "long.txt", "content": "".join(f"row {n}\n" for n in range(60))}))
    command = "seq 100 130; until [ -e go ]; do sleep 0.01; done"
    last = Reply("Done.", input_tokens=25_000)
    model.say(writing, Reply(calls=[("bash", {"command": command})]), last, "Heard.")
    daemon.env["HB_CONTEXT_WINDOW"] = "100000"
    prices = "prices = { input = 0.0, output = 100000.0 }"
    put(daemon.home / "config.toml", f"[providers.openai.models.scripted]\n{prices}\n")
    chat = terminal("chat", "--name", "seen", "!do", "it").sees("row 25")
    assert not (workspace / "long.txt").exists()
    writing.hold.set()
    chat.sees("✓ write long.txt +60").sees("  130")
    (workspace / "go").touch()
    chat.sees("27 more lines").sees("openai/scripted · workspace mode · topic · 25% of 100k context · $0.30")
    chat.type("\x16").sees("The clipboard")
    assert not ran.exists()
    chat.type("\x0f").sees("  100\n  101")
    daemon.submit("seen", "from elsewhere", env=daemon.env)
    chat.sees("> from elsewhere\n  + from another client\n\nHeard.").sees("first token", 2)
    chat.type("/clear\r")
    eventually(lambda: "Heard." not in chat.text)
    chat.type("/resume\r").sees("Resume a session").type("nothing").sees("Nothing matches")
    chat.type("\x15elsewhere").sees("▸ !do it").type("\r").sees("✓ write long.txt +60").sees("✓ bash seq 100")


def test_a_plan_changes_nothing_until_it_is_accepted_in_the_mode_that_was_last_used(
    terminal, model, workspace
):
    put(
        workspace / ".claude/commands/greet.md", "---\ndescription: Says hello\n---\nGreet $ARGUMENTS kindly."
    )
    model.say(WRITE, "The plan.", WRITE, "Carried out.")
    chat = terminal("--permission-mode", "ask", "--name", "demo").sees("ask mode")
    chat.type(SHIFT_TAB).sees("workspace mode").type(SHIFT_TAB).sees("plan mode")
    chat.type("/undo all\r").sees("takes no argument").type("/thinking\r").sees("current").type("hig\r")
    chat.sees("openai/scripted (high)").type("/gre").sees("Says hello").type("\tAda\r")
    chat.sees("Accept the plan?").sees("carry it out in ask mode")
    assert "Greet Ada kindly." in model.requests[0].prompt
    assert model.requests[0].json["reasoning_effort"] == "high"
    chat.type("\ry\r").sees("Allow?").sees("1 + new line").type("\r" + DOWN).sees("▸ y")
    assert not (workspace / "a.txt").exists()
    chat.type("\r").sees("Carried out.")
    assert (workspace / "a.txt").exists()


def test_a_commands_output_waits_for_the_next_prompt_in_a_later_chat(terminal, model):
    terminal("--name", "demo", "run").sees("Options go after the command: `hotbed run")
    first = terminal().sees("workspace mode").type("!echo $((6 * 7))nd\r").sees("✓ ! echo")
    assert first.type("\x04").sees("The output of 1 command waits").exit_code() == 0
    second = terminal("--continue").sees("The output of 1 command goes with your next prompt")
    second.type("why?\r").sees("first token").type("and?\r").sees("first token", 2)
    assert ["42nd" in request.prompt for request in model.requests] == [True, False]


def test_run_goes_on_when_the_chat_answers_its_request(terminal, model, workspace):
    model.say(WRITE, "Written.")
    run = terminal("run", "--permission-mode", "ask", "write").sees("Allow?")
    terminal("--continue").sees("Allow?").type("y\r").sees("Written.")
    assert run.sees("no longer waits").sees("Written.").exit_code() == 0
    assert (workspace / "a.txt").exists()
