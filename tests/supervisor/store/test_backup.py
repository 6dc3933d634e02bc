"""A backup of a daemon at work, its restore, and the retention of sessions."""

import contextlib
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor

from hotbed.scripted import Reply
from tests.support.daemon import KEY, Daemon, eventually, held
from tests.support.trees import commit_all


def history(daemon, session):
    return daemon.call("GET", f"/v1/sessions/{session}/history")["records"]


def test_a_backup_of_a_busy_daemon_restores_whole_and_runs_nothing_again(daemon, model, workspace, tmp_path):
    (daemon.home / "config.toml").write_text("max_steps = 77\n")
    (daemon.home / "keys.env").write_text(f"GROQ_API_KEY={KEY}\n")
    (daemon.home / "memory").mkdir(exist_ok=True)
    (daemon.home / "memory/user.md").write_text("- Likes tabs.\n")
    model.say(Reply(calls=[("write", {"path": "made.txt", "content": "text"})]))
    done = daemon.begin(
        finished := daemon.session(session_id="x.draft", permission_mode="ask"), can_answer=True
    )
    asked = done.until("permission_request")["payload"]["request_id"]
    daemon.call("POST", f"/v1/sessions/{finished}/permissions/{asked}", {"allow": True, "remember": "always"})
    done.finish()
    model.say(reply := held())
    (running := daemon.begin(busy := daemon.session())).until("output_delta")
    queued, growing, copy = daemon.submit(busy, "still queued"), daemon.session(), tmp_path / "copy"
    with ThreadPoolExecutor(1) as beside:
        backup = beside.submit(daemon.cli, "backup", copy)
        while not backup.done():
            daemon.turn(growing)
    assert backup.result().returncode == 0, backup.result().stderr
    reply.hold.set()
    assert running.finish().outcome == daemon.follow(busy, queued).finish().outcome == "success"
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (copy, *copy.rglob("*")))
    assert not any(KEY.encode() in path.read_bytes() for path in copy.rglob("*") if path.is_file())
    assert "exists already" in daemon.cli("backup", copy).stderr
    assert "hotbed stop" in daemon.cli("restore", copy).stderr

    folders = {"HB_HOME": None, "XDG_DATA_HOME": tmp_path / "data", "XDG_CONFIG_HOME": tmp_path / "config"}
    assert daemon.cli("restore", copy, env=folders).returncode == 0
    assert (tmp_path / "config/hotbed/config.toml").read_text() == "max_steps = 77\n"
    assert "has" in daemon.cli("restore", copy, env=folders).stderr
    requests = len(model.requests)
    with contextlib.closing(
        Daemon(daemon.env | {"HB_HOME": tmp_path / "data/hotbed"}, workspace)
    ) as restored:
        restored.start()
        assert restored.follow(finished, done.input_id).finish().events == done.events
        assert restored.call("GET", "/v1/rules") == daemon.call("GET", "/v1/rules") != {"rules": []}
        assert (restored.home / "memory/user.md").read_text() == "- Likes tabs.\n"
        assert restored.follow(busy, running.input_id).finish().outcome == "interrupted"
        assert restored.follow(busy, queued).finish().events[-1]["payload"]["text"] == "still queued"
        kept = history(restored, growing)
        assert kept == history(daemon, growing)[: len(kept)]
        assert restored.call("POST", f"/v1/sessions/{growing}/verify", {})["ok"]
        assert len(model.requests) == requests
        restored.call("POST", f"/v1/sessions/{finished}/rewind", {})
        assert not (workspace / "made.txt").exists()
        assert restored.turn(busy).outcome == "success"


def test_retention_removes_old_sessions_and_spares_those_with_work(daemon, model, workspace):
    (workspace / "a").write_text("a")
    commit_all(workspace)
    old, recent, unmerged = daemon.session(), daemon.session(), daemon.session(worktree=True)
    waiting = daemon.session(permission_mode="ask")
    write = Reply(calls=[("write", {"path": "b", "content": "b"})])
    daemon.turn(old)
    model.say(write)
    daemon.turn(unmerged)
    model.say(write)
    daemon.submit(waiting, approvals="wait")
    eventually(lambda: daemon.call("GET", "/v1/approvals")["approvals"])
    daemon.stop()
    with contextlib.closing(sqlite3.connect(daemon.home / "hotbed.db")) as database, database:
        database.execute("UPDATE sessions SET updated_at = '2020-01-01' WHERE session_id != ?", (recent,))
    daemon.env["HB_SESSION_TTL_MS"] = "86400000"
    daemon.stderr.clear()
    assert daemon.start().logged("sessions_expired")["sessions"] == 1
    listed = {row["session_id"] for row in daemon.call("GET", "/v1/sessions")["sessions"]}
    assert listed == {recent, unmerged, waiting}
    assert not daemon.log_path(old).parent.exists()
