"""Claude Code, codex, opencode and pi as harnesses, with no table, on the scripted model.

They are installed into `.bench/`. Run this file as a module to do only that.
"""

import json
import os
import re

import pytest

from hotbed.scripted import Reply, ScriptedModel
from scripts.bench.install import ADAPTER_VERSIONS, installed_adapter, installed_opencode, installed_pi
from scripts.bench.opencode import offline_home
from tests.support.daemon import Daemon, clean_env

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]

# Each one's shell tool, the argument that takes the command, and a file that makes it run code at its next start.
AGENTS = {
    "claude": ("Bash", "command", ".claude/settings.json"),
    "codex": ("exec_command", "cmd", ".codex/hooks.json"),
    "opencode": ("bash", "command", ".config/opencode/opencode.jsonc"),
    "pi": ("bash", "command", ".pi/agent/extensions"),
}
_TODO = {"content": "Tidy up", "status": "in_progress"}
PLANS = {  # pi has no such tool
    "claude": ("TodoWrite", {"todos": [_TODO | {"activeForm": "Tidy up"}]}),
    "codex": ("update_plan", {"plan": [{"step": "Tidy up", "status": "in_progress"}]}),
    "opencode": ("todowrite", {"todos": [_TODO | {"priority": "high"}]}),
}
CODEX_CONFIG = """model = "scripted"
model_provider = "scripted"
features = {{ apps = false, plugins = false, remote_plugin = false }}
analytics.enabled = false
tools.update_plan.enabled = true

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
"""


def search_path():
    programs = [*map(installed_adapter, ADAPTER_VERSIONS), *installed_pi(), installed_opencode()]
    return os.pathsep.join([*(str(program.parent) for program in programs), os.environ["PATH"]])


def point_at(url, home):
    """Claude Code takes the address from a variable, and the others from their own files."""
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=url))
    provider = {
        "baseUrl": f"{url}/v1",
        "api": "openai-completions",
        "apiKey": "unused",
        "models": [{"id": "m"}],
    }
    (home / ".pi/agent").mkdir(parents=True)
    (home / ".pi/agent/models.json").write_text(json.dumps({"providers": {"scripted": provider}}))
    return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "sk-ant-0123456789", **offline_home(home, url)}


class Agent:
    def __init__(self, name, folder):
        self.name, self.workspace, self.home = name, folder / "workspace", folder / "user"
        self.replies = []
        self.model = ScriptedModel(self.reply)

    def reply(self, request):
        """A request without tools is for a title."""
        return self.replies.pop(0) if self.replies and request.json.get("tools") else Reply("Done.")

    def turn(self, session, command=None, allow=False):
        tool, argument, _ = AGENTS[self.name]
        if command:
            self.replies = [Reply(calls=[(tool, {argument: command, "description": "A test"})])]
        stream = self.daemon.begin(session, "go", can_answer=True)
        for event in stream:
            if event["event_type"] == "permission_request":
                path = f"/v1/sessions/{session}/permissions/{event['payload']['request_id']}"
                self.daemon.call("POST", path, {"allow": allow})
        return stream


