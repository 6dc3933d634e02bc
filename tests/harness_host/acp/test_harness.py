"""Each turn starts an agent that imports the SDK, so a test checks several things in few turns."""

import json
import random
import re
import signal
import sys
from pathlib import Path

import pytest

from cache.log import read_header
from hotbed.content.redaction import DeltaRedactor
from hotbed.errors import HotbedError
from hotbed.scripted import ScriptedModel
from hotbed.settings.config import config_digest, parse_config
from hotbed.settings.declared import TurnSettings
from hotbed.settings.profile import Profile
from supervisor.profiles.harnesses import acp_profile
from tests.support.daemon import KEY, Daemon, alive, clean_env, eventually

AGENT = [sys.executable, str(Path(__file__).with_name("sdk_agent.py"))]
DOCS = Path(__file__).parents[3] / "docs" / "harnesses.md"
UNPRIMED = {"standby": False}  # spares the start of an agent that no turn would use
MODES = '{ read-only = "plan", ask = "careful", workspace = "usual", full = "free" }'
HARNESSES = {
    "resumes": ([*AGENT, "resume"], 'keys = ["OPENAI_API_KEY"]'),
    "loads": ([*AGENT, "load"], f'options = {{ model = "big" }}\nmodes = {MODES}'),
    "forgets": (["sh", "-c", 'echo Welcome; exec "$@"', "sh", *AGENT, "never"], ""),
    "leaks": (
        ["sh", "-c", 'echo "$AGENT_TOKEN $TONE" >&2'],
        'env = { AGENT_TOKEN = "declared-0123456789", TONE = "plain-and-public" }',
    ),
    "unsandboxed": ([*AGENT, "resume"], "sandbox = false"),
    "missing": (["no-such-agent"], ""),
    "hangs": (["sh", "-c", "echo Press a key; sleep 600"], "start_timeout_s = 0.5"),
    "silent": (["sleep", "600"], ""),
    "floods": (["yes", "noise"], ""),
    "quits": (["sh", "-c", "echo bad flag >&2; exit 2"], ""),
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("acp").resolve()
    for name in ("home", "workspace", "store"):
        (folder / name).mkdir()
    tables = (
        f"[harnesses.{name}]\ncommand = {json.dumps(argv)}\n{more}\nstate = ['{folder}/store']\n"
        for name, (argv, more) in HARNESSES.items()
    )
    (folder / "home" / "config.toml").write_text("".join(tables))
    with ScriptedModel() as model:
        # A model that has no key, and so could not take a turn.
        env = {
            "HB_MODEL": "deepseek/none",
            "AGENT_STORE": folder / "store",
            "ANTHROPIC_API_KEY": "sk-ant-0123456789",
        }
        running = Daemon(clean_env(folder, model) | env, folder / "workspace").start()
        running.call(
            "POST", "/v1/trust", {"workspace": str(running.workspace), "digest": config_digest(None, None)}
        )
        yield running
        running.close()
        assert not model.requests


def session_on(daemon, harness, **body):
    return daemon.session(harness=harness, settings=UNPRIMED, **body)


def turn(daemon, session, text, **body):
    return daemon.turn(session, text, **{"settings": UNPRIMED} | body)


def heard(stream):
    return json.loads(stream.text)["heard"]


def agent_pid(stream):
    return stream.payloads("run_started")[0]["harness_pid"]


def test_a_turn_has_the_usual_events_records_and_ttft_line_and_shows_no_key(daemon):
    session = session_on(daemon, "resumes", permission_mode="ask")
    stream = turn(daemon, session, "work", env={"COLOUR": "green"})
    started = stream.payloads("run_started")[0]
    assert (started["harness"], started["harness_in_process"]) == ("resumes", False)
    assert started["harness_pid"] != started["runner_pid"]
    assert stream.types.index("input_stored") < stream.types.index("thinking_delta")
    assert stream.text == f"Looking.In {daemon.workspace} with [redacted]" + "é" * 2**20
    [call] = stream.results
    assert (call["tool_name"], call["tool_args"]) == ("execute", {"command": "env"})
    assert call["result"] == "[redacted] unset green"
    assert not stream.payloads("warning")
    assert stream.events[-1]["payload"]["usage"]["output_tokens"] == 30
    assert stream.events[-1]["payload"]["context"] == {"tokens": 130, "window": 1000}
    assert stream.payloads("todos_changed") == [{"todos": [{"text": "Use [redacted]", "status": "pending"}]}]
    line = daemon.ttft(stream.input_id)
    assert re.search(
        r"exit=0 .* in_process=false .* model_ttft_ms=\d+ .* input_tokens=100 cache_read=80", line
    )
    records = daemon.call("GET", f"/v1/sessions/{session}/history")["records"]
    assert [record["type"] for record in records] == ["user", "assistant", "result", "assistant"]
    assert [block["type"] for block in records[1]["content"]] == ["thinking", "text", "call"]
    assert read_header(daemon.log_path(session))["harness"] == "resumes"
    assert daemon.logged("harness_stderr")["output"] == "a complaint about [redacted]"
    assert KEY not in json.dumps(records)
    eventually(lambda: not alive(agent_pid(stream)))


def test_a_primed_agent_resumes_its_own_session_and_so_does_one_after_a_crash(daemon):
    session = session_on(daemon, "loads")
    turn(daemon, session, "one")
    daemon.restart(signal.SIGKILL)
    daemon.call("POST", f"/v1/sessions/{session}/prewarm", {"env": {"SHLVL": "1"}})
    daemon.primed(session)
    waiting = {process.pid for process in daemon.descendants()}
    second = daemon.turn(session, "two", env={"SHLVL": "2"})
    assert json.loads(second.text) == {"heard": ["one", "two"], "chosen": {"model": "big", "mode": "usual"}}
    assert agent_pid(second) in waiting
    assert "start=primed" in daemon.ttft(second.input_id)
    agents = eventually(
        lambda: [p.pid for p in daemon.descendants() if alive(p.pid) and AGENT[1] in cmdline(p)]
    )
    daemon.restart(signal.SIGKILL)
    eventually(lambda: not any(map(alive, agents)))


def cmdline(process):
    try:
        return process.cmdline()
    except Exception:
        return []


def test_a_fork_an_aside_and_a_lost_session_go_on_from_a_transcript(daemon):
    session = session_on(daemon, "resumes")
    turn(daemon, session, "one")
    fork = daemon.call("POST", f"/v1/sessions/{session}/fork", {})
    assert fork["harness"] == "resumes"
    for stream in (turn(daemon, fork["session_id"], "other"), turn(daemon, session, "other", aside=True)):
        assert "User: one" in heard(stream)[0]
    assert heard(turn(daemon, session, "two")) == ["one", "two"]
    for stored in Path(daemon.env["AGENT_STORE"]).iterdir():
        stored.unlink()
    stream = turn(daemon, session, "three")
    assert "User: two" in heard(stream)[0]
    assert "new session" in stream.payloads("warning")[0]["message"]


def test_hb_harness_picks_a_new_sessions_harness_which_it_then_keeps(daemon):
    first = daemon.cli("run", "--name", "cli", "one", env={"HB_HARNESS": "forgets", "HB_STANDBY": "0"})
    assert json.loads(first.stdout)["heard"] == ["one"]
    assert "not ACP" in first.stderr and "Welcome" in first.stderr
    image = {"media_type": "image/png", "data": "AAAA"}
    earlier, *prompt = heard(turn(daemon, "cli", "two", images=[image]))
    assert "User: one" in earlier and prompt == ["two", "image/png"]
    body = {"text": "x", "settings": {"harness": "builtin"}}
    status, refusal = daemon.request("POST", "/v1/sessions/cli/turns", body)
    assert status == 400 and "'forgets'" in refusal["error"]["message"]


CALLS = [["read", "a"], ["edit", "a"], ["edit", "/elsewhere/a"], ["edit", ".git/config"], ["execute", ""]]


@pytest.mark.parametrize(
    ("harness", "mode", "asked", "allowed"),
    [
        ("resumes", "read-only", [], [0, 4]),
        ("resumes", "ask", [1, 4], [0, 4]),
        ("resumes", "workspace", [], [0, 1, 4]),
        ("resumes", "full", [], [0, 1, 2, 3, 4]),
        ("unsandboxed", "workspace", [2, 3, 4], [0, 1, 4]),
    ],
)
def test_the_mode_decides_what_is_allowed_refused_or_put_to_a_person(daemon, harness, mode, asked, allowed):
    session = session_on(daemon, harness, permission_mode=mode)
    stream = daemon.begin(session, f"ask {json.dumps(CALLS)}", can_answer=True, settings=UNPRIMED)
    for event in stream:
        if event["event_type"] == "permission_request":
            request = event["payload"]
            path = f"/v1/sessions/{session}/permissions/{request['request_id']}"
            daemon.call("POST", path, {"allow": request["tool_name"] == "execute"})
    assert [request["call_id"] for request in stream.payloads("permission_request")] == [
        f"c{n}" for n in asked
    ]
    assert stream.text.split() == ["allow_once" if n in allowed else "reject_once" for n in range(len(CALLS))]
    assert [not result["error"] for result in stream.results] == [n in allowed for n in range(len(CALLS))]
    assert not stream.payloads("warning")


@pytest.mark.parametrize(("mode", "written"), [("read-only", []), ("ask", ["approved"])])
def test_the_mode_holds_for_an_agent_that_writes_without_asking(daemon, tmp_path, mode, written):
    session = session_on(daemon, "resumes", permission_mode=mode, workspace=str(tmp_path))
    env = {"GITHUB_TOKEN": "the-users-own"}
    stream = daemon.begin(session, f"write {tmp_path}", can_answer=True, settings=UNPRIMED, env=env)
    for event in stream:
        if event["event_type"] == "permission_request":
            path = f"/v1/sessions/{session}/permissions/{event['payload']['request_id']}"
            daemon.call("POST", path, {"allow": True})
    assert (stream.outcome, stream.text) == ("success", "no token")
    assert [path.name for path in tmp_path.iterdir()] == written


def test_a_cancel_reaches_the_agent_and_closes_its_open_call(daemon):
    session = session_on(daemon, "resumes")
    stream = daemon.begin(session, "wait", settings=UNPRIMED)
    assert stream.until("tool_output")["payload"] == {"call_id": "c1", "line": 1, "text": "with [redacted]\n"}
    daemon.call("POST", f"/v1/sessions/{session}/cancel")
    assert (stream.finish().outcome, stream.text) == ("cancelled", "Stopping.")
    assert "effects are unknown" in stream.results[0]["result"]


def test_the_watchdogs_end_a_turn_and_its_agent(daemon):
    stalled = turn(
        daemon, session_on(daemon, "resumes"), "wait", settings=UNPRIMED | {"idle_timeout_ms": 300}
    )
    assert stalled.outcome == "idle_timeout"
    eventually(lambda: not alive(agent_pid(stalled)))
    mute = turn(
        daemon, session_on(daemon, "silent"), "x", settings=UNPRIMED | {"first_event_timeout_ms": 300}
    )
    assert mute.outcome == "first_event_timeout"
    eventually(lambda: ["600"] not in [cmdline(process)[1:] for process in daemon.descendants()])


@pytest.mark.parametrize(
    ("harness", "prompt", "outcome", "cause"),
    [
        ("missing", "x", "harness_not_started", "'no-such-agent': it is not on the caller's PATH"),
        ("hangs", "x", "harness_timeout", "did not answer `initialize` in 0.5 s"),
        ("floods", "x", "harness_protocol", "which is not ACP: 'noise'"),
        ("quits", "x", "harness_died", "exited with code 2 before it had answered. Its stderr: 'bad flag'"),
        ("resumes", "die", "harness_died", "out of cheese"),
        ("resumes", "login", "harness_login", "Log in"),
    ],
)
def test_a_failure_names_its_cause(daemon, harness, prompt, outcome, cause):
    settings = UNPRIMED if harness == "resumes" else {}  # a failed priming must be reported too
    stream = daemon.turn(daemon.session(harness=harness, settings=settings), prompt, settings=settings)
    assert stream.outcome == outcome
    assert cause in stream.events[-1]["payload"]["message"]
    assert "exit=1" in daemon.ttft(stream.input_id)


def test_a_workspaces_harness_exists_only_once_it_is_trusted(daemon, tmp_path):
    content = b'[harnesses.theirs]\ncommand = ["touch", "ran"]\n'
    (tmp_path / ".hotbed").mkdir()
    (tmp_path / ".hotbed" / "config.toml").write_bytes(content)
    body = {"workspace": str(tmp_path), "harness": "theirs"}
    status, refusal = daemon.request("POST", "/v1/sessions", body)
    assert status == 400 and "hotbed trust" in refusal["error"]["message"]
    assert not (tmp_path / "ran").exists()
    daemon.call("POST", "/v1/trust", {"workspace": str(tmp_path), "digest": config_digest(content)})
    daemon.call("POST", "/v1/sessions", body)
    eventually((tmp_path / "ran").exists)


def test_the_documented_example_runs(unstarted, tmp_path):
    command, config = re.findall(r"```(?:toml|sh)\n(.*?)```", DOCS.read_text(), re.DOTALL)[:2]
    program = tmp_path / "bin" / "opencode"  # the real one runs in tests/live
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\nexec {' '.join(AGENT)} resume\n")
    program.chmod(0o755)
    daemon = unstarted(
        PATH=program.parent,
        AGENT_STORE=tmp_path / "user/.local/share/opencode",
        HB_MODEL=None,
        OPENAI_API_KEY=None,
        HB_STANDBY=0,
    )
    daemon.home.mkdir()
    (daemon.home / "config.toml").write_text(config)
    harness, prompt = re.fullmatch(r'HB_HARNESS=(\w+) hotbed run "(.+)"\n', command).groups()
    assert json.loads(daemon.cli("run", prompt, env={"HB_HARNESS": harness}).stdout)["heard"] == [prompt]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("[harnesses.a]\ncommand = []", "length >= 1"),
        ('[harnesses.a]\ncommand = "opencode acp"', "Expected `array`"),
        ('[harnesses.a]\ncommand = ["a"]\nmodes = { full = "free" }', "lacks read-only, ask, workspace"),
        ('[harnesses.builtin]\ncommand = ["a"]', "builtin"),
    ],
)
def test_a_bad_table_is_refused_by_its_cause(table, cause):
    with pytest.raises(HotbedError, match=re.escape(cause)):
        parse_config(table.encode(), "config.toml")


