import os
import signal
import subprocess
import time
from dataclasses import replace

import pytest

from hotbed import Client
from hotbed.scripted import Reply
from tests.support.daemon import eventually, held, shared_daemon
from tests.support.fixtures import for_each_test, for_the_module
from tests.support.manual import run_opening_example
from tests.support.trees import commit_all, fill, git, tree_of

shared = for_the_module(shared_daemon)
daemon = for_each_test()


def bash(command):
    return Reply(calls=[("bash", {"command": command})])


def edit(path, old, new):
    return Reply(calls=[("edit", {"path": path, "old_text": old, "new_text": new})])


def write(path, content):
    return Reply(calls=[("write", {"path": path, "content": content})])


def work(daemon, session, *replies, text="work", **body):
    daemon.model.say(*replies, Reply("done"))
    turn = daemon.turn(session, text, **body)
    assert turn.outcome == "success" and not any(call.get("error") for call in turn.results), turn.events
    return turn


def rewind(daemon, session, **body):
    return daemon.call("POST", f"/v1/sessions/{session}/rewind", body)


def conflicts(rewound):
    return [conflict["path"] for conflict in rewound["conflicts"]]


def test_undo_and_redo_are_exact_and_leave_the_repository_alone(daemon, workspace, tmp_path):
    odd = os.fsdecode(b"-odd \n\xff*")
    fill(workspace, {"crlf.txt": b"a\r\nb\r\n", "d/e/f": b"\0\1", odd: "x", "file": "1", "nested/own": "n"})
    fill(workspace, {".gitattributes": "* text=auto filter=spy\n", "moved/inner": "i", "folder/x": "x"})
    commit_all(workspace / "nested")
    commit_all(workspace)
    git(workspace, "config", "filter.spy.clean", f"touch {tmp_path}/ran; cat")
    fill(workspace, {"never-committed": "mine"})
    (workspace / "link").symlink_to("crlf.txt")
    (workspace / "empty").mkdir(0o750)
    (workspace / "d/e/f").chmod(0o640)
    before, session = tree_of(workspace), daemon.session()
    command = (
        "rm -r d empty ./-odd* file folder; mkdir -p file/sub; chmod 555 file; "
        "ln -s /tmp folder; ln -sf gone link; mv moved there; "
        "echo more >> nested/own; chmod 700 never-committed; echo c >> crlf.txt"
    )
    work(
        daemon,
        session,
        edit("crlf.txt", "a", "A"),
        write("new/deep/file", "n"),
        bash(command),
        write("last", "l"),
    )
    after = tree_of(workspace)
    shown = daemon.cli("diff").stdout
    assert "-a\n+A\n" in shown and "new mode 100700" in shown and "Binary files a/d/e/f" in shown
    assert daemon.cli("undo").returncode == 0
    assert tree_of(workspace) == before
    assert daemon.cli("redo").returncode == 0
    assert tree_of(workspace) == after
    assert not conflicts(rewind(daemon, session)) and tree_of(workspace) == before
    assert not (tmp_path / "ran").exists()
    assert (
        daemon.request("POST", f"/v1/sessions/{session}/rewind", {})[1]["error"]["type"] == "nothing_to_undo"
    )


def test_the_manuals_example_runs(daemon, workspace):
    daemon.model.say(write("tidy", "yes\n"), Reply("done"))
    assert "+yes" in run_opening_example("checkpoints.md", daemon) and (workspace / "tidy").exists()


def test_git_can_apply_the_diff(daemon, workspace):
    fill(
        workspace,
        {"long": "".join(f"{n}\n" for n in range(99)), "cut": "no newline", "gone": "g\n", "a\tb": "1\n"},
    )
    before, session = tree_of(workspace), daemon.session()
    work(
        daemon, session, bash("sed -i 's/^[15]0$/x/' long; echo >> cut; rm gone; echo n > new; echo 2 >> a?b")
    )
    patch = "".join(file["patch"] for file in daemon.call("GET", f"/v1/sessions/{session}/diff")["files"])
    subprocess.run(["git", "apply", "-R"], input=patch, text=True, cwd=workspace, check=True)
    assert tree_of(workspace) == before


