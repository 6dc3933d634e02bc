import pytest

from hotbed.scripted import ScriptedModel
from tests.support.daemon import Daemon, clean_env, create_authority, export_catalogue


def pytest_sessionstart(session):
    """An export in the middle of a test would start a process and renew its standbys."""
    if not hasattr(session.config, "workerinput"):
        export_catalogue()
        create_authority()


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    return folder


@pytest.fixture
def unstarted(tmp_path, workspace, model):
    """Makes a Daemon with those further variables. One that its CLI starts is stopped too."""
    made = []

    def make(**env):
        made.append(Daemon(clean_env(tmp_path, model) | env, workspace))
        return made[-1]

    yield make
    for daemon in made:
        daemon.close()
        if daemon.process is None and (daemon.home / "hotbed.sock").exists():
            daemon.cli("stop", "--force", env=dict.fromkeys(["PYTHONPATH"]))


@pytest.fixture
def serve(unstarted):
    return lambda **env: unstarted(**env).start()


@pytest.fixture
def daemon(serve):
    return serve()
