import json
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest

from hotbed.scripted import Reply
from tests.sidecar_mcp.project import Project, odd, on_sdk, tool
from tests.support.composio import composio_server
from tests.support.daemon import HOTBED, alive, eventually


def test_servers_are_added_listed_used_and_removed_without_a_restart(project):
    project.offer(tool("t"))
    project.configure()  # the server reads its tools from the workspace
    cli, entry = project.daemon.cli, odd()
    assert "mine: ready, 1 tool" in cli("mcp", "add", "mine", "--", entry["command"], *entry["args"]).stdout
    assert cli("mcp", "add", "mine", "--", "true").returncode == 2
    broken = cli("mcp", "add", "broken", "--", "no-such-program")
    assert broken.returncode and "not added" in broken.stderr and "no-such-program" in broken.stderr
    (listed,) = json.loads(cli("mcp", "list", "--json").stdout)["servers"]
    project.model.say(Reply(calls=[("mcp__mine__t", {})]), "Done.")
    assert cli("run", "go").stdout == "Done.\n"
    assert project.model.requests[-1].tool_results[0].startswith(str(listed["pid"]))
    assert cli("mcp", "remove", "mine").returncode == 0
    eventually(lambda: not alive(listed["pid"]))
    project.turn()
    assert not project.offered()


def test_doctor_says_which_server_works_and_why_another_does_not(project):
    project.offer(tool("t"))
    project.configure(odd=odd(), gone={"command": "no-such-program"})
    checks = project.daemon.call("POST", "/v1/doctor", {"workspace": str(project.folder)})["checks"]
    works, broken = (check for check in checks if check["name"] == "mcp")
    assert (works["status"], broken["status"]) == ("ok", "fail") and "no-such-program" in broken["detail"]


def test_a_remote_server_takes_a_header_or_a_login(project):
    entry = on_sdk()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", listener.fileno()
        server = subprocess.Popen([entry["command"], *entry["args"], str(descriptor)], pass_fds=[descriptor])
    try:
        keyed = {"serverUrl": url, "headers": {"Authorization": "Bearer ${T:-granted-0123456789}"}}
        older = keyed | {"serverUrl": url.removesuffix("mcp") + "sse"}
        project.configure(keyed=keyed, older=older)
        added = project.daemon.cli("mcp", "add", "far", url)
        assert added.returncode == 0 and "hotbed mcp login far" in added.stdout, added.stderr
        turn = project.turn([(f"mcp__{name}__add", {"a": 1, "b": 1}) for name in ("keyed", "older")])
        assert [call["result"] for call in turn.results] == ["2", "2"]
        assert "hotbed mcp login far" in turn.payloads("mcp_server_unavailable")[0]["message"]
        options = {"env": project.daemon.env, "cwd": project.folder, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*HOTBED, "mcp", "login", "far"], **options) as login:
            address = next(line for line in login.stdout if line.startswith("http://127.0.0.1"))
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address.strip()).close()
            assert "far: ready, 2 tools" in login.stdout.read()
        assert project.results(("mcp__far__add", {"a": 2, "b": 2})) == ["4"]
    finally:
        server.kill()
        server.wait()
    assert "not made" in project.results(("mcp__far__add", {"a": 2, "b": 2}))[0]
    (project.daemon.home / "mcp.json").unlink()


@pytest.fixture
def composio():
    with composio_server() as server:
        yield server


def test_composio_toolkits_are_connected_called_and_disconnected_in_every_workspace(
    project, composio, tmp_path
):
    env = composio.env

    def integrations(*arguments):
        return project.daemon.cli("integrations", *arguments, env=env, cwd=tmp_path)

    send = "mcp__composio__GMAIL_SEND"
    calls = (send, {"to": "a"}), (send, {"status": 500}), ("mcp__composio__GMAIL_DELETE", {})
    sent, broken, guarded = project.results(*calls, env=env)
    assert sent == '{"sent":1}' and "effects are unknown" in broken and "Permission denied" in guarded
    assert composio.executed[0] == {"arguments": {"to": "a"}, "user_id": "default", "version": "7"}
    assert len(composio.executed) == 2

    (project.folder / "a.pdf").write_bytes(b"%PDF\xff")
    (key := Path(project.daemon.env["HOME"], ".netrc")).write_text("secret")
    files = "a.pdf", key, project.daemon.home / "hotbed.db", "missing"
    uploaded, *refused = project.results([(send, {"attachments": [str(each)]}) for each in files], env=env)
    assert uploaded == sent and composio.uploads == [("application/pdf", b"%PDF\xff")]
    (attachment,) = composio.executed[-1]["arguments"]["attachments"]
    assert attachment == {"name": "a.pdf", "mimetype": "application/pdf", "s3key": "gmail/GMAIL_SEND/a.pdf"}
    for result, cause in zip(refused, ("credentials", "Hotbed's own", "No such file"), strict=True):
        assert cause in result

    assert "http://127.0.0.1/agree" in integrations("connect", "GitHub").stdout
    assert integrations("list").stdout == "gmail: active\ngithub: active\n"
    assert integrations("disconnect", "gmail").returncode == 0
    Project(project.daemon, project.model).turn(env=env)
    assert list(project.offered()) == ["mcp__composio__GITHUB_DELETE", "mcp__composio__GITHUB_SEND"]
    assert "not connected" in integrations("disconnect", "gmail").stderr
