import json
import re
import signal
import threading

import psutil

from hotbed.scripted import Reply
from tests.sidecar_mcp.project import Project, odd, shell, tool
from tests.support.daemon import alive, eventually

ECHO = ("mcp__all__echo", {"message": "hi"})


def test_a_slow_server_delays_no_turn_and_its_tools_are_not_lost(project, npm):
    (project.folder / "hold").touch()
    project.configure(all=shell(f"while [ -e hold ]; do sleep 0.02; done; exec {npm}/mcp-server-everything"))
    turn = project.turn(mcp_wait_ms=50)
    assert [event["server"] for event in turn.payloads("mcp_server_unavailable")] == ["all"]
    assert "mcp_connect=" in project.daemon.ttft(turn.input_id)
    assert "all: not listed yet" in project.offered()["mcp_search"]["description"]
    (project.folder / "hold").unlink()
    project.server("all")
    assert project.results(ECHO) == ["Echo: hi"]


def test_a_search_waits_for_a_server_that_hung_on_its_list(project):
    (project.folder / "hold-list").touch()
    project.offer(tool("late"))
    project.configure(odd=odd())
    steps = ("bash", {"command": "rm hold-list"}), ("mcp_search", {"query": "late"})
    turn = project.turn(
        *steps, ("mcp_call", {"name": "mcp__odd__late"}), mcp_wait_ms=50, permission_mode="full"
    )
    assert "mcp_server_unavailable" in turn.types
    assert turn.results[1]["result"].startswith("mcp__odd__late")
    assert project.heard("tools/call") == ["tools/call late"]

    before = project.model.requests[-1].json
    assert not project.turn(("mcp__odd__late", {}), permission_mode="full").results[0].get("error")
    after = project.model.requests[-1]
    assert after.json["tools"] == before["tools"]  # so the provider's cache holds
    assert after.json["messages"][: len(before["messages"])] == before["messages"]
    assert "odd (1 tools): mcp__odd__late" in after.prompt
    compaction = project.daemon.call("POST", f"/v1/sessions/{project.session}/compact", {})
    project.daemon.follow(project.session, compaction["input_id"]).finish()
    project.turn()
    assert list(project.offered()) == ["mcp__odd__late"]


def test_a_server_added_to_a_session_with_a_search_keeps_the_definitions(project):
    project.offer(tool("ping"))
    project.configure(first=odd())
    settings = {"mcp_inline_bytes": 0, "mcp_wait_ms": 20_000, "permission_mode": "full"}
    project.turn(**settings)
    before = project.model.requests[-1].json
    project.configure(first=odd(), second=odd())
    for _ in range(2):
        project.turn(("mcp_call", {"name": "mcp__second__ping"}), **settings)
        after = project.model.requests[-1].json
        assert after["tools"] == before["tools"]
        assert after["messages"][: len(before["messages"])] == before["messages"]
    assert "second (1 tools): mcp__second__ping" in json.dumps(after["messages"])
    assert project.heard("tools/call") == ["tools/call ping"] * 2

    project.configure(second=odd())
    project.turn(**settings)
    listing = project.offered()["mcp_search"]["description"]
    assert "- second" in listing and "- first" not in listing


def test_pasted_config_works_and_a_bad_entry_is_named(project, npm):
    (project.folder / "note.txt").write_text("found")
    project.trust(
        b"\xef\xbb\xbf// from VS Code\r\n"
        b'{"inputs": [], "servers": {"broken": {"args": []}, "unset": {"command": "${NOPE}"},\r\n'
        b'"files": {"command": "${env:BIN}/mcp-server-filesystem", "args": ["${workspaceFolder}"],},}}'
    )
    read = ("mcp__files__read_text_file", {"path": str(project.folder / "note.txt")})
    turn = project.turn(read, env={"BIN": str(npm)})
    assert turn.results[0]["result"] == "found"
    broken, unset = (warning["message"] for warning in turn.payloads("warning"))
    assert "'broken'" in broken and "`command`" in broken and "NOPE is not set" in unset


def test_odd_names_and_schemas_never_break_the_request(project):
    either = {"anyOf": [{"properties": {name: {"type": "string"}}, "required": [name]} for name in "ab"]}
    invalid = {"type": "object", "properties": {"x": {"type": "strng"}}}
    names = ["a.b", "a_b", "a/b", "n" * 80, "n" * 81]
    project.offer(*map(tool, names), tool("either", either), tool("invalid", invalid), {"name": 7}, "junk")
    project.configure(odd=odd())
    project.turn()
    offered = project.offered()
    aliases = [name for name in offered if name.startswith("mcp__")]
    assert len(aliases) == 6 and all(re.fullmatch(r"[\w-]{1,64}", name) for name in aliases)
    assert offered["mcp__odd__either"]["parameters"] == {
        "type": "object",
        "properties": {"a": {"type": "string"}, "b": {"type": "string"}},
    }
    project.turn([(name, {}) for name in aliases], ("mcp_call", {"name": "mcp__odd__invalid"}))
    assert {line.split()[1] for line in project.heard("tools/call")} == {*names, "either", "invalid"}
    assert project.offered() == offered