def test_what_others_changed_during_or_after_the_turn_is_named_and_left(daemon, workspace):
    fill(workspace, dict.fromkeys(["plain", "later", "during", "other"], "0"))
    session, other, pause = daemon.session(), daemon.session(), held()
    daemon.model.say(bash("echo 1 | tee plain later other; mkdir made; touch made/file"), pause)
    turn = daemon.begin(session)
    turn.until("output_delta")
    work(daemon, other, edit("other", "1", "theirs"))
    fill(workspace, {"during": "mine"})
    pause.hold.set()
    turn.finish()
    fill(workspace, {"later": "mine", "made/mine": "mine"})
    undone = daemon.cli("undo", "--session", session)
    assert undone.returncode == 1 and "Conflict: later" in undone.stdout
    kept = {"plain": b"0", "later": b"mine", "during": b"mine", "other": b"theirs\n", "made/mine": b"mine"}
    assert {
        os.fsdecode(path): content for path, (_, content) in tree_of(workspace).items() if content
    } == kept
    rewind(daemon, session, redo=True)
    assert conflicts(rewind(daemon, session, force=True)) == ["made"]
    assert (workspace / "later").read_text() == "0"
    rewind(daemon, session, redo=True)
    assert (workspace / "later").read_text() == "mine"


def test_an_edit_does_not_hide_what_the_user_changed_just_before_it(daemon, workspace):
    fill(workspace, {"file": "0\n"})
    session, pause = daemon.session(), replace(held(), calls=edit("file", "0", "1").calls)
    daemon.model.say(bash("true"), pause, Reply("done"))
    turn = daemon.begin(session)
    turn.until("output_delta")
    paused_ns = time.time_ns()
    eventually(
        lambda: (
            (workspace / "file").write_text("0 mine") and (workspace / "file").stat().st_ctime_ns > paused_ns
        )
    )
    pause.hold.set()
    turn.finish()
    assert conflicts(rewind(daemon, session)) == ["file"] and (workspace / "file").read_text() == "1 mine"


@pytest.mark.parametrize("suspended", [False, True])
def test_undo_leaves_what_the_user_changed_while_an_approval_waited(daemon, workspace, suspended):
    fill(workspace, {"edited": "0\n", "turns": "0\n"})
    settings = {"permission_mode": "ask", "suspend_after_ms": 1 if suspended else 60_000}
    session = daemon.session(settings=settings)
    daemon.model.say(bash("echo 1 >> turns"), bash("echo 2 | tee -a turns edited made"), Reply("done"))
    turn = daemon.begin(session, settings=settings, approvals="wait")
    for mine in ({}, {"edited": "mine\n", "made": "mine\n"}):
        request = turn.until("permission_request")["payload"]
        if suspended:
            turn.until("run_suspended")
        fill(workspace, mine)
        daemon.call("POST", f"/v1/sessions/{session}/permissions/{request['request_id']}", {"allow": True})
    assert turn.finish().outcome == "success"
    undone = rewind(daemon, session)
    assert (undone["restored"], conflicts(undone)) == (["turns"], ["edited", "made"])
    assert [(workspace / name).read_text() for name in ("turns", "made")] == ["0\n", "mine\n2\n"]


def test_undo_never_writes_through_a_link_that_has_replaced_a_folder(daemon, workspace, tmp_path):
    fill(workspace, {"folder/file": "0"})
    session = daemon.session()
    work(daemon, session, bash("rm folder/file"))
    (workspace / "folder").rename(tmp_path / "outside")
    (workspace / "folder").symlink_to(tmp_path / "outside")
    assert conflicts(rewind(daemon, session)) == ["folder/file"]
    assert not os.listdir(tmp_path / "outside")


def test_ignored_and_large_files_are_left_out_and_named(daemon, workspace):
    fill(
        workspace,
        {".gitignore": b"\xef\xbb\xbfbuild/\r\n*.log\r\n!keep.log\r\nold/\r\n", "old/file": "precious"},
    )
    fill(workspace, {"build/out": "0", "keep.log": "0"})
    session = daemon.session()
    command = "echo 1 | tee build/out keep.log; truncate -s 17M large; sed -i /old/d .gitignore"
    work(daemon, session, write("a.log", "1"), bash(command))
    diff = daemon.call("GET", f"/v1/sessions/{session}/diff")
    assert [file["path"] for file in diff["files"]] == [".gitignore", "keep.log"]
    reasons = {"a.log": "ignored", "build": "ignored", "large": "too_large", "old": "ignored"}
    assert {each["path"]: each["reason"] for each in diff["left_out"]} == reasons
    assert "(too large), and may have changed: large" in daemon.cli("undo").stdout
    assert all((workspace / name).exists() for name in ("a.log", "large", "old/file"))


