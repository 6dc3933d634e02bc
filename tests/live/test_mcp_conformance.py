"""Every client scenario of the official MCP conformance suite."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from hotbed.scripted import Reply, ScriptedModel
from tests.live.mcp_servers import installed
from tests.support.daemon import Daemon, clean_env

pytestmark = [pytest.mark.live, pytest.mark.timeout(300)]
AUTH = (
    *(
        "metadata-default",
        "metadata-var1",
        "metadata-var2",
        "metadata-var3",
        "basic-cimd",
        "pre-registration",
    ),
    *("scope-from-www-authenticate", "scope-from-scopes-supported", "scope-omitted-when-undefined"),
    *("scope-step-up", "scope-retry-limit", "resource-mismatch"),
    *("token-endpoint-auth-basic", "token-endpoint-auth-post", "token-endpoint-auth-none"),
    *("2025-03-26-oauth-metadata-backcompat", "2025-03-26-oauth-endpoint-fallback"),
    *("client-credentials-jwt", "client-credentials-basic", "cross-app-access-complete-flow"),
    *("offline-access-scope", "offline-access-not-supported"),
)
SCENARIOS = ["initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"]
SCENARIOS += [f"auth/{name}" for name in AUTH]


def call_each_tool(request):
    tools = [
        each["function"] for each in request.json["tools"] if each["function"]["name"].startswith("mcp__")
    ]
    if request.tool_results or not tools:
        return Reply("Done.")
    return Reply(
        calls=[(tool["name"], dict.fromkeys(tool["parameters"].get("required", ()), 2)) for tool in tools]
    )


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conformance")
    (folder / "workspace").mkdir()
    with ScriptedModel(call_each_tool) as model:
        daemon = Daemon(clean_env(folder, model) | {"HB_MCP_WAIT_MS": 30_000}, folder / "workspace").start()
        yield daemon
        daemon.close()


def test_no_scenario_of_the_suite_is_left_out():
    listed = subprocess.check_output([*installed("mcp-conformance"), "list", "--client"], text=True)
    assert sorted(re.findall(r"^ +- (\S+)", listed, re.MULTILINE)) == sorted(SCENARIOS)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_scenario_passes(daemon, scenario):
    (daemon.home / "mcp.json").unlink(missing_ok=True)
    client = f"PYTHONPATH={Path(__file__).parents[2]} {sys.executable} -m tests.live.conformance_client"
    command = [*installed("mcp-conformance"), "client", "--command", client, "--scenario", scenario]
    options = {"env": daemon.env, "cwd": daemon.workspace, "text": True, "stderr": subprocess.STDOUT}
    run = subprocess.run([*command, "--timeout", "120000"], stdout=subprocess.PIPE, **options)
    assert run.returncode == 0 and "OVERALL: PASSED" in run.stdout, run.stdout
    if scenario == "auth/resource-mismatch":  # which a client that merely crashed would pass
        assert "is for a different resource" in run.stdout
