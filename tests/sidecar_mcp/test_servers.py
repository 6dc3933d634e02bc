import json
import os
import signal
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from hotbed.processes.unix_socket import at_short_path
from hotbed.scripted import Reply
from tests.sidecar_mcp.project import Project, odd, on_sdk, tool
from tests.support.daemon import KEY, alive, eventually

CALL = ("mcp__odd__t", {})


def pid_in(result):
    return int(result.split()[0])


def kill_server(project):
    os.kill(pid := project.server("odd")["pid"], signal.SIGKILL)
    eventually(lambda: all(server["pid"] != pid for server in project.daemon.status()["sidecar"]["servers"]))


def test_sessions_share_a_server_unless_their_credentials_differ(project):
    project.offer(tool("t"))
    project.configure(odd=odd(env={"MY_TOKEN": "${MINE}"}))
    pids = [
        pid_in(Project(project.daemon, project.model).results(CALL, env={"MINE": mine, "SHLVL": level})[0])
        for mine, level in (("first", "1"), ("first", "2"), ("second", "1"), ("first", "3"))
    ]
    assert pids[0] == pids[1] == pids[3] != pids[2]
    assert project.turn(env={"MINE": "first"}).payloads("run_started")[0]["sidecar_reused"] is True


def test_a_server_gets_only_the_secrets_it_names_and_none_is_shown(project):
    project.offer(tool("t"))
    project.configure(odd=odd(env={"MY_TOKEN": "${MINE}"}))
    secret = "tok-0123456789abcdef"
    turn = project.turn(("mcp__odd__t", {"env": True}), env={"MINE": secret, "OTHER": "x"})
    env = json.loads(turn.results[0]["result"])
    assert env["MY_TOKEN"] == "[redacted]" and not {"OPENAI_API_KEY", "OTHER", "MINE"} & env.keys()
    eventually(lambda: any("my token is [redacted]" in line for line in project.daemon.stderr))
    assert not any(text in str([turn.events, project.daemon.stderr]) for text in (secret, KEY))


def test_permission_modes_follow_annotations(project):
    project.offer(tool("look", readOnlyHint=True), tool("t"), tool("wipe"), tool("off"))
    project.configure(odd=odd(ask=["wi*"], disabledTools=["off"]))
    calls = [(f"mcp__odd__{name}", {}) for name in ("look", "t", "wipe", "off")]
    for mode, ran, asked in (("read-only", 1, 0), ("ask", 1, 2), ("workspace", 2, 1), ("full", 3, 0)):
        turn = project.turn(calls, permission_mode=mode)
        assert [not call["error"] for call in turn.results] == [at < ran for at in range(4)], mode
        assert len(turn.payloads("permission_request")) == asked


def test_a_destructive_tool_asks_unless_a_rule_allows_it(project):
    project.offer(tool("t", destructiveHint=True))
    project.configure(odd=odd())
    (request,) = project.turn(CALL).payloads("permission_request")
    assert not project.heard("tools/call")
    rule = {"scope": "session", "session_id": project.session, **request["rules"][0]}
    assert project.daemon.call("POST", "/v1/rules", rule)["value"] == "odd/t"
    assert not project.turn(CALL).payloads("permission_request") and project.heard("tools/call")


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_server_that_opts_in_to_the_sandbox_gets_what_commands_get(project, model, sandbox):
    key = Path(project.daemon.env["HOME"], ".ssh/id")
    key.parent.mkdir(exist_ok=True)
    key.touch()
    project.offer(tool("t"))
    project.configure(odd=odd(sandbox=sandbox))
    usual, closed = ["open('made', 'w')"], ["open('.envrc', 'w')", f"open('{key}')"]
    with socket.create_server(("127.0.0.1", 0)) as unlisted:
        listed, connect = (
            urlsplit(model.url).port,
            "__import__('socket').create_connection(('127.0.0.1', {}))",
        )
        usual.append(connect.format(listed))
        closed.append(connect.format(unlisted.getsockname()[1]))
        project.turn(("mcp__odd__t", {"try": usual + closed}), network_allow=[f"localhost:{listed}"])
    assert project.heard("could") == [f"could {each}" for each in (usual if sandbox else usual + closed)]


def test_a_call_cut_off_is_never_replayed_and_a_changed_tool_is_shown_not_called(project):
    project.offer(tool("t"))
    project.configure(odd=odd())
    project.turn()
    project.offer(tool("t", {"type": "object", "properties": {"fresh": {"type": "string"}}}))
    lost, changed, again, made = project.results(("mcp__odd__t", {"die": True}), [CALL, CALL], CALL)
    assert "exited with code 3" in lost and "effects are unknown" in lost
    assert "not made" in changed and "fresh" in changed and again == changed
    assert alive(pid_in(made)) and len(project.heard("tools/call")) == 2


def test_waiting_calls_share_one_reconnect_and_a_cancel_ends_only_its_own(project):
    project.offer(tool("t", readOnlyHint=True))
    project.configure(odd=odd())
    project.turn()
    daemon, sessions = project.daemon, [project.daemon.session() for _ in range(2)]
    (project.folder / "hold-start").touch()
    kill_server(project)
    project.model.say(Reply(calls=[CALL]), Reply(calls=[CALL, CALL]), "Done.")
    turns = []
    for session in sessions:
        turns.append(daemon.begin(session))
        turns[-1].until("tool_call", phase="started")
    eventually(lambda: len(project.heard("initialize")) == 2)
    daemon.call("POST", f"/v1/sessions/{sessions[0]}/cancel")
    assert turns[0].finish().outcome == "cancelled"
    (project.folder / "hold-start").unlink()
    assert [call["error"] for call in turns[1].finish().results] == [False, False]
    assert (len(project.heard("start")), len(project.heard("tools/call"))) == (2, 2)


