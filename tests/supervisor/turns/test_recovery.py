import json
import os
import random
import signal
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager

import psutil
import pytest

from hotbed.scripted import Reply, ScriptedModel
from tests.supervisor.sessions.stored import answered_calls, appears, bash, prompts, records, settle, talk
from tests.support.daemon import KEY, alive, eventually

FULL = {"permission_mode": "full"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")


def with_ids(**commands):
    """A chat reply whose calls have those ids."""
    calls = [
        {"index": i, "id": name, "function": {"name": "bash", "arguments": json.dumps({"command": command})}}
        for i, (name, command) in enumerate(commands.items())
    ]
    chunk = {"choices": [{"index": 0, "delta": {"tool_calls": calls}, "finish_reason": "tool_calls"}]}
    return Reply(raw=[f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()])


def test_a_started_turn_is_closed_with_its_calls_marked_and_queued_ones_run(daemon, model, workspace, mode):
    model.say(
        with_ids(b="echo first >> marks; echo earlier"),
        with_ids(
            a="echo a >> marks; echo fine", b="echo b >> marks; echo > b; sleep 60", c="echo c >> marks"
        ),
    )
    session = daemon.session(**FULL)
    started = daemon.submit(session, "work", settings=mode, idempotency_key="started")
    queued = [daemon.submit(session, text, settings=mode, idempotency_key=text) for text in ("two", "three")]
    appears(workspace / "b")
    eventually(lambda: len(records(daemon, session, "assistant")) == 2)
    daemon.restart(signal.SIGKILL)

    closed = daemon.follow(session, started).finish()
    assert closed.outcome == "interrupted"
    assert [(call["call_id"], call["outcome"]) for call in closed.events[-1]["payload"]["tool_calls"]] == [
        ("b", "confirmed"),
        ("a", "confirmed"),
        ("b", "unknown"),
        ("c", "not_started"),
    ]
    assert [daemon.follow(session, turn).finish().outcome for turn in queued] == ["success", "success"]
    results = [result for _, result in answered_calls(model.requests[2])]
    for result, expected in zip(
        results, ["earlier", "fine", "effects are unknown", "not started"], strict=True
    ):
        assert expected in result

    assert daemon.submit(session, "work", idempotency_key="started") == started
    assert daemon.turn(session, "two", idempotency_key="two").input_id == queued[0]
    assert prompts(daemon, session) == ["work", "two", "three"]
    assert (workspace / "marks").read_text().split() == ["first", "a", "b"]
    assert len(model.requests) == 4


def test_a_queued_turn_whose_key_was_lost_fails_and_never_uses_the_daemons(daemon, model):
    model.say(Reply(["a", "b"], hold=threading.Event()))
    session, secret = daemon.session(), "sk-only-the-caller-has-this"
    daemon.begin(session, "hold").until("input_stored")
    model.wait_for_requests(1)
    queued = daemon.submit(session, "mine", env=daemon.env | {"OPENAI_API_KEY": secret})
    address = daemon.env["OPENAI_BASE_URL"].replace("//", f"//me:{secret}@")
    moved = daemon.submit(session, "moved", env=daemon.env | {"OPENAI_BASE_URL": address})
    daemon.stop(signal.SIGKILL)
    assert not any(secret.encode() in path.read_bytes() for path in daemon.home.rglob("*") if path.is_file())
    daemon.start()
    assert daemon.follow(session, queued).finish().outcome == "credentials_lost"
    assert daemon.follow(session, moved).finish().outcome == "credentials_lost"
    assert len(model.requests) == 1
    assert prompts(daemon, session) == ["hold", "mine", "moved"]


def held_session_with_sub_agents(daemon, model, **models):
    session = daemon.session(agent={"agents": {name: {"model": label} for name, label in models.items()}})
    model.say(Reply(["a", "b"], hold=threading.Event()))
    daemon.begin(session, "hold").until("input_stored")
    model.wait_for_requests(1)
    return session


def test_a_sub_agent_whose_address_was_lost_is_refused_and_never_uses_the_daemons(serve, model):
    daemon = serve(ANTHROPIC_API_KEY=KEY, AWS_BEARER_TOKEN_BEDROCK=KEY, AWS_REGION="us-east-1")
    models = {"scout": "anthropic/scout", "cloud": "bedrock/cloud", "near": "openai/near"}
    session = held_session_with_sub_agents(daemon, model, **models)
    with ScriptedModel() as theirs:
        secret = {"ANTHROPIC_BASE_URL": theirs.url.replace("//", "//me:only-the-caller-has-this@")}
        cases = [
            ("scout", secret, "ANTHROPIC_BASE_URL is no longer"),
            ("cloud", {}, "ANTHROPIC_BEDROCK_BASE_URL is no longer"),  # only the new daemon has one
            ("near", secret, "at the daemon's"),
            ("scout", {"ANTHROPIC_BASE_URL": theirs.url}, "at the caller's"),  # a plain address is stored
        ]
        queued = [daemon.submit(session, env=daemon.env | env) for _, env, _ in cases]
        daemon.stop(signal.SIGKILL)
        stored = (path.read_bytes() for path in daemon.home.rglob("*") if path.is_file())
        assert not any(b"only-the-caller-has-this" in content for content in stored)
        theirs.say("at the caller's")
        for agent, _, expected in cases:
            answers = [expected] if expected == "at the daemon's" else []
            model.say(Reply(calls=[("task", {"prompt": "look", "agent": agent})]), *answers, "done")
        daemon.env["ANTHROPIC_BEDROCK_BASE_URL"] = model.url
        daemon.start()
        for turn, (_, _, expected) in zip(queued, cases, strict=True):
            assert expected in daemon.follow(session, turn).finish().results[0]["result"]
    assert "scout" not in [request.json["model"] for request in model.requests]


def test_after_a_crash_a_sub_agent_has_the_key_that_its_turn_found_in_an_auto_started_daemon(
    unstarted, model
):
    daemon = unstarted(ANTHROPIC_API_KEY=KEY)
    assert daemon.cli("sessions", "list").returncode == 0
    session = held_session_with_sub_agents(daemon, model, scout="anthropic/scout")
    queued = daemon.submit(session, env=daemon.env)
    killed = psutil.Process(daemon.status()["pid"])
    killed.kill()
    eventually(lambda: not alive(killed.pid))
    model.say(Reply(calls=[("task", {"prompt": "look", "agent": "scout"})]), "found it", "done")
    assert daemon.cli("sessions", "list").returncode == 0
    assert "found it" in daemon.follow(session, queued).finish().results[0]["result"]
    (asked,) = [request for request in model.requests if request.json["model"] == "scout"]
    assert asked.headers["x-api-key"] == KEY


def test_a_queued_turn_is_seen_to_be_cancelled_only_once_a_restart_cannot_run_it(daemon, model):
    model.say(Reply(["a", "b"], hold=threading.Event()))
    session = daemon.session()
    daemon.begin(session, "hold").until("input_stored")
    model.wait_for_requests(1)
    queued = daemon.begin(session, "never mind")
    queued.until("input_stored")
    with closing(sqlite3.connect(daemon.home / "hotbed.db")) as slow_disk:
        slow_disk.execute("BEGIN IMMEDIATE")
        daemon.call("POST", f"/v1/sessions/{session}/cancel", {"input_id": queued.input_id})
        seen = threading.Thread(target=queued.finish)
        seen.start()
        seen.join(0.3)
        assert seen.is_alive()
    seen.join()
    daemon.restart(signal.SIGKILL)
    assert daemon.follow(session, queued.input_id).finish().outcome == "cancelled"
    daemon.turn(session, "next")
    assert [request.prompt.split()[-1] for request in model.requests] == ["hold", "next"]


def test_a_steer_is_acted_on_only_once_a_restart_cannot_run_it_again(shared):
    marks = shared.workspace / "steered"
    shared.model.say(Reply(["a", "b"], hold=(go := threading.Event())), bash(f"touch {marks}"))
    session = shared.session(**FULL)
    turn = shared.begin(session)
    turn.until("output_delta")
    shared.call("POST", f"/v1/sessions/{session}/steer", {"text": "touch it"})
    with closing(sqlite3.connect(shared.home / "hotbed.db")) as slow_disk:
        slow_disk.execute("BEGIN IMMEDIATE")
        go.set()
        eventually(lambda: records(shared, session, "intent"))
        with pytest.raises(AssertionError):
            eventually(marks.exists, timeout_s=0.3)
    assert turn.finish().outcome == "success"
    assert marks.exists()


def test_a_turns_stream_resumes_with_no_gap_or_repeat_live_and_afterwards(shared):
    shared.model.say(Reply(list("abcdef"), hold=(go := threading.Event()), hold_after=3))
    session = shared.session()
    first = shared.begin(session)
    first.until("output_delta", delta="b")
    first.close()
    rest = shared.follow(session, first.input_id, after=first.ids[-1])
    rest.until("output_delta", delta="c")
    go.set()
    whole = first.events + rest.finish().events
    assert [event["sequence"] for event in whole] == list(range(1, len(whole) + 1))
    settle(shared, session)
    for after in range(len(whole) + 1):
        assert list(shared.follow(session, first.input_id, after)) == whole[after:]


def test_turn_and_session_streams_resume_after_a_crash(daemon, model):
    session = daemon.session()
    watching = daemon.stream("GET", f"/v1/sessions/{session}/events")
    model.say("one", Reply(list("abc"), hold=threading.Event(), hold_after=2), "three")
    turns = [daemon.submit(session, text) for text in ("one", "two", "three")]
    last_seen = watching.until("output_delta", delta="b")
    watching.close()
    daemon.restart(signal.SIGKILL)

    closing_only = daemon.follow(session, turns[1], after=last_seen["sequence"]).finish()
    assert closing_only.outcome == "interrupted"
    assert closing_only.events[0]["sequence"] > last_seen["sequence"]
    whole = [event for turn in turns for event in daemon.follow(session, turn).finish().events]
    for seen in (1, len(watching.ids) - 1):
        headers, at = {"Last-Event-ID": watching.ids[seen]}, watching.events[seen]
        resumed = daemon.stream("GET", f"/v1/sessions/{session}/events", headers=headers)
        place = lambda event: (turns.index(event["input_id"]), event["sequence"])  # noqa: E731
        expected = [event for event in whole if place(event) > place(at)]
        assert [event for _, event in zip(expected, resumed, strict=False)] == expected
        resumed.close()


def test_a_client_that_stops_reading_holds_up_nobody_and_misses_nothing(shared):
    deltas = [f"{n:05} {'x' * 1000}" for n in range(5000)]
    shared.model.say(Reply(deltas, hold=(go := threading.Event())))
    session = shared.session()
    stalled = shared.begin(session, settings={"context_window": 10**8})
    stalled.until("output_delta")
    other = shared.follow(session, stalled.input_id)
    go.set()
    assert other.finish().text == "".join(deltas)
    assert shared.turn(shared.session()).outcome == "success"
    assert stalled.finish().events == other.events


@contextmanager
def files_limited_to(daemon, size):
    """As on a full disk, a write past that size stores what fits and then fails."""
    process = psutil.Process(daemon.process.pid)
    before = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, before)


