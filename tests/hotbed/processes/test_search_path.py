"""Which entries of PATH Hotbed takes its own programs from."""

import pytest

from hotbed.processes.search_path import safe_path
from supervisor.model_servers.cloud_tokens import TokenRequest


@pytest.fixture(params=["plain", "dotfiles"])
def home(tmp_path, request):
    (tmp_path / "project").mkdir()
    if request.param == "dotfiles":
        (tmp_path / ".git").mkdir()
    return tmp_path


def shell(home, **variables):
    return {"HOME": str(home), "PATH": f"{home}/project/.venv/bin:{home}/.local/bin", **variables}


def kept(home, path):
    return [entry.removeprefix(f"{home}/") for entry in path.split(":") if entry.startswith(str(home))]


def test_only_the_projects_entries_go(home):
    project = str(home / "project")
    assert kept(home, safe_path(shell(home, PWD=project))) == [".local/bin"]
    assert kept(home, safe_path(shell(home, VIRTUAL_ENV=f"{project}/.venv"))) == [".local/bin"]
    assert kept(home, safe_path(shell(home), project)) == [".local/bin"]


def test_a_credential_process_comes_from_no_workspace_but_may_lie_in_the_home_folder(home):
    def path(workspace):
        return dict(TokenRequest.of("bedrock", shell(home), str(workspace)).env)["PATH"]

    assert kept(home, path(home / "project")) == [".local/bin"]
    assert ".local/bin" in kept(home, path(home))
