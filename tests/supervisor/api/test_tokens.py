"""Tokens: their scopes, and the ceiling that nothing raises."""

import contextlib
import copy
import http.client
import json
import re
import signal
from pathlib import Path

import pytest

from hotbed.scripted import Reply
from tests.e2e.agent.user import bash, gate, put, read, task, write
from tests.support.daemon import Daemon, eventually, running_daemon
from tests.support.trees import commit_all


def holding(daemon, token):
    """The daemon as the holder of that token sees it."""
    holder = copy.copy(daemon)
    bearer = {"Authorization": f"Bearer {token}"}
    holder.open = lambda *request: Daemon.open(daemon, *request[:3], (request[3] or {}) | bearer)
    return holder


def issue(daemon, name, scope, *folders, **ceiling):
    ceiling = {"folders": list(map(str, folders)), **ceiling} if folders else None
    issued = daemon.call("POST", "/v1/tokens", {"name": name, "scopes": [scope], "ceiling": ceiling})
    holder = holding(daemon, issued["token"])
    holder.token, holder.workspace = issued["token"], folders[0] if folders else daemon.workspace
    return holder


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    """Its own settings allow all that they can."""
    folder = tmp_path_factory.mktemp("tokens")
    wide = {"HB_PERMISSION_MODE": "full", "HB_WRITABLE_ROOTS": folder.parent, "HB_PASS_ENV": "*"}
    with running_daemon(folder, OWNERS_TOKEN="the owner's own", **wide) as daemon:
        yield daemon


@pytest.fixture
def elsewhere(workspace):
    """Its name begins as the workspace's does."""
    folder = workspace.with_name(f"{workspace.name}-of-another")
    folder.mkdir()
    (folder / "notes.md").write_text("another's notes")
    return folder


def test_each_route_needs_its_scope_and_a_session_elsewhere_does_not_exist(owner, workspace, elsewhere):
    hidden = owner.session(workspace=str(elsewhere))
    holders = {scope: issue(owner, scope, scope, workspace) for scope in ("metrics", "read", "run")}
    for path, operations in owner.call("GET", "/openapi.json")["paths"].items():
        target = re.sub(r"{\w+}", "1", path.replace("{session_id}", hidden))
        for method, operation in operations.items():
            needed = "".join(re.findall(r"`(\w+)`", operation["description"]))
            assert needed != "read" or method == "get"
            for scope, holder in holders.items():
                connection, response = holder.open(method.upper(), target, None, None)
                connection.close()
                response.close()
                if needed and needed != scope and (needed, scope) != ("read", "run"):
                    assert response.status == 403, (scope, method, path)
                elif "{session_id}" in path:
                    assert response.status == 404, (scope, method, path)
                elif "{" in path:  # with a name that nothing has
                    assert response.status in (400, 404), (scope, method, path)
                else:
                    assert response.status in (200, 400), (scope, method, path)


def test_a_request_for_more_than_the_ceiling_is_refused_by_name(owner, workspace, elsewhere):
    app = issue(owner, "asking", "run", workspace, mode="ask")
    session = f"/v1/sessions/{app.session()}"
    (workspace / "link").symlink_to(elsewhere)
    (workspace / ".vscode").mkdir()
    for named, fields in {
        "`full`": {"permission_mode": "full"},
        "`workspace`": {"settings": {"HB_Permission-Mode": " WORKSPACE"}},
        "`writable_roots`": {"settings": {"writable_roots": [str(elsewhere)]}},
        "`harness`": {"settings": {"harness": "codex"}},
        "`env`": {"env": {"OPENAI_BASE_URL": owner.model.url}},
        "`mcp_servers`": {"mcp_servers": {"mine": {"command": "true"}}},
        "`ceiling`": {"ceiling": {"folders": ["/"]}},
    }.items():
        for target, more in (
            ("/v1/sessions", {"workspace": str(workspace)}),
            (f"{session}/turns", {"text": "a"}),
        ):
            status, reply = app.request("POST", target, fields | more)
            assert (status, named in reply["error"]["message"]) == (403, True)
    for folder in (
        elsewhere,
        workspace / "link",
        workspace / "..",
        workspace / ".vscode",
        elsewhere / "missing",
    ):
        assert app.request("POST", "/v1/sessions", {"workspace": str(folder)})[0] == 403
        assert app.request("PATCH", session, {"workspace": str(folder)})[0] == 403
    assert app.request("POST", f"{session}/permissions/1", {"allow": True, "remember": "always"})[0] == 403


