"""These tests share one daemon. Each has its own model, workspace and config."""

import shutil

import pytest

from hotbed.scripted import ScriptedModel
from tests.agent.user import User
from tests.rig import Daemon, clean_env


@pytest.fixture(scope="package")
def shared_daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    with ScriptedModel() as own_model:
        daemon = Daemon(clean_env(folder, own_model) | {"HB_STANDBY_MAX": 2}, folder)
        daemon.model = own_model
        try:
            yield daemon.start()
        finally:
            daemon.close()


@pytest.fixture
def user(shared_daemon, model, workspace):
    yield User(shared_daemon, model, workspace)
    for name in ("config.toml", "AGENTS.md"):
        (shared_daemon.home / name).unlink(missing_ok=True)
    for name in ("skills", "memory"):
        shutil.rmtree(shared_daemon.home / name, ignore_errors=True)
