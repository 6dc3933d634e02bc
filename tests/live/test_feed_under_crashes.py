"""A reader of the feed misses and repeats nothing while a busy daemon is killed, stopped and restarted."""

import contextlib
import itertools
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import hotbed
from hotbed.scripted import Reply, ScriptedModel
from tests.e2e.agent.user import bash
from tests.support.daemon import TERMINAL, Daemon, clean_env, eventually

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]
ROUNDS = 15


def answer(request):
    if request.tool_results:
        return Reply(["word "] * 10, pace_s=0.002)
    return Reply("Looking.", calls=[bash("true")])


def test_the_feed_agrees_with_every_turns_own_events(tmp_path, workspace):
    chance, accepted, events, done = random.Random(0), [], [], threading.Event()

    def send_turns(daemon):
        while not done.is_set():
            with contextlib.suppress(hotbed.HotbedError, OSError):
                session = hotbed.Client(env=daemon.env, autostart=False).session(workspace=workspace)
                accepted.extend((session.id, session.submit("go")) for _ in range(2))
                session.attach(accepted[-1][1]).wait()
            done.wait(0.02)

    def read(feed):
        for event in feed:
            events.append(event)
            if event.session_id == "last":
                break
        feed.close()

    with ScriptedModel(answer) as model, ThreadPoolExecutor() as threads:
        daemon = Daemon(clean_env(tmp_path, model), workspace)
        with contextlib.closing(daemon.start()):
            reading = threads.submit(read, hotbed.Client(env=daemon.env).events())
            senders = [threads.submit(send_turns, daemon) for _ in range(3)]
            try:
                for _ in range(ROUNDS):
                    enough = len(accepted) + chance.randint(3, 12)
                    eventually(lambda: len(accepted) >= enough)  # noqa: B023
                    if (way := chance.choice([signal.SIGKILL] * 3 + [signal.SIGTERM, None])) is None:
                        assert daemon.cli("restart").returncode == 0
                    else:
                        daemon.restart(way)
            finally:
                done.set()
                for sender in senders:
                    sender.result()
                eventually(lambda: not any(daemon.status()["queue"].values()))
                own = {input_id: daemon.follow(session, input_id).finish() for session, input_id in accepted}
                daemon.session(session_id="last")
            reading.result()
            sessions = {
                each["session_id"] for each in daemon.call("GET", "/v1/sessions?limit=1000")["sessions"]
            }

    created = [event.session_id for event in events if event.event_type == "session_created"]
    assert sorted(created) == sorted(sessions)
    for input_id in {event.input_id for event in events if event.input_id} | own.keys():
        got = [event for event in events if event.input_id == input_id]
        assert all(first.sequence < second.sequence for first, second in itertools.pairwise(got))
        assert sum(event.event_type in TERMINAL for event in got) == 1
        if input_id in own:  # the feed may also have what the log lost in a crash
            logged = {(event["sequence"], event["event_type"]) for event in own[input_id].events}
            assert logged <= {(event.sequence, event.event_type) for event in got}
    states = {
        event.session_id: event.payload["state"] for event in events if event.event_type == "session_state"
    }
    assert set(states.values()) <= {"idle", "unseen"}
