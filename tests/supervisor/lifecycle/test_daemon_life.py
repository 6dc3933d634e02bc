"""Starting and stopping the daemon, its commands, and what a crash leaves."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hotbed.processes.unix_socket import at_short_path
from hotbed.scripted import Reply
from tests.support.daemon import HOTBED, alive, all_end, eventually, fault_env, held, start_stragglers
from tests.support.trees import commit_all, fill, plant


def test_ten_clients_at_once_start_one_daemon(unstarted):
    daemon = unstarted()
    with ThreadPoolExecutor(10) as clients:
        runs = list(clients.map(lambda _: daemon.cli("run", "hello", timeout=80), range(10)))
    assert [(run.returncode, run.stdout.strip()) for run in runs] == [(0, "[scripted] Done.")] * 10
    assert daemon.cli("stop").returncode == 0
    log = daemon.cli("logs").stdout
    assert (log.count('"event":"started"'), log.count("[ttft] ")) == (1, 10)


def test_a_long_home_with_a_stale_socket_serves_and_is_private(unstarted, tmp_path):
    home = tmp_path / ("long é " * 20) / ("x" * 200)
    home.mkdir(0o755, parents=True)
    daemon = unstarted(HB_HOME=home).start()
    daemon.stop(signal.SIGKILL)
    assert (home / "hotbed.sock").is_socket()
    assert daemon.cli("status").returncode == 1
    daemon.start()
    assert daemon.cli("run", "hello").stdout.strip() == "[scripted] Done."
    assert [stat.S_IMODE(path.stat().st_mode) for path in (home, home / "hotbed.sock")] == [0o700, 0o600]
    assert not list(daemon.workspace.iterdir())


def test_the_commands_report_on_the_daemon_and_stop_it(unstarted, model):
    daemon = unstarted()
    assert [daemon.cli(name).returncode for name in ("status", "logs", "stop")] == [1, 1, 0]
    daemon.start()
    second = daemon.cli("serve")
    assert (second.returncode, "already running" in second.stderr) == (3, True)
    assert f"ready, pid {daemon.process.pid}" in daemon.cli("status").stdout
    model.say(reply := held())
    turn = daemon.begin(daemon.session())
    turn.until("output_delta")
    assert json.loads(daemon.cli("status", "--json").stdout)["queue"]["running"] == 1
    options = {"env": daemon.env, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*HOTBED, "logs", "-f"], **options) as logs:
        try:
            with subprocess.Popen([*HOTBED, "stop"], **options) as stop:
                assert "Waiting for 1 running" in stop.stdout.readline()
                reply.hold.set()
                assert (stop.stdout.read(), stop.wait()) == ("Stopped.\n", 0)
            assert any(turn.input_id in line and line.startswith("[ttft]") for line in logs.stdout)
        finally:
            logs.kill()
    assert (turn.finish().outcome, daemon.process.poll()) == ("success", 0)
    assert not (daemon.home / "hotbed.sock").exists()
    assert json.loads(daemon.cli("logs", "-n", "1").stdout)["event"] == "stopped"


def test_a_forced_stop_interrupts_turns(daemon, model):
    turn, tools = start_stragglers(daemon, model, daemon.session())
    assert daemon.cli("stop", "--force").returncode == 0
    assert turn.finish().outcome == "interrupted"
    all_end(tools)


def test_a_client_that_connects_as_the_daemon_exits_is_answered(daemon):
    path = daemon.home / "hotbed.sock"
    request = f"POST /v1/sessions/{daemon.session()}/turns HTTP/1.0\r\nContent-Length: 13\r\n\r\n"
    with socket.socket(socket.AF_UNIX) as client:
        at_short_path(str(path), client.connect)
        daemon.process.terminate()
        eventually(lambda: not path.exists())
        client.sendall(request.encode() + b'{"text":"hi"}')
        with client.makefile("rb") as reply:
            accepted = json.loads(reply.read().partition(b"\r\n\r\n")[2])
    assert daemon.process.wait() == 0
    assert daemon.start().follow(accepted["session_id"], accepted["input_id"]).finish().outcome == "success"


def test_a_bad_setting_is_refused_by_name(unstarted):
    refused = unstarted(HB_STANDBY_MAX="many").cli("serve")
    assert refused.returncode == 2
    assert "HB_STANDBY_MAX" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_a_daemon_that_cannot_listen_tells_the_client_that_started_it(unstarted):
    daemon = unstarted()
    (daemon.home / "hotbed.sock").mkdir(parents=True)
    failed = daemon.cli("run", "hello")
    (daemon.home / "hotbed.sock").rmdir()
    assert failed.returncode == 1
    assert "hotbed.sock" in failed.stderr


@pytest.mark.parametrize("in_process", ["1", "0"])
def test_nothing_outlives_a_killed_daemon(serve, model, tmp_path, in_process):
    daemon = serve(HB_HARNESS_IN_PROCESS=in_process, **fault_env(tmp_path))
    turn, tools = start_stragglers(daemon, model, daemon.session())
    stuck = daemon.begin(daemon.session(), "hang at run_started")
    stuck.until("run_started")
    daemon.primed(daemon.session())
    family = [process.pid for process in daemon.descendants()]
    assert set(tools) < set(family)
    daemon.stop(signal.SIGKILL)
    all_end(family)
    turn.close()
    stuck.close()


def test_the_next_start_sweeps_leftovers_and_spares_a_reused_pid(serve, model):
    daemon = serve(HB_FORK_SERVER=0)  # which would leave nothing over
    turn, tools = start_stragglers(daemon, model, daemon.session())
    runner = psutil.Process(turn.until("run_started")["payload"]["runner_pid"])
    runner.suspend()  # so that it cannot clean up after itself
    eventually(lambda: runner.status() == psutil.STATUS_STOPPED)
    daemon.stop(signal.SIGKILL)
    turn.close()
    registry = daemon.home / "processes"
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as stranger:
        try:
            entry = next(name for name in os.listdir(registry) if name.startswith(f"{runner.pid}-"))
            (registry / entry.replace(str(runner.pid), str(stranger.pid), 1)).touch()
            (registry / "not an entry").touch()
            assert all(map(alive, tools))
            daemon.start()
            all_end([runner.pid, *tools])
            assert stranger.poll() is None
            assert entry not in os.listdir(registry)
        finally:
            stranger.kill()


def test_the_next_start_sweeps_an_orphan_that_nobody_had_reported(serve, model, workspace):
    daemon = serve()
    model.say(Reply(calls=[("bash", {"command": "(setsid sleep 600 & echo $! > pid); sleep 600"})]))
    turn = daemon.begin(daemon.session(permission_mode="full"))  # a sandbox would end it without a sweep
    runner = psutil.Process(turn.until("run_started")["payload"]["runner_pid"])
    orphan = int(eventually(lambda: (workspace / "pid").exists() and (workspace / "pid").read_text()))
    psutil.Process(daemon.process.pid).suspend()  # so that neither can clean up after the other
    runner.kill()
    daemon.stop(signal.SIGKILL)
    turn.close()
    assert alive(orphan)
    daemon.start()
    all_end([orphan])


def test_the_daemon_spares_a_child_that_it_inherited_through_exec(unstarted):
    daemon = unstarted()
    entrypoint = ["sh", "-c", 'sleep 120 & echo $!; exec "$@"', "sh", *HOTBED, "serve"]
    daemon.process = subprocess.Popen(entrypoint, env=daemon.env, stdout=subprocess.PIPE)
    with daemon.process.stdout as output:
        neighbour = psutil.Process(int(output.readline()))
        eventually((daemon.home / "hotbed.sock").exists)
        assert daemon.stop() == 0
    assert alive(neighbour.pid)
    neighbour.kill()


def test_a_daemon_on_a_copy_of_a_live_home_spares_the_first_ones_processes(daemon, serve, tmp_path):
    daemon.primed(daemon.session())
    family = [standby["pid"] for standby in daemon.status()["pool"]["standbys"]]
    shutil.copytree(daemon.home / "processes", tmp_path / "copy" / "processes")
    serve(HB_HOME=tmp_path / "copy")
    assert all(map(alive, family))


def test_an_auto_started_daemon_lends_no_permissions_and_runs_no_git_of_its_shells_folder(
    unstarted, model, tmp_path
):
    daemon, ran = unstarted(), plant(tmp_path / "other/bin", "git")
    fill(daemon.workspace, {"file": ""})
    commit_all(daemon.workspace)
    shell = {"HB_PERMISSION_MODE": "full", "PWD": tmp_path / "other"}
    shell["HB_ADDITIONAL_DIRECTORIES"] = tmp_path / "other"
    shell["PATH"] = f"{ran.parent}:{daemon.env['PATH']}"
    assert daemon.cli("run", "hello", env=shell, cwd=shell["PWD"]).returncode == 0
    daemon.session(worktree=True)
    assert not ran.exists()
    assert daemon.turn(daemon.session()).payloads("run_started")[0]["permission_mode"] == "workspace"
    assert b"also has the folder" not in model.requests[-1].body
