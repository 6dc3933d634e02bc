"""Restarts, upgrades and stops with turns under way: nothing is refused, lost or run twice."""

import contextlib
import http.client
import json
import signal
import socket
import subprocess

from hotbed.scripted import Reply, ScriptedModel
from tests.support.daemon import (
    HOTBED,
    KEY,
    PATIENCE_S,
    Daemon,
    Stream,
    clean_env,
    eventually,
    fault_env,
)

TOKEN = "a-token-for-these-tests"


def bash(command):
    return Reply(calls=[("bash", {"command": command})])


def until_exists(name):
    return f"until [ -e {name} ]; do sleep 0.01; done"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_a_restart_waits_for_a_slow_step_while_it_serves_and_then_hands_the_turn_over(
    serve, model, workspace
):
    port = free_port()
    daemon = serve(OPENAI_API_KEY=None, HB_LISTEN=f"127.0.0.1:{port}", HB_TOKEN=TOKEN)
    caller = {"env": daemon.env | {"OPENAI_API_KEY": KEY, "COLOUR": "teal"}, "settings": {"max_steps": 3}}
    model.say(bash(f"echo first >> marks; {until_exists('go')}"))
    session, began = daemon.session(), daemon.status()["started_at"]

    def request(method, path, body=None, **headers):
        """Always on one connection, as a client with a pool would."""
        headers |= {"Authorization": f"Bearer {TOKEN}", "Accept": "text/event-stream"}
        connection.request(method, f"/v1/sessions/{session}{path}", body and json.dumps(body), headers)
        return Stream(connection, connection.getresponse())

    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
        before = request("POST", "/turns", {"text": "work", **caller})
        eventually((workspace / "marks").exists)
        (daemon.home / "config.toml").write_text("queue_max = 0")
        refused = daemon.cli("restart")
        assert (refused.returncode, "queue_max" in refused.stderr) == (1, True)
        (daemon.home / "config.toml").unlink()

        daemon.call("POST", "/v1/restart")
        assert daemon.turn(daemon.session(), **caller).outcome == "success"
        follow_up = daemon.submit(session, "and then", **caller)
        assert (daemon.status()["started_at"], daemon.health()) == (began, 200)
        model.say(bash("echo $COLOUR >> marks"), bash("echo third >> marks"))
        (workspace / "go").touch()
        assert [*before][-1]["payload"] == {"reason": "handover"}
        after = request(
            "GET", f"/turns/{before.input_id}/events", **{"Last-Event-ID": before.ids[-1]}
        ).finish()

    whole = daemon.follow(session, before.input_id).finish()
    assert whole.events == before.events + after.events
    assert [event["sequence"] for event in whole.events] == list(range(1, len(whole.events) + 1))
    assert (workspace / "marks").read_text().split() == ["first", "teal", "third"]
    ending = whole.events[-1]["payload"]
    assert (after.types[0], ending["reason"], ending["steps"]) == ("run_resumed", "max_steps", 3)
    assert 0 < ending["ttft_us"]["model"] < ending["ttft_us"]["total"] < PATIENCE_S * 1e6
    assert daemon.follow(session, follow_up).finish().outcome == "success"
    records = daemon.call("GET", f"/v1/sessions/{session}/history")["records"]
    spent = [
        each["usage"]
        for each in records
        if each["type"] == "assistant" and each["input_id"] == whole.input_id
    ]
    assert ending["usage"]["input_tokens"] == sum(usage["input_tokens"] for usage in spent) > 0
    assert daemon.status()["started_at"] != began
    assert not any(KEY.encode() in path.read_bytes() for path in daemon.home.rglob("*") if path.is_file())


def test_clients_with_their_own_keys_carry_on_across_a_stop(tmp_path, workspace):
    with ScriptedModel(key=KEY) as model:
        daemon = Daemon(clean_env(tmp_path, model) | {"OPENAI_API_KEY": None}, workspace).start()
        model.say(bash(f"echo first >> marks; {until_exists('go')}"))
        env = daemon.env | {"OPENAI_API_KEY": KEY, "COLOUR": "teal"}
        try:
            command = [*HOTBED, "run", "--name", "long", "work"]
            with subprocess.Popen(command, env=env, cwd=workspace, stdin=subprocess.DEVNULL) as running:
                eventually((workspace / "marks").exists)
                daemon.process.terminate()
                daemon.logged("stopping")
                assert daemon.turn(daemon.session(), env=env).outcome == "success"
                model.say(bash("echo $COLOUR >> marks"))
                (workspace / "go").touch()
                assert daemon.process.wait(PATIENCE_S) == 0
                assert running.wait(PATIENCE_S) == 0
            assert (workspace / "marks").read_text().split() == ["first", "teal"]
        finally:
            daemon.close()
            daemon.cli("stop", "--force")


def test_a_runner_of_another_build_has_the_daemon_restart_and_loses_no_prompt(serve, model, tmp_path):
    daemon = serve(**fault_env(tmp_path))
    session = daemon.session()
    (tmp_path / "upgraded").touch()
    before = daemon.begin(session, "the prompt", settings={"standby": False, "fork_server": False})
    assert [*before][-1]["payload"] == {"reason": "handover"}
    before.close()
    after = daemon.follow(session, before.input_id, before.ids[-1]).finish()
    assert (after.types[0], after.outcome) == ("run_started", "success")
    assert [request.body.count(b"the prompt") for request in model.requests] == [1]
    assert daemon.status()["version"] == "0.0.0.upgraded"
    assert daemon.stop(signal.SIGTERM) == 0


def test_a_restart_names_the_jobs_that_it_ends(serve, model):
    daemon = serve()
    model.say(Reply(calls=[("bash", {"command": "sleep 600", "background": True})]))
    assert daemon.turn(daemon.session()).outcome == "success"
    assert "no longer runs, and is not started again: sleep 600" in daemon.cli("restart").stderr
