"""Remembered answers to permission requests."""

import json

import pytest

from hotbed import Client, Decision
from hotbed.scripted import Reply
from tests.e2e.agent.user import User, bash, put, read, write
from tests.support.trees import git


@pytest.fixture(autouse=True)
def asking(user):
    user.settings["permission_mode"] = "ask"
    yield
    for rule in user.daemon.call("GET", "/v1/rules")["rules"]:
        user.daemon.call("DELETE", f"/v1/rules/{rule['rule_id']}")


def another(user, workspace=None):
    other = User(user.daemon, user.model, workspace or user.workspace)
    other.settings = dict(user.settings)
    return other


def answering(user, *calls, **decision):
    """Makes one call in each reply, and answers the first request. Returns it, and the whole turn."""
    user.model.say(*(Reply(calls=[call]) for call in calls))
    turn = user.begin(can_answer=True)
    request = turn.until("permission_request")["payload"]
    user.post(f"permissions/{request['request_id']}", **decision)
    return request, turn.finish()


def asks(user, *calls):
    """Which of the calls raise a request."""
    user.calling(*calls)
    asked = [request["tool_args"] for request in user.last.payloads("permission_request")]
    return [arguments in asked for _, arguments in calls]


def test_a_prefix_holds_at_once_for_its_session_and_carries_nothing_else(user):
    calls = bash("git init -q"), bash("git init -q again 2>&1")
    request, turn = answering(user, *calls, allow=True, remember="session")
    assert request["rules"] == [{"kind": "command", "value": "git init", "exact": False}]
    assert len(turn.payloads("permission_request")) == 1 and (user.workspace / "again").is_dir()
    wider = ["git init; touch x", "git init $(touch x)", "git init > x", "A=b git init", "git initial"]
    assert all(asks(user, *map(bash, wider), bash("git init", outside_sandbox="why")))
    assert asks(another(user), bash("git init")) == [True]
    user.daemon.call("DELETE", f"/v1/sessions/{user.session}")
    assert user.daemon.call("GET", "/v1/rules") == {"rules": []}


def test_a_projects_rule_reaches_its_worktrees_and_always_reaches_all_but_read_only(user, tmp_path):
    git(user.workspace, "init", "-q")
    git(user.workspace, "commit", "-q", "--allow-empty", "-m", "First")
    git(user.workspace, "worktree", "add", "-q", str(tmp_path / "linked"))
    (tmp_path / "unrelated").mkdir()
    linked, unrelated = another(user, tmp_path / "linked"), another(user, tmp_path / "unrelated")
    unsandboxed = bash("touch made", outside_sandbox="why")
    answering(user, bash("git status"), allow=True, remember="project")
    answering(user, unsandboxed, allow=True, remember="always")
    assert asks(linked, bash("git status -s")) == [False]
    assert asks(unrelated, bash("git status -s"), unsandboxed) == [True, False]
    linked.settings["permission_mode"] = "read-only"
    assert "read-only" in linked.calling(unsandboxed)[0] and not (linked.workspace / "made").exists()


def test_a_denials_message_reaches_the_model_and_a_remembered_denial_wins(user):
    answering(user, bash("git push"), allow=False, remember="session", message="Open a pull request.")
    assert "Open a pull request." in user.model.requests[-1].tool_results[0]
    user.daemon.call("POST", "/v1/rules", {"scope": "always", "kind": "command", "value": "git"})
    assert "a rule of the user's says no" in user.calling(bash("git status && git push -f"))[0]


def test_the_cli_adds_lists_and_revokes_and_a_folders_rule_leaves_out_protected_files(user):
    folder = user.workspace
    assert user.daemon.cli("rules", "allow", "write", str(folder), "--always").returncode == 0
    assert asks(user, write("a/b"), write(".hotbed/config.toml")) == [False, True]
    (rule,) = map(json.loads, user.daemon.cli("rules", "list", "--json").stdout.splitlines())
    assert f"writing {folder}" in user.daemon.cli("rules", "revoke", rule["rule_id"]).stdout
    assert asks(user, write("c")) == [True]
    bad = {"scope": "always", "kind": "command", "value": "git status; ls"}
    assert user.daemon.request("POST", "/v1/rules", bad)[0] == 400


def test_a_rule_for_a_home_opens_no_credentials_and_one_answer_settles_its_like(user, tmp_path):
    home = tmp_path / "home"
    put(key := home / ".ssh/id", "private")
    put(home / "notes", "public")
    user.env["HOME"] = str(home)
    for kind in ("read", "write"):
        user.daemon.call("POST", "/v1/rules", {"scope": "always", "kind": kind, "value": str(home)})
    calls = read(home / "notes"), write(home / "new"), read(key), write(home / "other/.git/hooks/pre-commit")
    assert asks(user, *calls) == [False, False, True, True]

    user.model.say(Reply(calls=[read(key), read(key)]))
    turn = user.begin(can_answer=True)
    turn.until("permission_request")
    second = turn.until("permission_request")["payload"]
    user.post(f"permissions/{second['request_id']}", allow=True, remember="session")
    assert [result["error"] for result in turn.finish().results] == [False, False]


def test_the_python_clients_remembered_answer_outlasts_the_daemon(daemon, model, workspace):
    asked = []

    def decide(request):
        asked.append(request.rules)
        return Decision(True, remember="project")

    for restart in (daemon.restart, None):
        model.say(Reply(calls=[bash("echo hello")]))
        with Client(home=daemon.home, env={}) as client:
            settings = {"permission_mode": "ask"}
            client.session(workspace=workspace, settings=settings, on_permission=decide).send("go").wait()
        assert "hello" in model.requests[-1].tool_results[0]
        if restart:
            restart()
    assert asked == [[{"kind": "command", "value": "echo", "exact": False}]]
