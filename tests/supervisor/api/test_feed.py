"""The feed of all sessions, and resuming it and a session's stream."""

import contextlib
import json
import random
import signal
import sqlite3
import subprocess

import pytest

import hotbed
from hotbed.scripted import Reply
from supervisor.sessions.feed_batches import DELTAS
from tests.e2e.agent.user import bash, gate, write
from tests.support.daemon import HOTBED, held, running_daemon
from tests.support.fixtures import for_the_module

shared = for_the_module(running_daemon, HB_FEED_MAX_BYTES=1 << 20)


def resumed(daemon, target, last_id):
    return contextlib.closing(daemon.stream("GET", target, headers={"Last-Event-ID": str(last_id)}))


def take(stream, count):
    return [event for _, event in zip(range(count), stream, strict=False)]


def states(events):
    return [event["payload"]["state"] for event in events if event["event_type"] == "session_state"]


def test_the_feed_has_every_event_and_state_and_resumes_and_filters_from_any_position(shared, workspace):
    with contextlib.closing(shared.stream("GET", "/v1/events")) as feed:
        asking, other = shared.session(workspace=str(workspace), permission_mode="ask"), shared.session()
        shared.model.say(Reply(calls=[write("a")]), Reply(["a ", "b ", "c"]), "a secret recipe")
        first = shared.submit(asking, approvals="wait")
        feed.until("session_state", state="waiting")
        (request,) = feed.payloads("permission_request")
        shared.call("POST", f"/v1/sessions/{asking}/permissions/{request['request_id']}", {"allow": True})
        feed.until("session_state", state="unseen", outcome="success")
        turns = shared.follow(asking, first).finish(), shared.turn(other)
        shared.call("PATCH", f"/v1/sessions/{other}", {"model": "openai/other"})
        feed.until("session_changed")
        events, ids = list(feed.events), list(feed.ids)
        for turn in turns:
            assert [event for event in events if event["input_id"] == turn.input_id] == turn.events
        own = [event for event in events if event["session_id"] == asking]
        assert own[0]["event_type"] == "session_created"
        assert states(own) == ["running", "waiting", "running", "unseen", "idle"]

        for index in random.Random(0).sample(range(len(ids) - 1), 8):
            with resumed(shared, "/v1/events", ids[index]) as again:
                assert take(again, len(ids) - index - 1) == events[index + 1 :]
        filters = {
            f"session_id={asking},nobody": own[1:],
            f"workspace={workspace.parent}": own[1:],
            "event_type=run_completed": [turn.events[-1] for turn in turns],
            "deltas=false": [event for event in events[1:] if event["event_type"] not in DELTAS],
        }
        for query, expected in filters.items():
            with resumed(shared, f"/v1/events?{query}", ids[0]) as some:
                assert take(some, len(expected)) == expected
        assert "nonsense" in shared.request("GET", "/v1/events?event_type=nonsense")[1]["error"]["message"]

        shared.call("DELETE", f"/v1/sessions/{other}")
        assert feed.until("session_removed")["session_id"] == other
    assert not any(b"secret recipe" in path.read_bytes() for path in shared.home.glob("feed.db*"))


def test_a_reader_that_stops_holds_up_nobody_and_is_told_when_its_position_has_expired(shared):
    with hotbed.Client(env=shared.env) as client, contextlib.closing(client.events()) as stalled:
        start = stalled.position
        for _ in range(8):
            shared.model.say(Reply(["x" * 20_000] * 50))
            assert shared.turn(shared.session()).outcome == "success"
        positions = []
        with pytest.raises(hotbed.HotbedError, match="no longer kept"):
            positions.extend(stalled.position for _ in stalled)
        assert positions == list(range(start + 1, stalled.position + 1))
        assert shared.request("GET", f"/v1/events?after={2**53}")[0] == 410
        assert next(client.events(after=0, types="run_completed")).payload["status"] == "success"
    assert (shared.home / "feed.db").stat().st_size < 4 << 20