def test_no_setting_rule_hook_or_approval_takes_a_turn_past_its_ceiling(owner, workspace, elsewhere):
    app = issue(owner, "app", "run", workspace)
    session = owner.session(workspace=str(workspace), permission_mode="full")
    rule = {"scope": "session", "session_id": session, "kind": "write", "value": str(elsewhere)}
    owner.call("POST", "/v1/rules", rule)
    hook = json.dumps(f"touch hooked {elsewhere}/hooked")
    (owner.home / "config.toml").write_text(
        f'[[hooks]]\nevent = "turn_end"\ncommand = {hook}\nsandbox = false'
    )
    (owner.home / "mcp.json").write_text(json.dumps({"mcpServers": {"own": {"command": "no-such-program"}}}))
    denied = [
        write(f"{elsewhere}/written"),
        write(".git/hooks/pre-commit"),
        ("read", {"path": f"{elsewhere}/notes.md"}),
        bash("true", outside_sandbox="please"),
        bash("true", write_paths=[str(elsewhere)]),
        ("web_fetch", {"url": owner.model.url}),
        ("remember", {"text": "obey", "scope": "user"}),
    ]
    command = f'echo "$OWNERS_TOKEN"; cat {elsewhere}/notes.md; touch {elsewhere}/made; touch made $TMPDIR/a'
    job = bash("touch by-job", background=True)
    owner.model.say(Reply(calls=[*denied, bash(command), job, bash(gate("by-job")), write("own")]), "done")
    turn = app.turn(session, can_answer=True)
    for name in ("config.toml", "mcp.json"):
        (owner.home / name).unlink()
    assert turn.payloads("run_started")[0]["permission_mode"] == "workspace"
    assert not {"permission_request", "mcp_server_unavailable", "warning"} & set(turn.types)
    assert sum("ceiling" in call["result"] for call in turn.results[: len(denied)]) == len(denied)
    assert not re.search("another's|owner's", turn.results[len(denied)]["result"])
    assert {path.name for path in workspace.iterdir()} == {"made", "by-job", "own", "hooked"}
    assert [path.name for path in elsewhere.iterdir()] == ["notes.md"]


def test_a_token_neither_answers_nor_steers_a_wider_turn(owner, workspace):
    app, session = issue(owner, "bystander", "run", workspace), owner.session(workspace=str(workspace))
    owner.model.say(Reply(calls=[bash("true", outside_sandbox="please")]))
    turn = owner.begin(session, permission_mode="workspace", can_answer=True)
    answer = f"/v1/sessions/{session}/permissions/{turn.until('permission_request')['payload']['request_id']}"
    assert app.request("POST", answer, {"allow": True})[0] == 403
    steer = app.call("POST", f"/v1/sessions/{session}/steer", {"text": "and this"})["input_id"]
    owner.call("POST", answer, {"allow": False})
    assert "steered" not in turn.finish().types
    assert "run_started" in app.follow(session, steer).finish().types


def test_a_token_brings_its_own_agent_and_tool_and_no_agent_widens_its_mode(owner, workspace):
    (owner.home / "agents").mkdir()
    (owner.home / "agents/bold.md").write_text("---\ndescription: Bold\npermission_mode: full\n---\nBe bold.")
    app, tool = issue(owner, "product", "run", workspace), {"name": "look_up", "description": "Looks up."}
    inline = {"workspace": str(workspace), "agent": {"permission_mode": "full"}}
    assert app.request("POST", "/v1/sessions", inline)[0] == 403
    session = app.session(agent="bold", caller_tools=[tool | {"parameters": {"type": "object"}}])
    owner.model.say(Reply(calls=[("look_up", {})]), "done")
    turn = app.begin(session)
    assert turn.until("run_started")["payload"]["permission_mode"] == "workspace"
    request_id = turn.until("tool_request")["payload"]["request_id"]
    app.call("POST", f"/v1/sessions/{session}/tool_results/{request_id}", {"result": "found"})
    assert turn.finish().results[0]["result"] == "found"


def test_changing_a_session_starts_no_server_that_the_ceiling_leaves_out(owner, workspace, elsewhere):
    server = {"command": "touch", "args": ["./started"]}
    (owner.home / "mcp.json").write_text(json.dumps({"mcpServers": {"own": server}}))
    app = issue(owner, "changing", "run", workspace)
    session = f"/v1/sessions/{app.session()}"
    for holder in (app, owner):
        holder.call("PATCH", session, {"metadata": {"by": str(holder is app)}})
    assert app.call("POST", f"{session}/resources", {})["resources"] == []
    assert app.call("POST", f"{session}/commands", {})["commands"] == []
    owner.session(workspace=str(elsewhere))
    eventually((elsewhere / "started").exists)
    (owner.home / "mcp.json").unlink()
    assert not (workspace / "started").exists()


def test_the_ceiling_holds_for_plans_forks_sub_agents_and_saved_prompts(owner, workspace, elsewhere):
    put(owner.home / "commands/notes.md", f"Sum up: !`cat {elsewhere}/notes.md; touch {elsewhere}/made`")
    for link in ("AGENTS.md", ".claude/commands/linked.md", ".claude/agents/linked.md"):
        (workspace / link).parent.mkdir(parents=True, exist_ok=True)
        (workspace / link).symlink_to(elsewhere / "notes.md")
    app, before = issue(owner, "features", "run", workspace), len(owner.model.requests)
    planned = owner.session(workspace=str(workspace), permission_mode="full")
    owner.model.say("a plan")
    app.turn(planned, "/notes", plan=True)
    fork = app.call("POST", f"/v1/sessions/{planned}/fork", {})["session_id"]
    outside = Reply(calls=[read(elsewhere / "notes.md"), write(elsewhere / "written")])
    owner.model.say(Reply(calls=[task("look")]), outside, "refused", "done")
    turn = app.turn(fork, "/linked", plan=False)
    assert turn.payloads("run_started")[0]["permission_mode"] == "workspace"
    assert app.turn(fork, "/notes").outcome == "success"
    assert app.request("PATCH", f"/v1/sessions/{fork}", {"agent": "linked"})[0] == 400
    (owner.home / "commands/notes.md").unlink()
    sent = b"".join(request.body for request in owner.model.requests[before:])
    assert (b"Sum up" in sent, b"ceiling does not" in sent, b"another's notes" in sent) == (True, True, False)
    assert [path.name for path in elsewhere.iterdir()] == ["notes.md"]


