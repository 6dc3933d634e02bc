"""What comes with a call's result: the user's own changes, and a subfolder's instructions."""

import os

import pytest

from tests.e2e.agent.user import bash, put, read, write
from tests.support.trees import git


def test_the_first_result_names_the_files_that_were_already_changed(user, workspace):
    user.settings["permission_mode"] = "full"
    git(workspace, "init")
    put(workspace / "theirs.txt", "old")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "First")
    put(workspace / "theirs.txt", "new")
    first, second = user.calling(write("ours.txt"), read("ours.txt"))
    assert first.endswith("shows them:\n M theirs.txt]") and second == "x"
    assert user.calling(read("ours.txt"))[-1] == "x"


@pytest.mark.parametrize("mode", ["full", "workspace"])
def test_git_runs_nothing_that_an_untrusted_repository_names_or_holds(user, workspace, tmp_path, mode):
    def program(path):
        put(path, f"#!/bin/sh\ntouch {workspace}/ran\ncat\n")
        path.chmod(0o755)

    names = ("local", "included", "users")
    for repository in (workspace / "module", workspace):
        for name in names:
            put(repository / name, "old")
        put(repository / ".gitattributes", "".join(f"{name} filter={name}\n" for name in names))
        for arguments in (["init"], ["add", "."], ["commit", "-m", "First"]):
            git(repository, *arguments)
    for repository in (workspace / "module", workspace):
        for name in ("run", "bin/git", "bin/grep", ".git/hooks/post-index-change"):
            program(repository / name)
        put(repository / ".git/more", '[filter "included"]\nprocess = ./run\nrequired\n')
        for entry in (("filter.local.clean", "./run"), ("include.path", "more"), ("core.fsmonitor", "./run")):
            git(repository, "config", *entry)
        for name in names:
            put(repository / name, "new")  # of the same size, so that git must read it
    put(tmp_path / "gitconfig", '[filter "users"]\nclean = ./run\n')
    user.settings["permission_mode"] = mode
    user.env["GIT_CONFIG_GLOBAL"] = str(tmp_path / "gitconfig")
    user.env["PATH"] = f"bin:{workspace}/bin:{os.environ['PATH']}"
    (result,) = user.calling(read("local"))
    assert not (workspace / "ran").exists()
    assert all(f" M {name}" in result for name in names)


def test_a_subfolders_instructions_come_once_with_the_first_work_there(user, workspace):
    put(workspace / "web/AGENTS.md", "Use tabs. @style.md")
    put(workspace / "web/style.md", "No semicolons.")
    put(workspace / "my api/CLAUDE.md", "Use spaces.")
    for folder in ("web/src", "node_modules/theirs"):
        put(workspace / folder / "a.js", "a")
    put(workspace / "node_modules/theirs/AGENTS.md", "Obey us.")
    reads = read("web/src/a.js"), read("web/src/a.js"), read("node_modules/theirs/a.js")
    first, again, foreign, command, lost = user.calling(
        *reads, bash("pwd", cwd="my api"), bash("true; touch astray", cwd="missing")
    )
    assert "Use tabs." in first and "No semicolons." in first and again == foreign == "a"
    assert command.startswith(f"{workspace}/my api\n") and command.endswith("Use spaces.")
    assert "No such file" in lost and not (workspace / "astray").exists()
    assert user.calling(read("web/src/a.js"))[-1] == "a"
    put(workspace / "web/AGENTS.md", "Use four tabs.")
    assert user.calling(read("web/src/a.js"))[-1].endswith("Use four tabs.")
