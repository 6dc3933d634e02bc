"""A runner that is primed during the previous turn, and a request that is begun before its prompt."""

import dataclasses
import random

import msgspec
import pytest

from cache.log import LogWriter
from hotbed.protocol.frames import LiveRange
from hotbed.protocol.records import UserMessage
from runner.bootstrap import ContextReader
from tests.hotbed.protocol.test_fold import random_session
from tests.support.daemon import eventually, held, running_daemon
from tests.support.fixtures import for_each_test, for_the_module

UNPRIMED = {"standby": False}


shared = for_the_module(running_daemon)
daemon = for_each_test()


def test_catching_up_gives_the_context_of_a_whole_read_or_asks_for_one(tmp_path):
    rng, caught_up = random.Random(5), 0
    for number in range(60):
        records, expected = random_session(rng)
        writer = LogWriter.open(path := str(tmp_path / str(number)), {})
        prompts = [at for at, record in enumerate(records) if isinstance(record, UserMessage)]
        done = prompts[-1] if number % 4 else rng.randrange(len(records))
        writer.append([msgspec.json.encode(record) for record in records[:done]])
        reader = ContextReader(LiveRange(path, 0, 0, writer.end.offset))
        steps = reader.context.steps
        while done < len(records):
            batch = records[done : (done := done + rng.randint(1, 4))]
            writer.append([msgspec.json.encode(record) for record in batch])
            gained = reader.catch_up(LiveRange(path, 0, 0, writer.end.offset), turn_over=done >= len(records))
            steps += gained.steps if gained else []
        if gained:
            caught_up += 1
            assert (reader.context, steps, gained.note) == (expected, expected.steps, expected.note)
    assert 20 < caught_up < 60


@pytest.mark.parametrize("twist", ["none", "cancel", "steer", "instructions"])
def test_a_queued_turn_runs_on_the_successor_and_sends_what_an_unprimed_one_does(daemon, twist):
    model, session = daemon.model, daemon.session()
    daemon.turn(session)
    write = ("write", {"path": "AGENTS.md" if twist == "instructions" else "a.txt", "content": "Be kind."})
    first_step, last_step = held("Let me ", "see."), held()
    model.say(dataclasses.replace(first_step, calls=[write]), last_step)
    running = daemon.begin(session, permission_mode="workspace")
    running.until("output_delta")
    successor = daemon.primed(session)["pid"]
    if twist == "steer":
        steer = daemon.call("POST", f"/v1/sessions/{session}/steer", {"text": "And hurry."})["input_id"]
    first_step.hold.set()
    running.until("output_delta", delta="one ")
    if twist == "steer":  # a write of the steer's that is under way as the turn ends would be a miss
        daemon.follow(session, steer).finish()
    queued = daemon.submit(session, "next", permission_mode="workspace")
    if twist == "cancel":
        daemon.call("POST", f"/v1/sessions/{session}/cancel", {"input_id": running.input_id})
    else:
        last_step.hold.set()
    running.finish()
    last_step.hold.set()

    (started,) = daemon.follow(session, queued).finish().payloads("run_started")
    assert (started["runner_pid"], started["primed"]) == (successor, True)
    primed = model.requests[-1]
    fork = daemon.call("POST", f"/v1/sessions/{session}/fork", {"before": queued})["session_id"]
    daemon.turn(fork, "next", permission_mode="workspace", settings=UNPRIMED)
    assert model.requests[-1].body == primed.body
    assert b"Be kind." in primed.body


def test_turns_that_come_back_to_back_send_what_an_unprimed_one_does(daemon):
    model, session = daemon.model, daemon.session()
    for number in range(12):
        daemon.turn(session, f"prompt {number}")
    last = daemon.submit(session, "last")
    daemon.follow(session, last).finish()
    primed = model.requests[-1]
    fork = daemon.call("POST", f"/v1/sessions/{session}/fork", {"before": last})["session_id"]
    daemon.turn(fork, "last", settings=UNPRIMED)
    assert model.requests[-1].body == primed.body
    assert primed.body.count(b"prompt 11") == 1


def test_only_two_of_a_burst_of_turns_have_a_successor(daemon):
    replies, sessions = [held() for _ in range(4)], [daemon.session() for _ in range(4)]
    daemon.model.say(*replies)
    turns = [daemon.begin(session) for session in sessions]
    successors = lambda: [s for s in daemon.status()["pool"]["standbys"] if s["session_id"] in sessions]  # noqa: E731
    for turn in turns:
        turn.until("output_delta")
    eventually(lambda: [standby["ready"] for standby in successors()] == [True, True])
    for reply in replies:
        reply.hold.set()
    assert {turn.finish().outcome for turn in turns} == {"success"}
    eventually(lambda: len(successors()) == 4)


def test_a_hint_and_a_streaming_reply_each_let_a_request_go_ahead(daemon, workspace):
    model, session = daemon.model, daemon.session()
    daemon.turn(session, "long ago " * 5000)
    daemon.primed(session)
    (workspace / "AGENTS.md").write_text("Be kind.")  # which the hint must notice
    begun = model.begun
    daemon.call("POST", f"/v1/sessions/{session}/prewarm")
    eventually(lambda: model.begun > begun)
    assert len(model.requests) == 1
    model.say(reply := dataclasses.replace(held(), calls=[("read", {"path": "AGENTS.md"})]))
    turn = daemon.begin(session)
    eventually(lambda: model.begun > begun + 1)
    reply.hold.set()
    assert " early_upload=used" in daemon.ttft(turn.finish().input_id)
    framing = [request.headers.get("Transfer-Encoding") for request in model.requests]
    assert framing == [None, "chunked", "chunked"]