def test_a_rewind_crosses_a_compaction_and_takes_back_what_write_has_seen(daemon, workspace):
    fill(workspace, {"read": "x" * 40_000, "counter": "0"})
    with Client(home=daemon.home, env=daemon.env) as client:
        session = client.session(workspace=workspace)
        work(daemon, session.id, edit("counter", "0", "1"), text="first")
        earlier = len(daemon.model.requests)
        daemon.model.say(Reply(calls=[("read", {"path": "read"})]))
        second = work(daemon, session.id, edit("counter", "1", "2"), text="second")
        sent = daemon.model.requests[earlier].whole
        work(daemon, session.id, write("read", "x" * 40_000), text="third")
        daemon.model.say(Reply("SUMMARY"))
        session.compact().wait()
        assert "compaction" in [record["type"] for record in session.history()]
        session.rewind(second.input_id, conversation=False)
        assert (workspace / "counter").read_text() == "1" and len(session.prompts()) == 3
        session.redo()
        assert [turn["text"] for turn in session.rewind(second.input_id, files=False)["turns"]] == [
            "second",
            "third",
        ]
        assert (workspace / "counter").read_text() == "2"
        daemon.model.reset()
        daemon.model.say(write("read", "replaced"), Reply("done"))
        assert "Nothing was written" in daemon.turn(session.id, "second").results[0]["result"]
        assert daemon.model.requests[0].whole == sent
        assert [prompt["text"] for prompt in session.fork().prompts()] == ["first", "second"]
    assert daemon.cli("rewind", "1", "--session", session.id).returncode == 0
    assert (workspace / "counter").read_text() == "0"


def test_a_running_turn_refuses_a_rewind(daemon):
    session, pause = daemon.session(), held()
    daemon.model.say(pause)
    turn = daemon.begin(session)
    turn.until("output_delta")
    assert daemon.request("POST", f"/v1/sessions/{session}/rewind", {})[1]["error"]["type"] == "session_busy"
    pause.hold.set()
    turn.finish()


def test_in_the_home_folder_only_the_file_tools_are_recorded(daemon):
    home = daemon.home.parent / "user"
    session = daemon.session(workspace=str(home))
    turn = work(daemon, session, bash("touch by-bash"), write("by-write", "1"))
    assert "whole home folder" in turn.payloads("warning")[0]["message"]
    undone = rewind(daemon, session)
    assert undone["restored"] == ["by-write"] and "whole home folder" in undone["notes"][0]


@pytest.mark.parametrize("moment", ["rewind_planned", "draft_written", "file_restored"])
def test_a_kill_leaves_an_undo_whole_or_not_begun(daemon, workspace, moment):
    fill(workspace, {"a": "0", "b": "0"})
    before, session = tree_of(workspace), daemon.session()
    work(daemon, session, bash("echo 1 | tee a b c"))
    after, switch = tree_of(workspace), daemon.switches / f"killed_at_{moment}"
    switch.touch()
    with pytest.raises(OSError):
        rewind(daemon, session)
    switch.unlink()
    daemon.restart(signal.SIGKILL)
    prompts = daemon.call("GET", f"/v1/sessions/{session}/prompts")["prompts"]
    assert (tree_of(workspace), len(prompts)) == ((after, 1) if moment == "rewind_planned" else (before, 0))


def test_a_turn_that_a_kill_cut_short_can_be_undone_without_harm_to_later_changes(daemon, workspace):
    fill(workspace, {"turns": "0", "mine": "0"})
    session = daemon.session()
    daemon.model.say(bash("echo 1 > turns"), held())
    daemon.begin(session).until("output_delta")
    daemon.stop(signal.SIGKILL)
    last_beat = (daemon.home / "checkpoints/alive").stat().st_mtime_ns
    eventually(
        lambda: (workspace / "mine").write_text("1") and (workspace / "mine").stat().st_ctime_ns > last_beat
    )
    daemon.start()
    eventually(lambda: not daemon.call("GET", f"/v1/sessions/{session}")["active_turns"])
    undone = rewind(daemon, session)
    assert (undone["restored"], conflicts(undone)) == (["turns"], ["mine"])


def test_the_oldest_checkpoints_give_way_to_the_limit(serve, model, workspace):
    daemon = serve(HB_CHECKPOINT_MAX_BYTES=1_000_000)
    daemon.model, session = model, daemon.session()
    turns = [work(daemon, session, bash("head -c 300000 /dev/urandom > noise")) for _ in range(6)]
    first = daemon.call("GET", f"/v1/sessions/{session}/diff?input_id={turns[0].input_id}")
    assert "expired" in first["notes"][0]
    assert rewind(daemon, session)["restored"] == ["noise"]
    daemon.stop()
    assert (daemon.home / "checkpoints/checkpoints.db").stat().st_size < 1_400_000