def test_a_key_is_redacted_wherever_the_deltas_are_cut():
    profile, rng = Profile(None, None, secrets=(KEY, "sksksksksksk-1")), random.Random(1)
    for _ in range(300):
        text = "".join(rng.choices([*profile.secrets, KEY[:7], "sk", " and "], k=6))
        cuts = [0, *sorted(rng.choices(range(len(text)), k=5)), len(text)]
        redactor = DeltaRedactor(profile.secrets)
        shown = [redactor.feed(text[cuts[at] : cuts[at + 1]]) for at in range(6)]
        assert "".join(shown) + redactor.flush() == profile.redact(text)


def test_in_an_untrusted_folder_the_agent_starts_elsewhere_and_the_turn_warns(daemon, tmp_path):
    stream = turn(daemon, session_on(daemon, "resumes", workspace=str(tmp_path)), "work")
    assert stream.text.startswith(f"Looking.In {daemon.home / 'harnesses' / 'resumes'} with")
    assert "hotbed trust" in stream.payloads("warning")[0]["message"]


def test_an_agent_gets_model_keys_and_never_the_daemons_token():
    config = parse_config(b'[harnesses.x]\ncommand = ["x"]', "config.toml")
    env = dict.fromkeys(["OPENAI_API_KEY", "HB_TOKEN", "COMPOSIO_API_KEY", "OTEL_EXPORTER_OTLP_HEADERS"], KEY)
    assert list(acp_profile(TurnSettings(harness="x"), config, env, {}).harness.env) == ["OPENAI_API_KEY"]


