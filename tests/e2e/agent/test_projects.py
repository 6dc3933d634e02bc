"""Trust and memory belong to a repository with all its worktrees."""

import shutil

import pytest

from hotbed.policy.project import project_of
from hotbed.settings.config import config_digest
from hotbed.settings.home import Home
from hotbed.settings.memory import memory_file
from tests.e2e.agent.user import User, put
from tests.support.trees import git

CONFIG = 'permission_mode = "read-only"\n'


@pytest.fixture
def worktree(workspace, tmp_path):
    put(workspace / ".hotbed/config.toml", CONFIG)
    git(workspace, "init", "-q")
    git(workspace, "add", ".")
    git(workspace, "commit", "-qm", "First")
    git(workspace, "worktree", "add", "-q", str(tmp_path / "linked"))
    return tmp_path / "linked"


def test_only_a_repositorys_own_worktrees_and_subfolders_are_of_its_project(workspace, worktree, tmp_path):
    (worktree / "sub").mkdir()
    for folder in (workspace, worktree, worktree / "sub"):
        assert project_of(str(folder)).root == str(workspace)
    assert project_of(str(worktree / "sub")).folder == str(workspace / "sub")

    shutil.copytree(worktree, tmp_path / "copy")
    put(tmp_path / "pointer/.git", f"gitdir: {workspace}/.git\n")
    (tmp_path / "link").mkdir()
    (tmp_path / "link/.git").symlink_to(workspace / ".git")
    git(tmp_path, "clone", "-q", str(workspace), str(workspace / "nested"))
    put(workspace / "nested/.git/commondir", f"{workspace}/.git\n")
    for folder in (tmp_path / "copy", tmp_path / "pointer", tmp_path / "link", workspace / "nested"):
        assert project_of(str(folder)).root == str(folder)


def test_a_repository_at_the_home_or_in_a_shared_folder_takes_in_no_others(workspace, tmp_path, monkeypatch):
    git(tmp_path, "init", "-q")
    assert project_of(str(workspace)).root == str(tmp_path)
    tmp_path.chmod(0o1777)
    assert project_of(str(workspace)).root == str(workspace)
    tmp_path.chmod(0o700)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert project_of(str(workspace)).root == str(workspace)


def test_worktrees_share_trust_in_the_same_content_and_share_memory(user, worktree):
    other = User(user.daemon, user.model, worktree)

    def trust(who, config):
        digest = config and config_digest(config.encode())
        user.daemon.call("POST", "/v1/trust", {"workspace": str(who.workspace), "digest": digest})

    def is_trusted(who):
        return who.turn().payloads("run_started")[0]["permission_mode"] == "read-only"

    put(memory_file(Home(str(user.home), ""), worktree), "- kept by an earlier version\n")
    other.calling(("remember", {"text": "tabs, not spaces"}))
    assert "kept by an earlier version" in other.sent
    assert not is_trusted(user)
    assert "tabs, not spaces" in user.sent

    trust(user, CONFIG)
    assert is_trusted(other)
    put(worktree / ".hotbed/config.toml", edited := CONFIG + "# on a branch\n")
    assert not is_trusted(other)
    trust(other, edited)
    assert is_trusted(other) and is_trusted(user)
    trust(other, None)
    assert not is_trusted(other) and not is_trusted(user)
