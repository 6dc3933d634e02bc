"""Approvals and questions that wait for a person."""

import contextlib
import resource
import signal
import sqlite3
import sys

import psutil
import pytest

from hotbed.scripted import Reply
from tests.supervisor.sessions.stored import answered_calls
from tests.support.daemon import KEY, afresh, alive, all_end, eventually, running_daemon

WAIT = {"permission_mode": "ask", "approvals": "wait"}


@pytest.fixture(scope="module")
def _one_slot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("waiting")
    with running_daemon(folder, KEY, HB_QUEUE_WORKER_CONCURRENCY=1, HB_SUSPEND_AFTER_MS=0) as daemon:
        yield daemon


@pytest.fixture
def one_slot(_one_slot, workspace):
    return afresh(_one_slot, workspace)


def mark(word):
    return "bash", {"command": f"echo {word} >> marks"}


def marks(daemon):
    return (daemon.workspace / "marks").read_text().split()


def answer(daemon, event, **body):
    path = f"/v1/sessions/{event['session_id']}/permissions/{event['payload']['request_id']}"
    return daemon.request("POST", path, {"allow": True} | body)


def until_suspended(turn):
    """Returns the request."""
    request = turn.until("permission_request")
    turn.until("run_suspended")
    return request


def test_a_turn_goes_on_from_its_log_after_each_kind_of_restart_and_runs_each_call_once(one_slot, mode):
    daemon, session = one_slot, one_slot.session()
    daemon.model.say(Reply("Three.", calls=[mark("a"), mark("b"), mark("c")], input_tokens=100))
    daemon.model.say(Reply("Done.", input_tokens=20))
    turn = daemon.begin(session, settings=mode, **WAIT)
    request = until_suspended(turn)
    all_end([turn.payloads("run_started")[0]["runner_pid"]])
    behind = daemon.submit(session, "next")

    daemon.restart()
    turn = daemon.follow(session, turn.input_id, after=request["sequence"])
    assert answer(daemon, request)[0] == 200
    assert answer(daemon, request)[0] == 404
    request = turn.until("permission_request")
    numbers = [event["sequence"] for event in turn.events]
    assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))

    daemon.restart(signal.SIGKILL)  # as soon as the request is seen
    turn = daemon.follow(session, turn.input_id, after=request["sequence"])
    answer(daemon, request, allow=False, message="not b")
    answer(daemon, turn.until("permission_request", tool_args=mark("c")[1]))
    assert turn.finish().outcome == "success"

    assert marks(daemon) == ["a", "c"]
    ending = turn.events[-1]["payload"]
    assert (ending["steps"], ending["usage"]["input_tokens"]) == (2, 120)
    results = [result for _, result in answered_calls(daemon.model.requests[1])]
    assert ["not b" in result for result in results] == [False, True, False]
    whole = daemon.follow(session, turn.input_id).finish()
    assert [call["phase"] for call in whole.payloads("tool_call")] == ["started", "completed"] * 3
    assert daemon.follow(session, behind).finish().outcome == "success"


def test_a_waiting_turn_leaves_its_slot_to_others_and_takes_a_steer_and_its_limits_along(one_slot):
    daemon, session = one_slot, one_slot.session()
    daemon.model.say(Reply(calls=[mark("a")]), "Other.", Reply(calls=[("glob", {"pattern": "*"})]))
    turn = daemon.begin(session, settings={"max_steps": 2}, **WAIT)
    request = until_suspended(turn)
    assert daemon.turn(daemon.session()).text == "Other."

    daemon.call("POST", f"/v1/sessions/{session}/steer", {"text": "and hurry"})
    answer(daemon, request)
    assert turn.finish().events[-1]["payload"]["reason"] == "max_steps"
    assert turn.payloads("steered")[0]["text"] == "and hurry"
    assert (turn.types.count("run_started"), turn.types.count("run_resumed")) == (1, 1)


def test_an_approval_does_not_cover_a_link_that_was_changed_during_the_wait(one_slot):
    daemon, link = one_slot, one_slot.workspace / "link"
    link.symlink_to("shown")
    daemon.model.say(Reply(calls=[("write", {"path": "link", "content": "x"})]))
    turn = daemon.begin(daemon.session(), **WAIT)
    request = until_suspended(turn)
    link.unlink()
    link.symlink_to("other")
    answer(daemon, request)

    again = until_suspended(turn)
    assert "other" in again["payload"]["reason"]
    assert daemon.call("POST", f"/v1/sessions/{again['session_id']}/cancel", {})["cancelled"]
    assert turn.finish().outcome == "cancelled"
    assert turn.events[-1]["payload"]["usage"]["input_tokens"] > 0
    assert answer(daemon, again)[0] == 404
    assert not link.exists()