def test_a_sessions_stream_resumes_among_events_that_follow_a_terminal_one(shared, workspace):
    hook = {"event": '"turn_end"', "command": json.dumps(gate()), "background": "true"}
    config = shared.home / "config.toml"
    config.write_text("[[hooks]]\n" + "".join(f"{key} = {value}\n" for key, value in hook.items()))
    session = shared.session(workspace=str(workspace), permission_mode="full")
    target = f"/v1/sessions/{session}/events"
    shared.model.say("first", reply := held())
    with contextlib.closing(shared.stream("GET", target)) as whole:
        shared.turn(session)
        shared.submit(session)
        whole.until("output_delta", delta="one ")
        (workspace / "go").touch()
        whole.until("hook")  # the first turn's, in the middle of the second
        reply.hold.set()
        whole.until("hook")
    config.unlink()
    shared.turn(session)
    for index, last_id in enumerate(whole.ids):
        with resumed(shared, target, last_id) as again:
            *rest, following = take(again, len(whole.ids) - index)
        assert sorted(map(json.dumps, rest)) == sorted(map(json.dumps, whole.events[index + 1 :]))
        assert following["sequence"] == 1
    assert len(whole.ids) == len(whole.events)


def test_the_client_follows_through_a_crash_that_the_feed_had_not_caught_up_with(unstarted, model, workspace):
    daemon = unstarted(HB_KEEP_ALIVE_MS=20).start()
    feed = hotbed.Client(env=daemon.env).events()
    early = daemon.session(permission_mode="full")
    model.say(Reply(calls=[bash(gate("never"))]))
    cut_short = daemon.begin(early)
    cut_short.until("tool_call")
    queued = daemon.submit(early)
    events = [next(feed) for _ in range(3)]
    _, quiet = daemon.open("GET", "/v1/events?session_id=nobody", None, {})
    assert b": keep-alive\n" in (quiet.readline(), quiet.readline())
    quiet.close()

    with contextlib.closing(sqlite3.connect(daemon.home / "feed.db")) as blocking:
        blocking.execute("BEGIN IMMEDIATE")  # so that nothing more is stored
        late = daemon.session()
        finished = daemon.turn(late)
        daemon.stop(signal.SIGKILL)
    cut_short.close()
    daemon.start()
    while not (events[-1].event_type == "session_state" and queued in ended(events)):
        events.append(next(feed))
    feed.close()

    for session, input_id in ((early, cut_short.input_id), (early, queued), (late, finished.input_id)):
        expected = daemon.follow(session, input_id).finish().events
        got = [(event.sequence, event.payload) for event in events if event.input_id == input_id]
        assert got == [(event["sequence"], event["payload"]) for event in expected]
    assert [event.session_id for event in events if event.event_type == "session_created"] == [early, late]
    assert states(event._asdict() for event in events if event.session_id == early)[:2] != ["running"] * 2

    command = [*HOTBED, "events", "--json", "--after", str(feed.position), "--type", "session_created"]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as cli:
        created = daemon.session()
        assert json.loads(cli.stdout.readline())["session_id"] == created
        cli.kill()


def test_positions_outlast_a_stop_and_a_reboot_but_not_a_power_cut(daemon):
    def position():
        with contextlib.closing(hotbed.Client(env=daemon.env).events()) as feed:
            return feed.position

    def start_in_another_boot():
        with contextlib.closing(sqlite3.connect(daemon.home / "feed.db")) as store, store:
            store.execute("UPDATE state SET open_in_boot = 'an earlier one' WHERE open_in_boot != ''")
        daemon.start()

    first, turn = position(), daemon.turn(daemon.session())
    daemon.stop(signal.SIGTERM)
    start_in_another_boot()
    with resumed(daemon, "/v1/events", first) as feed:
        assert feed.until("run_completed") == turn.events[-1]
    last = position()
    daemon.stop(signal.SIGKILL)
    start_in_another_boot()
    assert daemon.request("GET", f"/v1/events?after={last}")[0] == 410


def ended(events):
    return {event.input_id for event in events if event.event_type == "run_completed"}
