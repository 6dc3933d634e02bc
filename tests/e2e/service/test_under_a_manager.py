"""What systemd and launchd see of the daemon: reloads, priorities, stop timeouts and exit codes."""

import http.client
import json
import os
import plistlib
import shlex
import socket
import subprocess

import pytest

from tests.support.daemon import ACTIVATED, HOTBED, PATIENCE_S, eventually, held


def configure(daemon, text):
    daemon.home.mkdir(exist_ok=True)
    (daemon.home / "config.toml").write_text(text)


def exec_reload(daemon):
    unit = daemon.cli("service", "print", "systemd").stdout
    command = next(line for line in unit.splitlines() if line.startswith("ExecReload=")).partition("=")[2]
    argv = shlex.split(command.replace("$MAINPID", str(daemon.process.pid)).replace("$$", "$"))
    return lambda: subprocess.run(argv, env=daemon.env, capture_output=True, text=True, timeout=PATIENCE_S)


def test_a_reload_starts_waiting_turns_and_fails_on_a_bad_config(unstarted, model):
    daemon = unstarted()
    configure(daemon, "queue_worker_concurrency = 1\n")
    reload = exec_reload(daemon.start())
    model.say(first := held())
    running = daemon.begin(daemon.session())
    running.until("output_delta")
    waiting = daemon.begin(daemon.session())

    for bad, named in (("queue_max = 'many'", "queue_max"), ("listen = 'nowhere'", "HB_LISTEN")):
        configure(daemon, f"queue_worker_concurrency = 2\n{bad}\n")
        refused = reload()
        assert (refused.returncode, named in refused.stderr) == (2, True)
        assert daemon.status()["queue"] == {"running": 1, "waiting": 1}

    configure(daemon, "queue_worker_concurrency = 2\nspill_ttl_ms = 5\n")
    accepted = reload()
    assert (accepted.returncode, "spill_ttl_ms" in accepted.stderr) == (0, True)
    assert waiting.finish().outcome == "success"
    first.hold.set()
    assert running.finish().outcome == "success"


def test_a_reload_that_lowers_standby_max_evicts_at_once(daemon):
    for _ in range(2):
        daemon.primed(daemon.session())
    configure(daemon, "standby_max = 1\n")
    assert daemon.call("POST", "/v1/reload") == {"needs_restart": []}
    assert daemon.status()["pool"]["primed"] == 1


def serve_to_journal(daemon, path, *, redirected=False):
    with open(path, "wb") as journal:
        status = os.fstat(journal.fileno())
        env = daemon.env | {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino + redirected}"}
        daemon.process = subprocess.Popen([*HOTBED, "serve"], env=env, stdout=journal, stderr=journal)


@pytest.mark.parametrize("redirected", [False, True])
def test_lines_have_priorities_in_the_journal_and_nowhere_else(unstarted, tmp_path, redirected):
    daemon, journal = unstarted(), tmp_path / "journal"
    serve_to_journal(daemon, journal, redirected=redirected)
    eventually(lambda: '"started"' in journal.read_text())
    configure(daemon, "queue_max = 0")
    assert daemon.request("POST", "/v1/reload")[0] == 400
    assert daemon.stop() == 0
    lines = [line.partition("{") for line in journal.read_text().splitlines()]
    prefixes = {json.loads("{" + rest)["event"]: prefix for prefix, _, rest in lines}
    assert (prefixes["started"], prefixes["reload_refused"]) == (("", "") if redirected else ("<6>", "<3>"))
    assert all(line.startswith("{") for line in (daemon.home / "logs/hotbed.log").read_text().splitlines())


@pytest.mark.parametrize("bad", ["queue_max = 0", "listen = 'nowhere'", "not toml"])
def test_a_bad_setting_is_an_error_that_neither_manager_restarts_on(unstarted, tmp_path, bad):
    daemon = unstarted()
    job = plistlib.loads(daemon.cli("service", "print", "launchd").stdout.encode())
    configure(daemon, bad)
    ended = subprocess.run(job["ProgramArguments"], env=daemon.env, capture_output=True, text=True)
    assert (job["KeepAlive"], ended.returncode) == ({"SuccessfulExit": False}, 0)
    assert ended.stderr.startswith("hotbed: ")
    serve_to_journal(daemon, tmp_path / "journal")
    assert daemon.process.wait(PATIENCE_S) == 2
    assert (tmp_path / "journal").read_text().startswith("<3>hotbed: ")


def test_a_failed_start_answers_the_clients_that_would_activate_it_again(unstarted, tmp_path_factory):
    daemon = unstarted(HB_HOME=tmp_path_factory.mktemp("h"))
    configure(daemon, "queue_max = 0")
    path = str(daemon.home / "hotbed.sock")
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
        listener.bind(path)
        listener.listen()
        client.settimeout(5)
        client.connect(path)
        client.sendall(b"GET /healthz HTTP/1.1\r\nHost: hotbed\r\n\r\n")
        assert subprocess.run(ACTIVATED, env=daemon.env, stdin=listener, capture_output=True).returncode == 2
        with http.client.HTTPResponse(client) as response:
            response.begin()
            assert "queue_max" in json.load(response)["error"]["message"]
    os.unlink(path)


def test_under_launchd_a_signal_closes_turns_before_the_exit_timeout(unstarted, model):
    daemon = unstarted()
    job = plistlib.loads(daemon.cli("service", "print", "launchd").stdout.encode())
    *argv, timeout = job["ProgramArguments"]
    assert (job["ExitTimeOut"], timeout) == (60, "--launchd=60")
    daemon.process = subprocess.Popen([*argv, "--launchd=15"], env=daemon.env)  # all of it is for closing
    eventually(lambda: daemon.health() == 200)
    model.say(held())
    turn = daemon.begin(daemon.session())
    turn.until("output_delta")
    assert daemon.stop() == 0
    assert turn.finish().outcome == "interrupted"