def test_a_turn_that_needs_its_runner_keeps_it_and_gives_up_only_its_slot(one_slot):
    daemon = one_slot
    daemon.model.say(Reply(calls=[("task", {"prompt": "mark"})]), Reply(calls=[mark("a")]))
    turn = daemon.begin(daemon.session(), **WAIT)
    request = turn.until("permission_request")
    assert daemon.turn(daemon.session()).outcome == "success"
    answer(daemon, request)
    assert turn.finish().outcome == "success"
    assert "run_suspended" not in turn.types

    daemon.model.say(Reply(calls=[("bash", {"command": "sleep 60 > /dev/null 2>&1 &"}), mark("b")]))
    turn = daemon.begin(daemon.session(), **WAIT)
    answer(daemon, turn.until("permission_request"))
    request = turn.until("permission_request")
    assert daemon.turn(daemon.session()).outcome == "success"
    (sleeper,) = (process for process in daemon.descendants() if process.name() == "sleep")
    assert alive(sleeper.pid)
    runner = (turn.payloads("run_resumed") or turn.payloads("run_started"))[-1]["runner_pid"]
    psutil.Process(runner).kill()  # which a waiting turn survives too
    turn.until("run_suspended")
    answer(daemon, request)
    assert turn.finish().outcome == "success"
    assert marks(daemon) == ["a", "b"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_an_answer_that_cannot_be_stored_is_refused_and_can_be_given_again(one_slot):
    daemon = one_slot
    daemon.model.say(Reply(calls=[mark("a")]))
    turn = daemon.begin(session := daemon.session(), **WAIT)
    request = until_suspended(turn)
    exported = lambda: daemon.cli("sessions", "export", session).stdout  # noqa: E731
    eventually(lambda: "run_suspended" in exported())

    before = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, before[1]))
    try:
        assert answer(daemon, request)[0] == 507
    finally:
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, before)
    assert answer(daemon, request, allow=False)[0] == 200
    assert turn.finish().outcome == "success"
    assert not (daemon.workspace / "marks").exists()


def test_whoever_answers_can_bring_the_key_that_a_restart_lost(one_slot):
    daemon, other_key = one_slot, {"OPENAI_API_KEY": "sk-test-fedcba9876543210"}
    daemon.env |= other_key
    try:
        daemon.model.say(Reply(calls=[mark("a")]))
        turn = daemon.begin(session := daemon.session(), env={"OPENAI_API_KEY": KEY}, **WAIT)
        request = until_suspended(turn)
        daemon.restart()
    finally:
        daemon.env["OPENAI_API_KEY"] = KEY
    for brought in (None, other_key):
        status, refusal = answer(daemon, request, env=brought, remember="session")
        assert (status, refusal["error"]["type"]) == (409, "credentials_lost")
    assert request["payload"]["rules"] and not daemon.call("GET", f"/v1/rules?session_id={session}")["rules"]
    assert answer(daemon, request, env={"OPENAI_API_KEY": KEY})[0] == 200
    assert daemon.follow(session, turn.input_id).finish().outcome == "success"
    assert marks(daemon) == ["a"]
    daemon.restart()


def test_calls_that_wait_together_go_on_once_all_are_answered_and_a_denial_stands(one_slot):
    # In neither the workspace nor a temp folder, where the checkout may be.
    daemon, files = one_slot, ["/etc/group", "/etc/passwd"]
    daemon.model.say(Reply(calls=[("read", {"path": file}) for file in files]))
    turn = daemon.begin(session := daemon.session(), **WAIT)
    requests = [turn.until("permission_request"), until_suspended(turn)]
    first, second = sorted(requests, key=lambda request: request["payload"]["call_id"])
    answer(daemon, first, allow=False)
    daemon.call(
        "POST",
        "/v1/rules",
        {"scope": "session", "session_id": session, "kind": "read", "value": files[0]},
    )
    answer(daemon, second)
    assert turn.finish().outcome == "success"
    denied, allowed = daemon.model.requests[1].tool_results
    assert "said no" in denied
    assert "root:" in allowed


def test_an_answer_stands_although_its_rules_cannot_be_stored(one_slot):
    daemon, session = one_slot, one_slot.session()
    daemon.model.say(Reply(calls=[mark("a")]), "Done.")
    turn = daemon.begin(session, **WAIT)
    request = until_suspended(turn)
    with contextlib.closing(sqlite3.connect(daemon.home / "hotbed.db")) as database:
        database.execute("CREATE TRIGGER failing BEFORE INSERT ON rules BEGIN SELECT * FROM missing; END")
        status, _ = answer(daemon, request, remember="session")
        database.execute("DROP TRIGGER failing")
    assert status >= 500
    assert turn.finish().outcome == "success" and marks(daemon) == ["a"]