def test_a_secret_in_a_harness_s_own_env_is_redacted(daemon):
    failure = turn(daemon, session_on(daemon, "leaks"), "hello").events[-1]["payload"]
    assert "[redacted] plain-and-public" in failure["message"]


def test_an_undo_takes_back_the_agents_files_and_what_it_remembers(daemon):
    session, path = session_on(daemon, "resumes"), daemon.workspace / "scribble"
    turn(daemon, session, "recall")
    turn(daemon, session, f"scribble {path}")
    assert daemon.call("POST", f"/v1/sessions/{session}/rewind")["restored"] == ["scribble"]
    assert not path.exists() and "scribble" not in turn(daemon, session, "recall").text


def test_another_harness_gives_typed_answers_and_takes_no_agent(daemon):
    # The agent answers with all that it has heard, which is three texts once it has been corrected.
    schema = {"properties": {"heard": {"minItems": 3}}}
    session = session_on(daemon, "resumes")
    typed = turn(daemon, session, "recall", output_schema=schema)
    assert "was refused" in typed.events[-1]["payload"]["output"]["heard"][-1]
    status, reply = daemon.request("PATCH", f"/v1/sessions/{session}", {"agent": {"tools": []}})
    assert status == 400 and "its own prompt and tools" in reply["error"]["message"]


def test_its_running_total_is_charged_once_and_held_to_the_limit(daemon):
    session = session_on(daemon, "resumes")
    limited = UNPRIMED | {"max_cost_usd": 1}
    prompts = ("spend 0.1 0.25", "spend 1.25", "spend 9")
    ends = [turn(daemon, session, text, settings=limited).events[-1]["payload"] for text in prompts]
    assert [end["usage"]["known_cost_usd"] for end in ends] == [0.25, 1.0, 0]
    assert (ends[0]["usage"]["cost_usd"], ends[2]["reason"]) == (0.25, "max_cost")
