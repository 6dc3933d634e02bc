"""Each of Hotbed's clients across a restart, and the rarer ways of handing a turn over. Too slow for the suite."""

import asyncio
import contextlib
import http.client
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import hotbed
from hotbed.scripted import Reply
from tests.e2e.clients.editor import Editor, agent_for, words
from tests.e2e.clients.rig import Terminal
from tests.supervisor.lifecycle.test_restart import TOKEN, bash, free_port, until_exists
from tests.support.daemon import PATIENCE_S, eventually, fault_env, held

pytestmark = pytest.mark.live


def restart_during_a_step(daemon, model, *later_replies):
    """For a turn whose first reply is `FIRST_STEP`."""
    eventually((daemon.workspace / "marks").exists)
    daemon.call("POST", "/v1/restart")
    model.say(*later_replies)
    (daemon.workspace / "go").touch()


FIRST_STEP = bash(f"echo first >> marks; {until_exists('go')}")


@pytest.mark.parametrize("in_process", ["1", "0"])
def test_the_python_client_is_asked_for_approval_by_both_daemons(serve, model, workspace, in_process):
    daemon, asked = serve(HB_HARNESS_IN_PROCESS=in_process), []
    model.say(FIRST_STEP)
    client = hotbed.Client(env=daemon.env, autostart=False)
    session = client.session(
        workspace=workspace, permission_mode="ask", on_permission=lambda r: not asked.append(r)
    )
    with ThreadPoolExecutor(1) as beside:
        beside.submit(restart_during_a_step, daemon, model, bash("echo second >> marks"), "All done.")
        turn = session.send("work")
        types = [event.event_type for event in turn]
    assert (turn.wait().text, len(asked), types.count("run_resumed")) == ("All done.", 2, 1)
    assert (workspace / "marks").read_text().split() == ["first", "second"]
    session.undo()
    assert not (workspace / "marks").exists()


def test_an_editor_gets_the_whole_turn(daemon, model, workspace):
    async def main():
        editor = Editor("allow_once")
        async with agent_for(editor, daemon.env) as agent:
            session = (await agent.new_session(cwd=str(workspace), mcp_servers=[])).session_id
            prompting = asyncio.create_task(agent.prompt(session_id=session, prompt=words("work")))
            await asyncio.to_thread(restart_during_a_step, daemon, model, "All done.")
            assert (await prompting).stop_reason == "end_turn"
        assert "".join(chunk.content.text for chunk in editor.of("agent_message_chunk")) == "All done."

    model.say(FIRST_STEP)
    asyncio.run(main())
    assert daemon.logged("stopped")


def test_a_chat_shows_the_whole_turn_and_takes_the_next(daemon, model):
    model.say(FIRST_STEP)
    with contextlib.closing(Terminal(daemon, ["chat"])) as chat:
        chat.sees("Ctrl-D").type("work\r")
        restart_during_a_step(daemon, model, "All done.", "Once more.")
        chat.sees("All done.").type("again\r").sees("Once more.")
    assert daemon.logged("stopped")


@pytest.mark.parametrize("options", [[], ["--force"]])
def test_a_reply_that_does_not_end_is_broken_off_and_continued(daemon, model, options):
    model.say(bash("sleep 60 &"), held("one ", "never"))
    model.script = lambda request: Reply("two")
    turn = hotbed.Client(env=daemon.env).session(workspace=daemon.workspace).send("work")
    next(event for event in turn if event.event_type == "output_delta")
    other = hotbed.Client(env=daemon.env).session(workspace=daemon.workspace)
    with ThreadPoolExecutor(1) as beside:
        restart = beside.submit(daemon.cli, "restart", *options)
        while not restart.done():
            assert other.send("meanwhile").wait().status == "success"
    assert restart.result().returncode == 0
    assert turn.wait().text == "one two"
    assert any(b"broke off" in request.body and b"left running" in request.body for request in model.requests)


def test_a_detached_prompt_during_a_stop_starts_the_next_daemon(daemon, model, workspace):
    model.say(FIRST_STEP)
    session = hotbed.Client(env=daemon.env | {"COLOUR": "teal"}).session(workspace=workspace)
    first = session.submit("work")
    eventually((workspace / "marks").exists)
    daemon.process.terminate()
    daemon.logged("stopping")
    try:
        with ThreadPoolExecutor(1) as beside:
            second = beside.submit(session.submit, "more")
            eventually(lambda: daemon.status()["queue"]["waiting"])
            model.say("Done.", bash("echo $COLOUR >> marks"))
            (workspace / "go").touch()
        assert [daemon.follow(session.id, each).finish().outcome for each in (first, second.result())] == [
            "success"
        ] * 2
        assert (workspace / "marks").read_text().split() == ["first", "teal"]
    finally:
        daemon.cli("stop", "--force")


def test_a_connection_is_closed_if_the_next_daemon_no_longer_listens_there(unstarted):
    daemon, port = unstarted(HB_TOKEN=TOKEN), free_port()
    daemon.home.mkdir(0o700)
    (daemon.home / "config.toml").write_text(f'listen = "127.0.0.1:{port}"')
    daemon.start()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
        connection.request("GET", "/v1/status")
        assert b"unauthorized" in connection.getresponse().read()
        (daemon.home / "config.toml").unlink()
        assert daemon.cli("restart").returncode == 0
        assert connection.sock.recv(1) == b""
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_a_sidecar_of_another_build_has_the_daemon_restart(serve, model, tmp_path):
    daemon = serve(**fault_env(tmp_path))
    server = {
        "command": sys.executable,
        "args": [str(Path(__file__).parents[1] / "sidecar_mcp/odd_server.py")],
    }
    (tmp_path / "upgraded").touch()
    session = hotbed.Client(env=daemon.env).session(workspace=daemon.workspace, mcp_servers={"odd": server})
    assert session.send("hello").wait().status == "success"
    eventually(lambda: daemon.status()["version"] == "0.0.0.upgraded")


def test_a_killed_sandbox_loses_its_temp_folder_and_no_other_does(serve, model, tmp_path):
    (temp := tmp_path / "temp").mkdir()
    (strangers := temp / "hotbed-0123456789-999999-x").mkdir()
    daemon = serve(TMPDIR=temp, HB_PERMISSION_MODE="read-only")
    model.say(*[Reply(calls=[("bash", {"command": "touch $TMPDIR/made; sleep 60"})])] * 2)
    turns = [daemon.begin(daemon.session()) for _ in range(2)]
    runners = [turn.until("run_started")["payload"]["runner_pid"] for turn in turns]
    eventually(lambda: len(list(temp.glob("*/made"))) == 2)
    psutil.Process(runners[0]).kill()
    assert turns[0].finish().outcome == "runner_died"
    eventually(lambda: len(list(temp.glob("*/made"))) == 1)
    daemon.restart(signal.SIGKILL)
    turns[1].close()
    assert list(temp.iterdir()) == [strangers]
