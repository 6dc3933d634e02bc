"""Standbys and the fork server: when they are used, their bounds, and their recovery."""

import itertools
import os
import signal

import psutil
import pytest

from hotbed.scripted import Reply
from tests.support.daemon import KEY, afresh, all_end, eventually, fault_env, held, shared_daemon
from tests.support.fixtures import for_the_module

shared = for_the_module(shared_daemon, HB_STANDBY_MAX=2)


@pytest.fixture
def daemon(shared, workspace):
    yield afresh(shared, workspace)
    for session in shared.call("GET", "/v1/sessions")["sessions"]:  # or it may be primed during the next test
        shared.call("DELETE", f"/v1/sessions/{session['session_id']}")


def pool(daemon):
    return daemon.status()["pool"]


def primed_sessions(daemon):
    return [standby["session_id"] for standby in pool(daemon)["standbys"] if standby["session_id"]]


def warm(daemon):
    """Until one blank of each kind is ready: none on its way, and no spare from a rush."""

    def settled():
        blanks = [standby for standby in pool(daemon)["standbys"] if not standby["session_id"]]
        kinds = {(blank["in_process"], blank["forked"]) for blank in blanks if blank["ready"]}
        return len(kinds) == len(blanks) and any(in_process for in_process, _ in kinds)

    eventually(lambda: settled() and daemon.request("GET", "/healthz")[0] == 200)


def how_it_started(daemon, turn):
    assert turn.outcome == "success", turn.events[-1]
    fields = dict(field.split("=", 1) for field in daemon.ttft(turn.input_id).split()[1:])
    return fields["start"], fields.get("miss")


def primed_session(daemon, **body):
    session = daemon.session(**body)
    daemon.primed(session)
    warm(daemon)
    return session


def never_asked(model):
    """This provider is not asked for its window, so every connection is a runner's."""
    return {"HB_MODEL": "scripted/scripted", "SCRIPTED_BASE_URL": f"{model.url}/v1"}


def test_priming_opens_the_connection_and_sends_nothing_and_the_turn_uses_both(daemon, model):
    env = never_asked(model)
    session = daemon.session(env=env)
    for number in range(2):
        standby = daemon.primed(session)
        model.wait_for_connections(number + 1)
        assert len(model.requests) == number
        turn = daemon.turn(session, env=env)
        assert how_it_started(daemon, turn) == ("primed", None)
        assert turn.payloads("run_started")[0]["runner_pid"] == standby["pid"]
        assert model.requests[-1].connection == number + 1


def test_another_model_is_a_miss(daemon):
    turn = daemon.turn(primed_session(daemon), settings={"model": "openai/other"})
    assert how_it_started(daemon, turn) == ("blank", "settings_changed")
    assert b'"model":"other"' in daemon.model.requests[0].body


def test_another_key_is_a_miss(daemon, model):
    url = {"OPENAI_BASE_URL": f"{model.url}/v1"}
    session = primed_session(daemon, env=url | {"OPENAI_API_KEY": KEY})
    turn = daemon.turn(session, env=url | {"OPENAI_API_KEY": KEY + "new"})
    assert how_it_started(daemon, turn) == ("blank", "settings_changed")
    assert model.requests[0].headers["Authorization"] == f"Bearer {KEY}new"


@pytest.mark.parametrize("before", [None, "Use spaces."])
def test_changed_instructions_are_a_miss(daemon, workspace, before):
    if before:
        (workspace / "AGENTS.md").write_text(before)
    session = primed_session(daemon)
    (workspace / "AGENTS.md").write_text("Use tabs!!!")
    assert how_it_started(daemon, daemon.turn(session)) == ("blank", "files_changed")
    assert b"Use tabs!!!" in daemon.model.requests[0].body
    assert b"Use spaces." not in daemon.model.requests[0].body


def test_a_standby_never_misses_what_the_log_gained(daemon):
    session = primed_session(daemon)
    daemon.model.say(reply := held("first ", "answer"))
    first = daemon.begin(session, settings={"standby": False})  # leaves the standby waiting
    first.until("output_delta")
    second = daemon.begin(session)
    second.until("input_stored")
    reply.hold.set()
    first.finish()
    assert how_it_started(daemon, second.finish())[1] == "log_changed"
    assert b"first answer" in daemon.model.requests[1].body