@linux_only
def test_a_prompt_that_cannot_be_stored_is_refused_and_its_retry_runs(daemon, model, workspace):
    session = daemon.session(**FULL)
    daemon.turn(session)
    settle(daemon, session)
    model.script = lambda request: Reply("ok") if request.tool_results else bash("echo x >> marks")
    with files_limited_to(daemon, 1):
        body = {"text": "work", "idempotency_key": "k"}
        status, refusal = daemon.request("POST", f"/v1/sessions/{session}/turns", body)
        assert (status, refusal["error"]["type"]) == (507, "storage_failed")
    assert not (workspace / "marks").exists()
    assert daemon.turn(session, **body).outcome == "success"
    assert (workspace / "marks").read_text() == "x\n"
    settle(daemon, session)


@linux_only
def test_a_disk_that_fills_mid_turn_fails_it_before_any_side_effect(shared, mode):
    marks = shared.workspace / f"marks-{random.getrandbits(32)}"
    shared.model.say(Reply("On it.", calls=bash(f"touch {marks}").calls, hold=(go := threading.Event())))
    session = shared.session(**FULL)
    turn = shared.begin(session, "work", settings=mode)
    turn.until("input_stored")
    shared.model.wait_for_requests(1)
    eventually(lambda: os.path.exists(shared.log_path(session)) and records(shared, session, "note"))
    with files_limited_to(shared, shared.log_path(session).stat().st_size + 10):
        go.set()
        assert turn.finish().outcome == "storage_failed"
        assert "free space" in turn.events[-1]["payload"]["message"]
    assert shared.turn(session, "again", settings=mode).outcome == "success"
    answered_calls(shared.model.requests[-1])
    assert not marks.exists()
    assert prompts(shared, session) == ["work", "again"]
    settle(shared, session)
    assert shared.follow(session, turn.input_id).finish().events == turn.events


def test_a_deleted_database_is_rebuilt_from_the_logs(daemon, model):
    session, turns = talk(daemon, "one", "two")
    keyed = daemon.turn(session, "three", idempotency_key="k")
    listed = daemon.call("GET", "/v1/sessions")["sessions"]
    daemon.stop()
    for path in daemon.home.glob("hotbed.db*"):
        path.unlink()
    daemon.start()
    [rebuilt] = daemon.call("GET", "/v1/sessions")["sessions"]
    assert [rebuilt | {"updated_at": ""}] == [row | {"updated_at": ""} for row in listed]
    assert daemon.follow(session, turns[0].input_id).finish().events == turns[0].events
    assert daemon.submit(session, "three", idempotency_key="k") == keyed.input_id
    daemon.turn(session, "four")
    assert model.requests[3].body.startswith(model.requests[2].body.removesuffix(b"]}"))