def test_a_banner_and_a_flood_are_logged_and_skipped(project, npm):
    noise = "echo Welcome; echo '{oops'; yes noise | head -n 30000 >&2"
    project.configure(all=shell(f"{noise}; exec {npm}/mcp-server-everything"))
    turn = project.turn(ECHO, ("mcp__all__get-tiny-image", {}))
    assert turn.results[0]["result"] == "Echo: hi"
    assert b"data:image/png;base64," in project.model.requests[-1].body
    assert project.daemon.logged("mcp_stdout_skipped")["text"] == "Welcome"
    assert 0 < sum('"noise"' in line for line in project.daemon.stderr) <= 200


def test_a_server_that_exits_on_the_probe_is_started_again_and_remembered(project):
    project.offer(tool("t"))
    project.configure(odd=odd("--exit-on-discover"))
    project.turn(("mcp__odd__t", {"die": True}), ("mcp__odd__t", {}))
    assert (len(project.heard("start")), len(project.heard("server/discover"))) == (3, 1)
    assert len(project.heard("tools/call")) == 2


def test_a_huge_result_passes_and_past_the_limit_only_that_call_fails(project):
    project.offer(tool("t"))
    project.configure(odd=odd())
    big, bigger, small = project.results(*(("mcp__odd__t", {"size": n}) for n in (2 << 20, 33 << 20, 1)))
    assert f"of {2 << 20} bytes" in big and "over the limit" in bigger and small == "x"


def test_a_cloned_repository_starts_nothing_until_it_is_trusted(project):
    project.offer(tool("t"))
    path = project.folder / ".mcp.json"
    path.write_text(json.dumps({"mcpServers": {"odd": odd()}}))
    assert "hotbed trust" in project.turn().payloads("warning")[0]["message"]
    assert not project.offered() and not project.heard()
    assert "odd_server.py" in project.daemon.cli("trust").stdout
    project.turn()
    assert list(project.offered()) == ["mcp__odd__t"]
    pid = project.server("odd")["pid"]
    path.write_text(json.dumps({"mcpServers": {"odd": odd("--changed")}}))
    assert project.turn().payloads("warning") and not project.offered()
    eventually(lambda: not alive(pid))


def test_revoking_trust_stops_the_folders_servers_at_once(project):
    project.offer(tool("t"))
    (project.folder / ".mcp.json").write_text(json.dumps({"mcpServers": {"odd": odd()}}))
    project.daemon.cli("trust")
    project.turn()
    pid = project.server("odd")["pid"]
    project.daemon.cli("trust", "--revoke")
    eventually(lambda: not alive(pid))


def test_nothing_outlives_a_killed_daemon_and_the_next_one_waits_for_no_server(serve, model, workspace, npm):
    daemon = serve(HB_MCP_WAIT_MS=25_000)
    project = Project(daemon, model)
    assert project.turn().payloads("run_started")[0]["sidecar_reused"] is False
    assert daemon.status()["sidecar"]["pid"] is None
    launcher = (
        f"npx --offline --no-update-notifier --prefix {npm.parents[1]} mcp-server-filesystem {workspace}"
    )
    project.configure(files=shell(f"while [ -e hold ]; do sleep 0.02; done; (sleep 600 &); {launcher}"))
    project.turn()
    offered, family = project.offered(), psutil.Process(daemon.status()["sidecar"]["pid"]).children(True)
    assert "mcp__files__write_file" in offered and len(family) >= 4
    daemon.stop(signal.SIGKILL)
    eventually(lambda: not any(alive(process.pid) for process in family))

    (workspace / "hold").touch()
    daemon.start()
    assert "mcp_server_unavailable" not in project.turn().types
    assert project.offered() == offered
    project.server("files", "starting")
    family = daemon.descendants()
    assert daemon.stop() == 0
    eventually(lambda: not any(alive(process.pid) for process in family))


def test_past_the_byte_bounds_the_oldest_definitions_are_retired_and_then_forgotten(project):
    def bring_megabytes(numbers):
        for number in numbers:
            servers = {f"big{number}": {"command": "no-such-program", "args": ["x" * 1_000_000]}}
            body = {"workspace": str(project.folder), "name": f"big{number}", "mcp_servers": servers}
            daemon.call("POST", "/v1/mcp/check", body)

    def known():
        return {server["name"] for server in daemon.status()["sidecar"]["servers"]}

    daemon, pauses = project.daemon, [threading.Event(), threading.Event()]
    project.offer(tool("t"))
    project.configure(odd=odd())
    calls = [[("mcp__odd__t", {"n": number})] for number in range(2)]
    project.model.say(*(Reply("Wait.", calls=c, hold=p) for c, p in zip(calls, pauses, strict=True)), "Done.")
    turn = daemon.begin(project.session)
    turn.until("output_delta")
    bring_megabytes(range(6))
    eventually(lambda: known() == {"big2", "big3", "big4", "big5"})  # 4 MiB in the supervisor
    pauses[0].set()
    assert not turn.until("tool_call", phase="completed")["payload"]["error"]
    bring_megabytes(range(6, 11))  # 8 MiB in the sidecar
    pauses[1].set()
    assert "The call was not made" in turn.finish().results[1]["result"]