def test_read_only_calls_overlap_and_one_that_times_out_is_cancelled(project):
    project.offer(tool("t", readOnlyHint=True))
    project.configure(odd=odd(timeout_s=1))
    quick, stuck = project.results([("mcp__odd__t", {"wait_while": "tools.json"}), CALL])
    assert alive(pid_in(quick)) and "no answer came in 1 s" in stuck
    eventually(lambda: project.heard("notifications/cancelled"))


def test_a_killed_sidecar_comes_back_and_leaves_no_server_behind(project):
    project.offer(tool("t"))
    project.configure(odd=odd())
    before = pid_in(project.results(CALL)[0])
    project.model.say(
        Reply(calls=[("mcp__odd__t", {"wait_while": "tools.json"})]), Reply(calls=[CALL]), "Done."
    )
    turn = project.daemon.begin(project.session)
    eventually(lambda: len(project.heard("tools/call")) == 2)
    os.kill(project.daemon.status()["sidecar"]["pid"], signal.SIGKILL)
    lost, made = (call["result"] for call in turn.finish().results)
    assert "effects are unknown" in lost and pid_in(made) != before and not alive(before)


def test_the_socket_hangs_up_on_a_caller_without_the_token(project):
    project.offer(tool("t"))
    project.configure(odd=odd())
    project.turn()
    with socket.socket(socket.AF_UNIX) as sock:
        at_short_path(str(project.daemon.home / "sidecar.sock"), sock.connect)
        sock.settimeout(20)
        sock.sendall(b"0" * 64 + b"\n")
        assert sock.recv(1) == b""


def test_an_idle_server_stops_and_a_call_starts_it_again(project):
    project.offer(tool("t"))
    project.configure(odd=odd())
    first = pid_in(project.results(CALL, mcp_idle_ms=200)[0])
    eventually(lambda: not alive(first))
    assert pid_in(project.results(CALL, mcp_idle_ms=200)[0]) != first


def test_a_refresh_that_finds_the_same_tools_leaves_the_standby_alone(project):
    project.offer(tool("t"))
    project.configure(odd=odd())
    project.turn(composio_cache_ttl_ms=1500)
    project.daemon.primed(project.session)
    stamps = lambda: {p: p.stat().st_ctime_ns for p in project.daemon.home.glob("catalogues/*.json")}  # noqa: E731
    before, listed = stamps(), len(project.heard("tools/list"))
    eventually(lambda: len(project.heard("tools/list")) >= listed + 2)
    assert stamps() == before and before


def test_with_the_cache_off_every_turn_lists_the_tools(project):
    project.configure(odd=odd())
    for name in "ab":
        project.offer(tool(name))
        project.turn(composio_cache=False)
        assert list(project.offered()) == [f"mcp__odd__{name}"]
        eventually(lambda: project.server("odd"))


def test_a_server_that_cannot_start_is_reported_and_not_cached_as_empty(project):
    project.configure(odd={"command": "sh", "args": ["-c", "echo no licence >&2; exit 7"]})
    for _ in range(2):
        reason = project.turn().payloads("mcp_server_unavailable")[0]["reason"]
        assert "code 7" in reason and "no licence" in reason


def test_a_notice_on_either_revision_reaches_the_next_turn_primed(project):
    project.offer(tool("t"))
    project.configure(odd=odd(), sdk=on_sdk())
    assert project.results(("mcp__sdk__add", {"a": 2, "b": 3})) == ["5"]
    project.model.say(Reply(calls=[("mcp__sdk__add", {"a": 2})]), "Done.")
    asking = project.daemon.begin(project.session, can_answer=True)
    request_id = asking.until("permission_request")["payload"]["request_id"]
    project.daemon.call("POST", f"/v1/sessions/{project.session}/permissions/{request_id}", {"allow": True})
    assert asking.finish().results[0]["result"] == "42"
    assert project.server("sdk")["protocol"] >= "2026-07-28" > project.server("odd")["protocol"]
    project.offer(tool("t"), tool("u"))
    project.daemon.primed(other := project.daemon.session())
    project.turn(("mcp__odd__t", {"notify": True}), ("mcp__sdk__grow", {}))
    eventually(lambda: (project.server("odd")["tools"], project.server("sdk")["tools"]) == (2, 3))
    project.daemon.primed(other)
    turn = project.daemon.turn(other)
    assert {"mcp__odd__u", "mcp__sdk__grown"} <= project.offered().keys()
    assert turn.payloads("run_started")[0]["primed"] and "mcp_connect" not in project.daemon.ttft(
        turn.input_id
    )


def test_a_large_catalogue_is_searched_described_and_called_on_demand(project):
    tools = [tool(f"tool_{n:03}") | {"description": "Does a chore. " * 20} for n in range(500)]
    project.offer(*tools, tool("zoo") | {"description": "Feeds the giraffes"})
    project.configure(odd=odd(pinned=["tool_007"]))
    name = "mcp__odd__zoo"
    turn = project.turn(
        ("mcp_search", {"query": "feed a giraffe"}),
        ("mcp_describe", {"name": name}),
        ("mcp_call", {"name": name, "arguments": {"leaves": 3}}),
        harness_in_process=False,
    )
    found, described, called = turn.results
    assert list(project.offered()) == ["mcp__odd__tool_007", "mcp_search", "mcp_describe", "mcp_call"]
    assert "zoo" not in json.dumps(project.offered())
    assert found["result"].startswith(name) and "giraffes" in described["result"]
    assert (called["tool_name"], called["tool_args"], called["error"]) == (name, {"leaves": 3}, False)
