import json
import os
import signal
import subprocess

import pytest

from hotbed.scripted import Reply
from tests.e2e.clients.rig import HANGING, PNG, WRITE, held
from tests.support.daemon import HOTBED, eventually
from tests.support.manual import examples, with_scripts


def begin(daemon):
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    argv = [*HOTBED, "run", "hi"]
    return subprocess.Popen(argv, env=daemon.env, cwd=daemon.workspace, stdin=subprocess.DEVNULL, **pipes)


def sessions(daemon):
    return daemon.call("GET", f"/v1/sessions?workspace={daemon.workspace}")["sessions"]


def test_the_answer_is_on_stdout_and_tools_get_the_callers_environment(daemon, model):
    model.say(Reply(calls=[("bash", {"command": "echo $COLOUR"})]), "\x1b[1mDone")
    done = daemon.cli("run", "--permission-mode", "full", "hi", env={"COLOUR": "teal"})
    assert (done.returncode, done.stdout, done.stderr) == (0, "\x1b[1mDone\n", "> bash echo $COLOUR\n")
    assert "teal" in model.requests[-1].tool_results[0]


def test_an_answer_alone_is_printed_without_loading_the_typed_events(daemon, model):
    model.say(Reply("Done", thinking="Let me see."))
    done = daemon.cli("run", "hi", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.stdout, "click" in loaded, "msgspec" in loaded) == ("Done\n", True, False)


def test_session_and_continue_go_on_and_json_prints_events(daemon, model):
    assert daemon.cli("run", "--continue", "hi").returncode == 1
    daemon.cli("run", "--name", "named", "first words")
    daemon.cli("run", "--session", "named", "second words")
    last = json.loads(daemon.cli("run", "-c", "--json", "third").stdout.splitlines()[-1])
    assert (last["session_id"], last["event_type"]) == ("named", "run_completed")
    assert b"first words" in model.requests[-1].body


@pytest.mark.parametrize(
    ("reply", "arguments", "code", "said"),
    [
        (Reply("cut", truncated=True), ["hi"], 3, "HB_MAX_OUTPUT_TOKENS"),
        (Reply(status=401), ["hi"], 1, "OPENAI_API_KEY"),
        ("", [" "], 2, "empty"),
        ("", ["-c", "--session", "x", "hi"], 2, "only one"),
        ("", ["--session", "typo", "hi"], 1, "no session 'typo'"),
        ("", ["-a", "/dev/zero", "hi"], 2, "over the limit"),
    ],
)
def test_exit_codes(daemon, model, reply, arguments, code, said):
    model.say(reply)
    done = daemon.cli("run", *arguments)
    assert (done.returncode, said in done.stderr) == (code, True), done.stderr


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("hotbed session list", 2, "Did you mean `hotbed sessions`?"),
        ("hotbed 'fix the failing test'", 2, "A prompt goes after `hotbed run`."),
        ("mkdir gone; cd gone; rmdir ../gone; hotbed run hi", 1, "The current folder no longer exists."),
        ("hotbed acp < /dev/null", 2, "with pipes"),
        ("echo | hotbed acp > out", 2, "with pipes"),
    ],
)
def test_a_slip_at_the_shell_is_explained(daemon, line, code, said):
    options = {"env": with_scripts(daemon.env), "cwd": daemon.workspace, "timeout": 60}
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, **options)
    assert (done.returncode, said in done.stderr) == (code, True), done.stderr


def test_ctrl_c_cancels_the_turn(daemon, model):
    model.say(held("a", "b"))
    with begin(daemon) as process:
        assert process.stdout.read(1) == b"a"
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (130, b"cancelled\n")


def test_a_closed_pipe_cancels_the_turn_quietly(daemon, model):
    model.say(held("a", "b"))
    with begin(daemon) as process:
        process.stdout.close()
        assert (process.wait(30), process.stderr.read()) == (141, b"")
    eventually(lambda: not daemon.status()["queue"]["running"])


def test_stdin_is_never_read_unasked(daemon, model, workspace):
    model.say(WRITE)
    reading, writing = os.pipe()
    os.write(writing, b"y\n")
    done = daemon.cli("run", "--permission-mode", "ask", "hi", stdin=reading)
    os.close(writing)
    with open(reading, "rb") as unread:
        assert (done.returncode, unread.read()) == (0, b"y\n")
    assert not (workspace / "a.txt").exists()


