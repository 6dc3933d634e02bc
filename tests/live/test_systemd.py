"""Hotbed as a service of a real systemd, installed from its wheel by an ordinary user."""

import contextlib
import http.client
import json
import threading

import pytest

from hotbed.scripted import Reply, ScriptedModel
from tests.live.container import ROOT, USER, booted
from tests.support.daemon import KEY, PATIENCE_S, Daemon, eventually

pytestmark = pytest.mark.live
HOME = ROOT / "home" / USER
PROJECT = f"/home/{USER}/project"
PORT, TOKEN = 7411, "a-token-for-these-tests"
INSTALL = "~/venv/bin/pip install --quiet --no-index --find-links /wheels"
UPGRADE = f"{INSTALL} --force-reinstall --no-deps hotbed"


def bash(command):
    return Reply(calls=[("bash", {"command": command})])


@pytest.fixture(scope="module")
def system():
    """The service has no key, so every turn depends on its caller's."""
    with booted() as container, ScriptedModel(key=KEY) as model:
        container.as_user(f"python3 -m venv ~/venv; {INSTALL} hotbed")
        container.model = model
        servers = {
            "HB_MODEL": "openai/scripted",
            "OPENAI_BASE_URL": f"{model.url}/v1",
            "OLLAMA_HOST": model.url,
        }
        container.shell = servers | {"OPENAI_API_KEY": KEY}
        container.as_user("hotbed service install", servers | {"HB_LISTEN": f"127.0.0.1:{PORT}"})
        container.as_user(f"echo HB_TOKEN={TOKEN} >> ~/.config/hotbed/keys.env; hotbed reload")
        container.daemon = Daemon({"HB_HOME": HOME / ".local/share/hotbed"}, PROJECT)
        yield container


def unit(system, name):
    return system.as_user(f"systemctl --user show --value --property={name} hotbed").stdout.strip()


@contextlib.contextmanager
def steady_prompts(system):
    """Over one TCP connection, with no retry. Afterwards, each must have been accepted and have succeeded."""
    accepted, failures, done = [], [], threading.Event()
    session = system.daemon.session()

    def submit():
        body = json.dumps({"text": "quick", "env": system.shell, "settings": {"model": "openai/quick"}})
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", PORT, timeout=PATIENCE_S)
        ) as connection:
            try:
                while not done.wait(0.1):
                    connection.request(
                        "POST", f"/v1/sessions/{session}/turns", body, {"Authorization": f"Bearer {TOKEN}"}
                    )
                    accepted.append(json.load(connection.getresponse())["input_id"])
            except Exception as error:
                failures.append(error)

    (thread := threading.Thread(target=submit)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert accepted and not failures
    assert {system.daemon.follow(session, input_id).finish().outcome for input_id in accepted} == {"success"}


def test_the_service_is_ready_watched_and_in_the_journal(system):
    assert (unit(system, "ActiveState"), unit(system, "StatusText")) == ("active", "Serving")
    assert "Done." in system.as_user("hotbed run hello", system.shell).stdout
    assert "running" in system.as_user("hotbed service status").stdout
    eventually(lambda: "[ttft]" in system.as_root("journalctl _SYSTEMD_USER_UNIT=hotbed.service").stdout)


@pytest.mark.parametrize(
    ("command", "restarts"),
    [
        ("systemctl --user reload hotbed", False),
        ("systemctl --user restart hotbed", True),
        (f"{UPGRADE}; hotbed restart", True),
        (f"{UPGRADE}; hotbed service install", True),
    ],
    ids=["reload", "restart", "upgrade", "upgrade_and_install"],
)
def test_a_turn_and_other_prompts_go_on_through(system, command, restarts):
    (marks := HOME / "project/marks").unlink(missing_ok=True)
    steps, is_over = [], threading.Event()

    def script(request):
        if b'"quick"' in request.body or is_over.is_set():
            return Reply("Done.")
        steps.append(len(steps))
        return bash(f"echo {steps[-1]}$SUFFIX >> marks; sleep 0.05")

    system.model.script = script
    before = system.daemon.status()
    try:
        with system.start_as_user("hotbed run count", system.shell | {"SUFFIX": "x"}) as running:
            try:
                eventually(marks.exists)
                with steady_prompts(system):
                    system.as_user(command)
                    reached = len(steps)
                    eventually(lambda: len(steps) > reached + 2 or running.poll() is not None)
            finally:
                is_over.set()
            output = running.stdout.read()
    finally:
        system.model.reset()
    assert (running.returncode, "Done." in output) == (0, True), output
    assert marks.read_text().split() == [f"{step}x" for step in steps]
    after = system.daemon.status()
    assert (after["started_at"] != before["started_at"]) == restarts
    assert (after["build"] != before["build"]) == (UPGRADE in command)
    assert (unit(system, "ActiveState"), unit(system, "NRestarts")) == ("active", "0")
    assert unit(system, "NFileDescriptorStore") == "0"


@pytest.mark.parametrize("mode", ["read-only", "workspace"])
def test_the_sandbox_holds_under_the_unit(system, mode):
    commands = ("echo x > inside", "echo x > ~/outside", "cat ~/.config/hotbed/keys.env")
    through_systemd = "XDG_RUNTIME_DIR=/run/user/1000 systemd-run --user --wait touch ~/outside"
    system.as_user(f"{through_systemd}; rm -f ~/outside inside")
    system.model.say(*map(bash, (*commands, through_systemd)))
    turn = system.daemon.turn(system.daemon.session(permission_mode=mode), env=system.shell, can_answer=False)
    assert [call["error"] for call in turn.results] == [mode == "read-only", True, True, True], turn.results
    assert TOKEN not in str(turn.results)
    assert ((HOME / "project/inside").exists(), (HOME / "outside").exists()) == (mode == "workspace", False)


def test_a_killed_daemon_comes_back_and_a_stopped_one_leaves_nothing_open(system):
    system.as_user("systemctl --user kill --kill-whom=main --signal=KILL hotbed")
    eventually(lambda: (unit(system, "NRestarts"), unit(system, "ActiveState")) == ("1", "active"))
    system.as_user("hotbed stop")
    assert (unit(system, "ActiveState"), unit(system, "NFileDescriptorStore")) == ("inactive", "0")
    with pytest.raises(ConnectionRefusedError):
        http.client.HTTPConnection("127.0.0.1", PORT).connect()
    assert "Done." in system.as_user("hotbed run hello", system.shell).stdout
    assert unit(system, "ActiveState") == "active"


def test_the_manuals_backup_and_restore_keep_the_sessions(system):
    before = system.as_user("hotbed sessions list").stdout
    system.as_user("""
        hotbed backup --credentials ~/backup
        hotbed stop
        mv ~/.local/share/hotbed ~/.local/share/hotbed.old
        hotbed restore ~/backup
    """)
    first_words = lambda listing: [line.split()[0] for line in listing.splitlines()]  # noqa: E731
    assert first_words(system.as_user("hotbed sessions list").stdout) == first_words(before) != []


def test_a_system_unit_runs_as_the_user(system):
    system.as_user("hotbed service uninstall; hotbed service install --system", system.shell)
    system.model.say(bash("id -un"))
    turn = system.daemon.turn(system.daemon.session())
    assert [call["result"].strip() for call in turn.results] == [USER]
    system.as_user("hotbed restart; hotbed service status; hotbed service uninstall")
    assert not list((ROOT / "etc/systemd/system").glob("hotbed-*"))