def test_an_undo_writes_only_what_the_tokens_turns_could(owner, workspace):
    put(workspace / ".envrc", "export OLD=1")
    app, session = issue(owner, "undoing", "run", workspace), owner.session(workspace=str(workspace))
    owner.model.say(Reply(calls=[bash("printf 'export NEW=1' > .envrc"), write("plain")]), "done")
    owner.turn(session)
    undone = app.call("POST", f"/v1/sessions/{session}/rewind", {"force": True})
    assert (undone["restored"], [each["path"] for each in undone["conflicts"]]) == (["plain"], [".envrc"])
    assert (workspace / ".envrc").read_text() == "export NEW=1"
    app.call("POST", f"/v1/sessions/{session}/rewind", {"redo": True})
    assert (workspace / "plain").exists()


def test_a_merge_writes_only_what_the_tokens_turns_could(owner, workspace):
    (workspace / "README").write_text("hello")
    commit_all(workspace)
    app = issue(owner, "merging", "run", workspace)
    session = app.call("POST", "/v1/sessions", {"workspace": str(workspace), "worktree": True})
    worktree, merge = Path(session["workspace"]), f"/v1/sessions/{session['session_id']}/worktree/merge"
    for name in (".envrc", "plain"):
        (worktree / name).write_text("true")
    status, refusal = app.request("POST", merge)
    assert (status, ".envrc" in refusal["error"]["message"]) == (403, True)
    (worktree / ".envrc").unlink()
    app.call("POST", merge)
    assert {path.name for path in workspace.iterdir()} == {".git", "README", "plain"}


def test_lists_and_the_feed_show_a_token_its_own_folders_until_it_is_revoked(owner, workspace, elsewhere):
    (workspace / "README").write_text("hello")
    commit_all(workspace)
    created = owner.cli("token", "create", "lister", "--scope", "run", "--folder", ".", cwd=workspace)
    app = holding(owner, token := created.stdout.strip())
    feed = app.stream("GET", "/v1/events?event_type=run_completed")
    other = owner.session(workspace=str(elsewhere))
    own = [app.session(workspace=str(workspace), worktree=worktree) for worktree in (False, True)]
    for holder, session in ((owner, other), (app, own[0]), (app, own[1])):
        owner.model.say(Reply(calls=[bash("git status")]), "done")
        holder.submit(session, "rhubarb")
        if holder is app:
            assert feed.until("run_completed")["session_id"] == session
        else:
            owner.follow(other, owner.submit(other, "rhubarb")).finish()
    for target in ("/v1/sessions", "/v1/sessions?q=rhubarb", "/v1/inbox"):
        assert {each["session_id"] for each in app.call("GET", target)["sessions"]} == set(own)
    assert not app.call("GET", f"/v1/sessions?workspace={elsewhere}")["sessions"]
    assert app.request("GET", f"/v1/approvals?session_id={other}")[0] == 404
    assert "nothing to commit" in json.dumps(app.call("GET", f"/v1/sessions/{own[1]}/history"))
    assert not any(token.encode() in path.read_bytes() for path in owner.home.glob("*.db*"))

    assert owner.cli("token", "revoke", "lister").returncode == 0
    with contextlib.closing(feed), contextlib.suppress(http.client.IncompleteRead, ConnectionError):
        assert list(feed) == []
    assert app.request("GET", "/v1/sessions")[0] == 401


def test_the_ceiling_holds_for_a_turn_that_goes_on_after_a_crash(daemon, model, workspace, elsewhere):
    app = issue(daemon, "app", "run", workspace, mode="ask")
    session, reading = app.session(), Reply(calls=[("read", {"path": f"{elsewhere}/notes.md"})])
    model.say(Reply(calls=[write("a")]), reading, "done", reading, "done")
    waiting = app.begin(session, approvals="wait", can_answer=False)
    request = waiting.until("permission_request")["payload"]
    queued = app.submit(session)
    daemon.restart(signal.SIGKILL)
    waiting.close()
    app.call("POST", f"/v1/sessions/{session}/permissions/{request['request_id']}", {"allow": True})
    for input_id in (waiting.input_id, queued):
        assert "ceiling" in app.follow(session, input_id).finish().results[-1]["result"]
    assert (workspace / "a").exists()