@pytest.mark.parametrize(
    ("keys", "code", "written"),
    [("y\r", 0, True), ("session\r", 0, True), ("\r", 0, False), ("\x03", 130, False)],
)
def test_a_terminal_is_asked_and_shown_escapes_as_text(terminal, model, workspace, keys, code, written):
    model.say(Reply("\x1b]0;title\x07", calls=WRITE.calls))
    screen = terminal("run", "--permission-mode", "ask", "hi").sees("Allow?").sees(r"\x1b]0;title")
    assert screen.type(keys).exit_code() == code
    assert (workspace / "a.txt").exists() == written


def test_a_terminal_is_asked_whether_to_carry_out_a_plan(terminal, model, workspace):
    todo = ("todo", {"todos": [{"text": "Write it", "status": "in_progress"}]})
    model.say("The plan.", Reply(calls=[todo, *WRITE.calls]))
    screen = terminal("run", "--plan", "--permission-mode", "ask", "hi").sees("Carry out this plan?")
    screen.type("y\r").sees("[>] Write it").sees("@@ line 1 @@").sees("Allow?")
    assert screen.type("y\r").exit_code() == 0 and (workspace / "a.txt").exists()


def test_files_and_images_are_attached(daemon, model, workspace):
    (workspace / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    (workspace / "picture").write_bytes(PNG)
    (workspace / "other").write_bytes(b"\xff\xfea\0")
    daemon.cli("run", "-a", "a.txt", "-a", "picture", "look")
    assert "look\n\n<file path='a.txt'>\none\ntwo\n</file>" in model.requests[0].prompt
    assert b"data:image/png;base64," in model.requests[0].body
    assert "not UTF-8" in daemon.cli("run", "-a", "other", "look").stderr


def test_the_documented_example_runs_and_a_wrong_answer_is_corrected(daemon, model, workspace):
    model.say("Friday.", "Vendredi.", '{"when": 5}', '```json\n{"day": "Friday"}\n```')
    argv = ["sh", "-ec", *examples("cli.md", "sh")]
    said = subprocess.check_output(argv, env=with_scripts(daemon.env), cwd=workspace, text=True, timeout=60)
    assert said == 'Friday.\nVendredi.\n{"day": "Friday"}\n'
    assert model.requests[1].prompt.endswith("Ship on Friday.")
    assert '"day" is a required property' in model.requests[3].prompt


@pytest.mark.parametrize(
    ("schema", "code", "requests"), [("{}", 1, 3), ('{"type": 5}', 2, 0), ('{"$ref": "URL/s.json"}', 2, 0)]
)
def test_no_answer_is_printed_unless_it_matches_a_sound_schema(
    daemon, model, workspace, schema, code, requests
):
    (workspace / "s.json").write_text(schema.replace("URL", model.url))
    done = daemon.cli("run", "--output-schema", "s.json", "hi")
    assert (done.returncode, done.stdout, len(model.requests)) == (code, "", requests), done.stderr


def test_bash_completes_session_ids(daemon):
    daemon.session(session_id="completed")
    script = """eval "$(hotbed completion bash)"; COMP_WORDS=(hotbed run --session comp); COMP_CWORD=3
        _hotbed_completion hotbed; echo "${COMPREPLY[@]}" """
    assert subprocess.check_output(["bash", "-c", script], env=with_scripts(daemon.env)) == b"completed\n"


def test_with_no_model_run_leaves_no_session_and_the_demo_is_scripted(serve):
    daemon = serve(HB_MODEL=None, OPENAI_API_KEY=None, OPENAI_BASE_URL=None, ANTHROPIC_BASE_URL=None)
    done = daemon.cli("run", "hi")
    assert (done.returncode, "hotbed demo" in done.stderr) == (1, True)
    demo = daemon.cli("demo")
    assert (demo.returncode, "[scripted]" in demo.stdout, "ms  in all" in demo.stderr) == (0, True, True)
    assert sessions(daemon) == []


@pytest.mark.parametrize("output", [[], ["--json"], ["--output-schema", "any.json"]])
def test_a_limit_exits_3_and_is_named_in_every_output_format(daemon, model, workspace, output):
    (workspace / "any.json").write_text("{}")
    model.say(Reply("{}", calls=[("glob", {"pattern": "*"})]))
    done = daemon.cli("run", *output, "hi", env={"HB_MAX_STEPS": "1"})
    assert (done.returncode, "HB_MAX_STEPS" in done.stderr) == (3, True)


def test_ctrl_c_shows_what_the_command_had_printed(daemon, model, workspace):
    model.say(HANGING)
    with begin(daemon) as process:
        eventually((workspace / "begun").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        shown = process.stderr.read()
    assert all(b"printed %d" % number in shown for number in (1, 2, 3))