def test_shell_noise_is_no_miss_but_reaches_the_tools(daemon):
    env = {"PATH": os.environ["PATH"], "SHLVL": "1", "OLDPWD": "/", "COLOUR": "red"}
    session = primed_session(daemon, env=env)
    daemon.model.say(Reply(calls=[("bash", {"command": "echo $COLOUR"})]))
    turn = daemon.turn(session, env=env | {"SHLVL": "3", "OLDPWD": "/tmp", "COLOUR": "blue"})
    assert how_it_started(daemon, turn) == ("primed", None)
    assert turn.results[0]["result"].strip() == "blue"


@pytest.mark.parametrize("name", ["openai/scripted", "anthropic/scripted"])
def test_every_kind_of_start_sends_the_same_bytes(daemon, workspace, name):
    (workspace / "AGENTS.md").write_text("Be brief.")
    env = {"ANTHROPIC_API_KEY": KEY}
    source = daemon.session(model=name, env=env)
    daemon.model.say(Reply("Looking.", calls=[("read", {"path": "AGENTS.md"})]))
    daemon.turn(source, env=env)
    daemon.model.requests.clear()
    cases = [
        ("primed", {}),
        ("blank", {}),
        ("fork", {"standby": False}),
        ("fork", {"standby": False, "harness_in_process": False}),
        ("exec", {"standby": False, "fork_server": False}),
    ]
    for start, settings in cases:
        session = daemon.call("POST", f"/v1/sessions/{source}/fork", {"session_id": "twin"})["session_id"]
        if start == "primed":
            daemon.call("POST", f"/v1/sessions/{session}/prewarm", {"env": env})
            daemon.primed(session)
        warm(daemon)
        turn = daemon.turn(session, "again", settings=settings, env=env)
        assert how_it_started(daemon, turn)[0] == start
        daemon.call("DELETE", f"/v1/sessions/{session}")
    assert len(daemon.model.requests) == len(cases)
    assert len({request.body for request in daemon.model.requests}) == 1


def test_the_least_recently_used_standby_goes_first(daemon):
    first, second = primed_session(daemon), primed_session(daemon)
    evicted = daemon.primed(second)["pid"]
    daemon.call("POST", f"/v1/sessions/{first}/prewarm")
    third = daemon.session()
    assert primed_sessions(daemon) == [first, third]
    all_end([evicted])


def test_a_standby_expires_and_the_blank_one_stays(serve):
    daemon = serve(HB_STANDBY_TTL_MS=200)
    session = daemon.session()
    eventually(lambda: not primed_sessions(daemon))
    warm(daemon)
    assert how_it_started(daemon, daemon.turn(session)) == ("blank", "expired")


def test_unfinished_priming_serves_a_prompt_and_is_cancelled_at_exit(serve, model, tmp_path):
    (tmp_path / "endless_priming").touch()
    daemon = serve(**fault_env(tmp_path), **never_asked(model))
    session = daemon.session()
    model.wait_for_connections(1)
    assert [s["ready"] for s in pool(daemon)["standbys"] if s["session_id"]] == [False]
    assert how_it_started(daemon, daemon.turn(session)) == ("primed", None)
    assert model.requests[0].connection == 1
    model.wait_for_connections(2)
    family = [process.pid for process in daemon.descendants()]
    assert daemon.stop() == 0
    all_end(family)
    assert not os.listdir(daemon.home / "processes")


def test_a_dead_model_connection_is_reopened_without_a_retry(daemon, model):
    caller = {"env": never_asked(model), "settings": {"max_retries": 0}}
    session = primed_session(daemon, **caller)
    model.wait_for_connections(1)
    model.drop_connections()
    assert how_it_started(daemon, daemon.turn(session, **caller)) == ("primed", None)
    assert [request.connection for request in model.requests] == [2]


def test_a_killed_standby_is_replaced(daemon):
    session = primed_session(daemon)
    os.kill(killed := daemon.primed(session)["pid"], signal.SIGKILL)
    eventually(lambda: daemon.primed(session)["pid"] != killed)
    assert how_it_started(daemon, daemon.turn(session)) == ("primed", None)


def test_a_session_created_while_the_pool_backs_off_is_primed_afterwards(daemon):
    warm(daemon)
    daemon.stderr.clear()
    os.kill(next(s["pid"] for s in pool(daemon)["standbys"] if not s["session_id"]), signal.SIGKILL)
    daemon.logged("standby_died")
    assert how_it_started(daemon, daemon.turn(primed_session(daemon))) == ("primed", None)


def test_a_standby_that_dies_as_it_is_chosen_costs_nothing(daemon):
    session = primed_session(daemon)
    os.kill(pid := daemon.primed(session)["pid"], signal.SIGSTOP)
    turn = daemon.begin(session)
    turn.until("run_claimed")
    os.kill(pid, signal.SIGKILL)
    assert how_it_started(daemon, turn.finish()) == ("fork", "standby_died")
    assert len(daemon.model.requests) == 1


