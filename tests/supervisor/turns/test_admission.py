"""One turn at a time in a session, the limit over all, cancelling, and clients that leave."""

import random

import pytest

from tests.support.daemon import afresh, eventually, held, shared_daemon
from tests.support.fixtures import for_the_module

shared = for_the_module(shared_daemon, HB_QUEUE_WORKER_CONCURRENCY=2, HB_QUEUE_MAX=4)


@pytest.fixture
def daemon(shared, workspace):
    eventually(lambda: shared.status()["queue"] == {"running": 0, "waiting": 0})
    return afresh(shared, workspace)


def occupy(daemon):
    daemon.model.say(reply := held())
    turn = daemon.begin(session := daemon.session())
    turn.until("output_delta")
    return session, turn, reply.hold.set


def test_a_sessions_turns_run_one_at_a_time_in_order(daemon):
    session, first, release = occupy(daemon)
    later = [daemon.submit(session, f"prompt {number}") for number in range(3)]
    assert daemon.status()["queue"] == {"running": 1, "waiting": 3}
    release()
    turns = [first.finish(), *(daemon.follow(session, input_id).finish() for input_id in later)]
    assert [turn.outcome for turn in turns] == ["success"] * 4
    assert [
        request.body.count(b"prompt ") - daemon.model.requests[0].body.count(b"prompt ")
        for request in daemon.model.requests
    ] == [0, 1, 2, 3]
    assert b"prompt 0" in daemon.model.requests[1].body


def test_no_route_passes_the_limit_and_a_full_queue_answers_429(daemon):
    (busy, first, release_first), (_, second, release_second) = occupy(daemon), occupy(daemon)
    primed, plain = daemon.session(), daemon.session()
    daemon.primed(primed)
    streamed = daemon.begin(primed)
    streamed.until("input_stored")
    waiting = [
        (plain, daemon.submit(plain)),
        (busy, daemon.submit(busy, aside=True)),
        (plain, daemon.call("POST", f"/v1/sessions/{plain}/steer", {"text": "also"})["input_id"]),
    ]
    assert daemon.status()["queue"] == {"running": 2, "waiting": 4}
    for route, headers in [("turns", {}), ("turns", {"Accept": "text/event-stream"}), ("steer", {})]:
        status, refusal = daemon.request("POST", f"/v1/sessions/{busy}/{route}", {"text": "more"}, headers)
        assert (status, refusal["error"]["type"]) == (429, "queue_full")
    assert len(daemon.model.requests) == 2
    release_first()
    release_second()
    turns = [first, second, streamed, *(daemon.follow(*turn) for turn in waiting)]
    assert {turn.finish().outcome for turn in turns} == {"success"}


def test_a_key_finds_its_turn_while_it_waits_and_after_it_has_run(daemon):
    session, running, release = occupy(daemon)
    submit = lambda: [daemon.submit(session, idempotency_key=key) for key in "abc"]  # noqa: E731
    waiting = submit()
    assert (submit(), daemon.status()["queue"]["waiting"]) == (waiting, 3)
    release()
    running.finish()
    daemon.follow(session, waiting[-1]).finish()
    assert (submit(), len(daemon.model.requests)) == (waiting, 4)


def test_each_key_runs_once_in_whatever_order_the_keys_sort_and_across_a_restart(daemon):
    session, chance, first = daemon.session(), random.Random(0), {}
    keys = ["0", "Z", "a", "a\x00b", "é", "\uffff", "😀"]
    for _ in range(2):
        for key in chance.choices(keys, k=8) + sorted(first, reverse=True):
            input_id = daemon.turn(session, idempotency_key=key).input_id
            assert first.setdefault(key, input_id) == input_id
        daemon.restart()
        assert daemon.turn(session, idempotency_key=max(first)).input_id == first[max(first)]
    assert len(daemon.model.requests) == len(first)


def test_cancelling_a_queued_turn_leaves_the_running_one(daemon):
    session, running, release = occupy(daemon)
    queued = daemon.submit(session, "never mind")
    cancel = f"/v1/sessions/{session}/cancel"
    assert daemon.call("POST", cancel, {"input_id": queued}) == {"cancelled": True, "input_id": queued}
    assert daemon.follow(session, queued).finish().outcome == "cancelled"
    assert " exit=130 " in daemon.ttft(queued)
    release()
    assert running.finish().outcome == "success"
    assert daemon.call("POST", cancel) == {"cancelled": False, "input_id": None}
    daemon.turn(session)
    assert b"never mind" not in daemon.model.requests[-1].body


def test_cancelling_the_running_turn_lets_the_next_one_run(daemon):
    session, running, _ = occupy(daemon)
    queued = daemon.submit(session)
    assert daemon.call("POST", f"/v1/sessions/{session}/cancel")["input_id"] == running.input_id
    assert (running.finish().outcome, running.text) == ("cancelled", "one ")
    assert daemon.follow(session, queued).finish().outcome == "success"


def test_a_client_that_goes_away_cancels_nothing(daemon):
    session, running, release = occupy(daemon)
    queued = daemon.begin(session)
    queued.until("input_stored")
    running.close()
    queued.close()
    assert daemon.status()["queue"] == {"running": 1, "waiting": 1}
    release()
    assert daemon.follow(session, running.input_id).finish().text == "one two"
    assert daemon.follow(session, queued.input_id).finish().outcome == "success"