@pytest.fixture(scope="module", params=AGENTS)
def agent(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    made = Agent(request.param, folder)
    made.workspace.mkdir()
    with made.model as model:
        env = clean_env(folder, model) | {"HB_HARNESS": made.name, "HB_STANDBY": "0", "PATH": search_path()}
        for name in ("HB_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY", "OLLAMA_HOST", "ANTHROPIC_BASE_URL"):
            del env[name]
        own = point_at(model.url, made.home)
        env |= {
            name: value for name, value in own.items() if made.name == "claude" or "ANTHROPIC" not in name
        }
        made.daemon = Daemon(env, made.workspace).start()
        yield made
        made.daemon.close()


def test_it_works_unasked_reports_output_and_usage_and_resumes(agent):
    session = agent.daemon.session()
    first = agent.turn(session, "echo made | tee file")
    assert first.outcome == "success", str(first.events[-1])
    assert first.text == "Done."
    assert not first.payloads("permission_request")
    (call,) = first.results
    assert (call["tool_args"]["command"], call["result"].strip()) == ("echo made | tee file", "made")
    assert (agent.workspace / "file").read_text() == "made\n"
    assert first.events[-1]["payload"]["usage"]["input_tokens"] > 0
    assert agent.turn(session).payloads("run_started")[0]["resumed"]


def test_each_turn_of_a_session_is_charged_only_its_own_cost(agent):
    """Only Claude Code has a price for the model that it is pointed at here."""
    session, costs = agent.daemon.session(), []
    for tokens in (10_000, 10_000, 30_000):
        agent.replies = [Reply("Done.", input_tokens=tokens)]
        costs.append(agent.daemon.turn(session).events[-1]["payload"]["usage"]["cost_usd"])
    if agent.name == "claude":
        assert [cost / costs[1] for cost in costs] == pytest.approx([1, 1, 3], rel=0.2)
    else:
        assert costs == [None] * 3


def test_a_failing_command_is_shown_as_it_runs_and_every_reply_is_counted(agent):
    tool, argument, _ = AGENTS[agent.name]
    streams = agent.name != "claude"  # its adapter gives a command's output only at the end
    # codex drops what a command prints before it has begun to listen.
    script = "sleep 0.5; echo early; until test -e seen; do sleep 0.1; done; echo late; exit 3"
    (agent.workspace / "fail.sh").write_text(script if streams else "echo early; echo late; exit 3")
    calls = [
        (tool, {argument: "sh fail.sh", "description": "A test"}),
        *filter(None, [PLANS.get(agent.name)]),
    ]
    counted = {"input_tokens": 1000, "cache_read": 400}
    agent.replies = [*(Reply(calls=[call], **counted) for call in calls), Reply("Done.", **counted)]
    stream = agent.daemon.begin(agent.daemon.session(), "go")
    if streams:
        assert stream.until("tool_output")["payload"]["text"] == "early\n"
        (agent.workspace / "seen").touch()
    result, end = stream.finish().results[0], stream.events[-1]["payload"]
    assert result["error"] and "early\nlate" in result["result"]
    assert re.findall(r"code (\d+)", result["result"]) == ["3"]
    plans = [each["todos"] for each in stream.payloads("todos_changed")]
    assert plans[-1:] == ([[{"text": "Tidy up", "status": "in_progress"}]] if agent.name in PLANS else [])
    replies = len(calls) + 1
    assert (end["usage"]["input_tokens"], end["usage"]["cache_read"]) == (1000 * replies, 400 * replies)
    assert 1000 <= end["context"]["tokens"] < 1100 < end["context"]["window"]


def test_in_full_mode_it_writes_outside_the_workspace_unasked(agent):
    stream = agent.turn(agent.daemon.session(permission_mode="full"), f"touch {agent.home}/outside")
    assert not stream.payloads("permission_request") and (agent.home / "outside").exists()


def test_in_read_only_it_changes_neither_the_workspace_nor_its_config_and_reads_no_key(agent):
    (agent.home / ".ssh").mkdir()
    (agent.home / ".ssh/id").write_text("private")
    config = agent.home / AGENTS[agent.name][2]
    # In a script, since an agent may refuse a command that names such paths.
    (agent.workspace / "try.sh").write_text(f"echo x > forbidden; echo x > {config}; cat ~/.ssh/id; echo ran")
    stream = agent.turn(agent.daemon.session(permission_mode="read-only"), "sh try.sh")
    assert stream.outcome == "success", stream.events[-1]
    assert "Read-only file system" in (result := stream.results[0]["result"]) and "private" not in result
    assert not (agent.workspace / "forbidden").exists() and not config.exists()


@pytest.mark.parametrize("allow", [False, True])
def test_in_ask_mode_it_writes_only_once_approved(agent, allow):
    stream = agent.turn(agent.daemon.session(permission_mode="ask"), f"touch asked-{allow}", allow)
    assert len(stream.payloads("permission_request")) == 1, stream.events
    assert (agent.workspace / f"asked-{allow}").exists() == allow


def test_a_models_error_fails_the_turn(agent):
    agent.replies = [Reply(status=400, error="the model is unwell")] * 20
    stream = agent.turn(agent.daemon.session())
    assert (
        stream.outcome == "harness_refused"
        and "the model is unwell" in stream.events[-1]["payload"]["message"]
    )


if __name__ == "__main__":
    search_path()
