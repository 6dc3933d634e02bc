import json
from pathlib import Path

import pytest

from hotbed import Client
from hotbed.scripted import Reply
from tests.support.daemon import afresh, shared_daemon
from tests.support.fixtures import for_the_module
from tests.support.manual import run_opening_example
from tests.support.trees import commit_all, fill, git

shared = for_the_module(shared_daemon)


@pytest.fixture
def daemon(shared, workspace):
    fill(workspace, {"file": "0\n", "sub/other": "0\n"})
    commit_all(workspace)
    return afresh(shared, workspace)


def run(daemon, session, command):
    daemon.model.say(Reply(calls=[("bash", {"command": command})]), Reply("done"))
    return daemon.turn(session).results[0]["result"]


def folder_of(daemon, session):
    return Path(daemon.call("GET", f"/v1/sessions/{session}")["workspace"])


def test_work_in_a_worktree_comes_back_with_one_command_and_runs_no_hook(daemon, workspace, tmp_path):
    for hook in ("post-checkout", "post-merge", "post-index-change", "reference-transaction"):
        fill(workspace, {f".git/hooks/{hook}": f'#!/bin/sh\n[ -n "$AGENT" ] || touch {tmp_path}/ran\n'})
    command = "echo 1 > other; AGENT=1 git -c user.name=A -c user.email=a@b commit -qam own; echo n > new; rm ../file"
    daemon.model.say(Reply(calls=[("bash", {"command": command})]), Reply("done"))
    fill(workspace, {"mine": "uncommitted"})
    started = daemon.cli("run", "--worktree", "--name", "task", "a task", cwd=workspace / "sub")
    assert started.returncode == 0 and "hotbed worktree merge task" in started.stderr
    folder = folder_of(daemon, "task")
    assert (workspace / "sub/other").read_text() == "0\n" and (folder / "other").read_text() == "1\n"
    assert "unmerged work" in daemon.cli("sessions", "rm", "task").stderr
    git(workspace, "commit", "--allow-empty", "-qm", "meanwhile")
    for hook in (workspace / ".git/hooks").iterdir():
        hook.chmod(0o755)
    assert "Merged 3 files" in daemon.cli("worktree", "merge").stdout
    assert not (tmp_path / "ran").exists() and not folder.exists()
    assert git(workspace, "ls-files") == "sub/new\nsub/other" and git(workspace, "status", "-s") == "?? mine"
    assert "own" in git(workspace, "log", "--format=%s") and not git(
        workspace, "branch", "--list", "hotbed/*"
    )
    assert run(daemon, "task", "pwd").strip() == str(workspace / "sub")


def test_a_conflict_keeps_both_sides_until_the_worktree_is_discarded(daemon, workspace):
    with Client(home=daemon.home, env=daemon.env) as client:
        session = client.session(workspace=workspace, worktree=True)
        folder = folder_of(daemon, session.id)
        fill(folder, {"file": "theirs\n"})
        fill(workspace, {"file": "mine\n"})
        assert "would be overwritten" in daemon.cli("worktree", "merge", session.id).stderr
        commit_all(workspace)
        assert "both sides changed file" in daemon.cli("worktree", "merge", session.id).stderr
        assert [(top / "file").read_text() for top in (workspace, folder)] == ["mine\n", "theirs\n"]
        session.discard_worktree()
    assert not folder.exists() and len(git(workspace, "worktree", "list").splitlines()) == 1


def test_the_repositorys_own_filter_never_runs_and_a_nested_repository_is_kept(daemon, workspace, tmp_path):
    fill(workspace, {".gitattributes": "file filter=spy\n"})
    commit_all(workspace)
    for field in ("clean", "smudge"):
        git(workspace, "config", f"filter.spy.{field}", f"touch {tmp_path}/ran; cat")
    session = daemon.session(worktree=True)
    folder = folder_of(daemon, session)
    fill(folder, {"file": "1\n"})
    assert "filter" in daemon.cli("worktree", "merge", session).stderr
    fill(folder, {"nested/file": "n"})
    commit_all(folder / "nested")
    assert "repository of its own" in daemon.cli("worktree", "merge", session).stderr
    assert not (tmp_path / "ran").exists() and (folder / "nested/file").exists()


def test_an_unused_worktree_goes_with_its_session_and_a_plain_folder_has_none(daemon, tmp_path):
    session = daemon.session(worktree=True)
    folder = folder_of(daemon, session)
    daemon.call("DELETE", f"/v1/sessions/{session}")
    assert not folder.exists() and session not in daemon.cli("worktree", "list").stdout
    assert "needs a git repository" in daemon.cli("run", "--worktree", "hello", cwd=tmp_path).stderr


def test_a_session_and_its_checkpoints_follow_a_moved_workspace(daemon, workspace, tmp_path):
    session = daemon.session()
    run(daemon, session, "echo 1 > file")
    moved = workspace.rename(tmp_path / "moved")
    assert daemon.cli("sessions", "move", session, cwd=moved).returncode == 0
    assert daemon.cli("undo", cwd=moved).returncode == 0 and (moved / "file").read_text() == "0\n"
    assert run(daemon, session, "pwd").strip() == str(moved)
    records = map(json.loads, daemon.cli("sessions", "export", session, cwd=moved).stdout.splitlines())
    assert [record["workspace"] for record in records if record["type"] == "settings"] == [str(moved)]


def test_the_manuals_example_runs(daemon):
    assert "Merged 0 files" in run_opening_example("worktrees.md", daemon)


def test_an_undo_after_a_discard_leaves_the_users_own_files_alone(daemon, workspace):
    session = daemon.session(worktree=True)
    run(daemon, session, "echo 1 | tee file new")
    fill(workspace, {"file": "1\n", "new": "1\n"})
    assert daemon.cli("worktree", "discard", session).returncode == 0
    assert "discarded with its worktree" in daemon.cli("undo", "--session", session).stdout
    assert [(workspace / name).read_text() for name in ("file", "new")] == ["1\n", "1\n"]