def test_a_stopped_standby_is_ended_by_the_watchdog(daemon):
    settings = {"first_event_timeout_ms": 200}
    session = primed_session(daemon, settings=settings)
    os.kill(pid := daemon.primed(session)["pid"], signal.SIGSTOP)
    assert daemon.turn(session, settings=settings).outcome == "first_event_timeout"
    all_end([pid])
    assert daemon.turn(session).outcome == "success"


def test_the_fork_server_has_no_second_thread_to_make_forking_unsafe(daemon):
    warm(daemon)
    assert psutil.Process(pool(daemon)["fork_server"]["pid"]).num_threads() == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_losing_the_fork_server_fails_no_turn(daemon, number):
    daemon.model.say(reply := held())
    running = daemon.begin(primed_session(daemon))
    running.until("output_delta")
    os.kill(lost := pool(daemon)["fork_server"]["pid"], number)
    settings = {"standby": False, "first_event_timeout_ms": 20_000}
    assert daemon.turn(daemon.session(settings=settings), settings=settings).outcome == "success"
    reply.hold.set()
    assert running.finish().outcome == "success"
    all_end([lost])
    warm(daemon)
    assert how_it_started(daemon, daemon.turn(daemon.session(), settings=settings))[0] == "fork"


def test_programs_that_cannot_start_are_retried_ever_more_slowly(unstarted, tmp_path):
    (tmp_path / "failed_start").touch()
    daemon = unstarted(**fault_env(tmp_path)).start(ready=False)
    eventually(lambda: pool(daemon)["fork_server"]["restarts"] >= 5)
    starts = [line.split() for line in (tmp_path / "starts").read_text().splitlines()]
    times = [float(at) for program, at in starts if program == "runner.fork_server"]
    assert all(b - a > 0.045 * 2**n for n, (a, b) in enumerate(itertools.pairwise(times)))
    assert len(starts) - len(times) <= len(times) + 5
    assert daemon.request("GET", "/healthz")[0] == 503
    session = daemon.session()
    assert daemon.turn(session).outcome == "runner_died"
    (tmp_path / "failed_start").unlink()
    assert daemon.turn(session).outcome == "success"


def test_a_runner_of_another_build_refuses_the_turn(daemon):
    settings = {"standby": False, "fork_server": False}
    (switch := daemon.switches / "other_build").touch()
    try:
        turn = daemon.turn(daemon.session(), settings=settings)
    finally:
        switch.unlink()
    assert turn.outcome == "build_mismatch"
    assert "hotbed stop" in turn.events[-1]["payload"]["message"]
    assert not daemon.model.requests


def test_many_turns_leak_no_descriptor_process_or_registry_entry(serve, model, tmp_path):
    daemon = serve(**fault_env(tmp_path))
    session = daemon.session()

    def holdings():
        server = psutil.Process(pool(daemon)["fork_server"]["pid"])
        processes = len(daemon.descendants())  # zombies count
        entries = len(os.listdir(daemon.home / "processes"))
        return psutil.Process(daemon.process.pid).num_fds(), server.num_fds(), processes, entries

    def one_round():
        for in_process in (False, True):
            settings = {"harness_in_process": in_process, "standby": in_process}
            assert daemon.turn(session, "segfault at run_started", settings=settings).outcome == "runner_died"
            model.say(Reply(calls=[("bash", {"command": "sleep 600 &"})]))
            assert daemon.turn(session, settings=settings).outcome == "success"
        daemon.primed(session)
        warm(daemon)

    for _ in range(2):  # some databases and sockets are opened only after their first use
        one_round()
    before = holdings()
    for _ in range(8):
        one_round()
    # A leak would cost at least one for each round. A database that a timer opens late is none.
    eventually(lambda: all(now - then < 4 for now, then in zip(holdings(), before, strict=True)))


def test_a_rush_leaves_the_daemon_healthy_and_the_pool_as_it_was(serve):
    daemon = serve(HB_STANDBY_MAX=2)
    sessions = [daemon.session() for _ in range(6)]
    for _ in range(3):
        turns = [daemon.begin(session) for session in sessions]
        assert daemon.request("GET", "/healthz")[0] == 200
        assert [turn.finish().outcome for turn in turns] == ["success"] * 6
    daemon.turn(sessions[0])
    daemon.primed(sessions[0])
    eventually(lambda: len(daemon.descendants()) == 4)  # the fork server, a blank and two primed
