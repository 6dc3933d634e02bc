"""The daemon against systemd's own protocols, and across a restart."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading

import pytest

from hotbed.processes.unix_socket import at_short_path
from hotbed.scripted import Reply
from tests.support.daemon import ACTIVATED, HOTBED, KEY, PATIENCE_S, eventually


@pytest.fixture
def notified(tmp_path_factory):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        path = str(tmp_path_factory.mktemp("n") / "s")
        if len(path) > 100:
            pytest.skip("the temp folder's path is too long for a socket")
        sock.bind(path)
        sock.settimeout(PATIENCE_S)

        def until(field):
            while field not in (fields := sock.recv(4096).decode().split("\n")):
                pass
            return fields

        until.path = path
        yield until


def test_it_reports_readiness_pings_reloads_and_drains(unstarted, model, notified):
    daemon = unstarted(NOTIFY_SOCKET=notified.path, WATCHDOG_USEC=600_000, OPENAI_API_KEY=None)
    daemon.start(ready=False)
    notified("READY=1")
    notified("WATCHDOG=1")
    model.key, session = KEY, daemon.session()
    assert daemon.turn(session).outcome != "success"

    keys, config = daemon.home / "keys.env", daemon.home / "config.toml"
    keys.touch(0o600)
    keys.write_text(f"OPENAI_API_KEY={KEY}\nOPENAI_BASE_URL={model.url}/v1\n")
    config.write_text("queue_max = 'many'\n")
    daemon.process.send_signal(signal.SIGHUP)
    notified("RELOADING=1")
    assert "refused" in notified("READY=1")[1]
    assert "queue_max" in daemon.logged("reload_refused")["error"]

    config.write_text("queue_max = 7\nsession_cache_max_entries = 2\n")
    daemon.process.send_signal(signal.SIGHUP)
    assert daemon.logged("reloaded")["needs_restart"] == ["session_cache_max_entries"]
    assert daemon.status()["settings"]["queue_max"] == 7

    hold = threading.Event()
    model.say(Reply(calls=[("bash", {"command": "env"})]), Reply(["a", "b"], hold=hold))
    turn = daemon.begin(session)
    turn.until("output_delta")
    daemon.process.terminate()
    assert "EXTEND_TIMEOUT_USEC=135000000" in notified("STOPPING=1")
    notified("WATCHDOG=1")
    hold.set()
    assert turn.finish().outcome == "success"
    assert not any(name in turn.results[0]["result"] for name in ("NOTIFY_SOCKET", "WATCHDOG", "API_KEY"))
    assert daemon.process.wait(PATIENCE_S) == 0


@pytest.mark.skipif(not shutil.which("systemd-socket-activate"), reason="systemd-socket-activate is missing")
def test_the_first_request_activates_it_and_the_socket_outlives_it(unstarted, model, tmp_path_factory):
    daemon = unstarted(HB_HOME=tmp_path_factory.mktemp("h"))
    path = daemon.home / "hotbed.sock"
    passed = [f"--setenv={name}" for name in daemon.env]
    argv = ["systemd-socket-activate", f"--listen={path}", *passed, *HOTBED, "serve"]
    with subprocess.Popen(argv, env=daemon.env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        daemon.process = process
        try:
            assert b"Listening" in process.stderr.readline()
            inode = path.stat().st_ino
            model.say(Reply(calls=[("bash", {"command": "env"})]))
            turn = daemon.turn(daemon.session())
            assert turn.outcome == "success"
            assert "LISTEN_" not in turn.results[0]["result"]
        finally:
            assert daemon.stop() == 0
    assert (path.stat().st_ino, path.stat().st_mode & 0o777) == (inode, 0o600)


def test_a_restart_on_a_held_socket_loses_no_prompt_and_run_resumes(unstarted, model, tmp_path_factory):
    daemon = unstarted(HB_HOME=tmp_path_factory.mktemp("h"))
    with socket.socket(socket.AF_UNIX) as held:
        at_short_path(str(daemon.home / "hotbed.sock"), held.bind)
        held.listen()

        def activate():
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            daemon.process = subprocess.Popen(ACTIVATED, env=daemon.env, stdin=held, **quiet)

        activate()
        hold, session = threading.Event(), daemon.session()
        model.say(Reply(["first ", "answer"], hold=hold), "second answer")
        first = daemon.begin(session)
        first.until("output_delta")
        argv = [*HOTBED, "run", "--json", "--session", session, "second"]
        with subprocess.Popen(argv, env=daemon.env, cwd=daemon.workspace, stdout=subprocess.PIPE) as run:
            events = [json.loads(run.stdout.readline())]
            assert events[0]["event_type"] == "input_stored"
            daemon.process.terminate()
            eventually(lambda: daemon.status()["state"] == "stopping")
            hold.set()
            assert first.finish().text == "first answer"
            assert daemon.process.wait(PATIENCE_S) == 0
            assert len(model.requests) == 1
            activate()
            events += map(json.loads, run.stdout)
        assert run.returncode == 0
        assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
        assert [e["payload"]["delta"] for e in events if e["event_type"] == "output_delta"] == [
            "second answer"
        ]
        assert len(model.requests) == 2
        daemon.stop()
    os.unlink(daemon.home / "hotbed.sock")
