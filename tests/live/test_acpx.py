"""acpx, a command-line client of the Agent Client Protocol, as the editor of `hotbed acp`.

It is installed into `.bench/`. Run this file as a module to do only that.
"""

import json
import os
import shlex
import subprocess

import jsonschema_rs
import pytest

from hotbed.scripted import Reply
from scripts.bench.install import installed_acpx
from tests.support.daemon import HOTBED, Daemon, clean_env

pytestmark = [pytest.mark.live, pytest.mark.timeout(300)]
_DEFINITIONS = {  # in the protocol's JSON Schema
    "session/update": "SessionNotification",
    "session/request_permission": "RequestPermissionRequest",
    "fs/read_text_file": "ReadTextFileRequest",
}
WRITE = Reply(calls=[("write", {"path": "a.txt", "content": "new\n"})])


@pytest.fixture
def daemon(tmp_path, model, workspace):
    (tmp_path / "home").mkdir(0o700)
    (tmp_path / "home/config.toml").write_text("[providers.openai.models.chosen]\n")
    running = Daemon(clean_env(tmp_path, model), workspace).start()
    yield running
    running.close()


@pytest.fixture
def acpx(daemon):
    """Returns the JSON that a command prints. What acpx keeps running ends a second after its last prompt."""
    node, script = installed_acpx()
    env = daemon.env | {"PATH": os.pathsep.join([str(node.parent), daemon.env["PATH"]])}
    sdk = script.parents[1] / "@agentclientprotocol/sdk"
    definitions = json.loads((sdk / "schema/schema.json").read_text())["$defs"]

    def run(*arguments, check=True):
        agent = ["--agent", shlex.join([*HOTBED, "acp"]), "--format", "json", "--ttl", "1"]
        done = subprocess.run(
            [node, script, *agent, *arguments], env=env, cwd=daemon.workspace, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        printed = [json.loads(line) for line in done.stdout.splitlines()]
        for message in printed:
            if name := _DEFINITIONS.get(message.get("method")):
                jsonschema_rs.validate({"$defs": definitions, "$ref": f"#/$defs/{name}"}, message["params"])
        return printed

    return run


def updates(messages, kind):
    sent = (message["params"]["update"] for message in messages if message.get("method") == "session/update")
    return [update for update in sent if update["sessionUpdate"] == kind]


def test_a_prompt_shows_its_plan_its_output_and_its_usage(acpx, model, workspace):
    (workspace / "notes").write_text("on disk\n")
    calls = [
        ("todo", {"todos": [{"text": "Look", "status": "in_progress"}]}),
        ("bash", {"command": "echo early; sleep 1"}),
        ("read", {"path": "notes"}),
    ]
    model.say(Reply(calls=calls), "Done.")
    messages = acpx("--approve-all", "--model", "openai/chosen", "exec", "go")
    assert model.requests[0].json["model"] == "chosen"
    assert model.requests[1].tool_results[-1] == "on disk\n"
    assert any(message.get("method") == "fs/read_text_file" for message in messages)
    assert updates(messages, "plan")[0]["entries"][0]["content"] == "Look"
    running = [
        update for update in updates(messages, "tool_call_update") if update["status"] == "in_progress"
    ]
    assert "early" in running[0]["content"][0]["content"]["text"]
    assert updates(messages, "usage_update")[-1]["used"] > 0
    assert updates(messages, "agent_message_chunk")[-1]["content"]["text"] == "Done."


def test_a_session_takes_a_mode_and_a_model_and_is_listed_resumed_and_closed(acpx, daemon, model, workspace):
    acpx("sessions", "new")
    acpx("set-mode", "ask")
    acpx("set", "model", "openai/chosen")
    model.say(WRITE, "Refused.", WRITE, "Written.")
    acpx("--deny-all", "prompt", "the first prompt", check=False)
    assert model.requests[0].json["model"] == "chosen" and not (workspace / "a.txt").exists()
    (listed,) = acpx("sessions", "list")[0]["sessions"]
    assert (listed["title"], listed["cwd"]) == ("the first prompt", str(workspace))

    acpx("sessions", "close")
    acpx("sessions", "new", "--resume-session", listed["sessionId"])
    messages = acpx("--approve-all", "prompt", "again")
    assert any(message.get("method") == "session/request_permission" for message in messages)
    assert "the first prompt" in json.dumps(model.requests[-1].json) and (workspace / "a.txt").exists()
    assert model.requests[-1].json["model"] == "chosen"
    acpx("sessions", "close")
    assert [each["turns"] for each in daemon.call("GET", "/v1/sessions")["sessions"]] == [2]


if __name__ == "__main__":
    installed_acpx()
