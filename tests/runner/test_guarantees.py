"""What hosting the harness in-process must not lose, each shown by a fault, in both modes."""

import os
import signal

import psutil
import pytest

from hotbed.scripted import Reply
from tests.support.daemon import (
    alive,
    all_end,
    eventually,
    fault_env,
    held,
    shared_daemon,
    start_stragglers,
)
from tests.support.fixtures import for_each_test


@pytest.fixture(scope="module", params=["1", "0"], ids=["in_process", "child"])
def mode(request):
    return {"HB_HARNESS_IN_PROCESS": request.param}


@pytest.fixture(scope="module")
def shared(mode, tmp_path_factory):
    with shared_daemon(tmp_path_factory.mktemp("guarantees"), **mode) as daemon:
        yield daemon


daemon = for_each_test()


def goes_on(daemon, session, remembering):
    assert daemon.turn(session, "and now?").outcome == "success"
    assert remembering.encode() in daemon.model.requests[-1].body


def processes_of(turn):
    started = turn.until("run_started")["payload"]
    return {"runner": started["runner_pid"], "host": started["harness_pid"]}


def was_logged(daemon, text):
    return eventually(lambda: any(text in line for line in daemon.stderr))


@pytest.mark.parametrize("moment", ["start", "output_delta"])
@pytest.mark.parametrize(
    ("fault", "cause"), [("exit", "code 0"), ("segfault", "signal 11"), ("oom", "signal 9")]
)
def test_a_death_costs_that_turn_and_no_other(daemon, fault, cause, moment):
    daemon.model.say(reply := held())
    bystander = daemon.begin(daemon.session())
    bystander.until("output_delta")
    session = daemon.session()
    turn = daemon.turn(session, f"{fault} at {moment}")
    assert turn.outcome == "runner_died"
    assert cause in turn.events[-1]["payload"]["message"]
    assert " exit=1 " in daemon.ttft(turn.input_id)
    reply.hold.set()
    assert (bystander.finish().outcome, bystander.text) == ("success", "one two")
    goes_on(daemon, session, f"{fault} at {moment}")


def test_an_error_while_taking_the_request_ends_the_turn_without_a_watchdog(daemon):
    session = daemon.session()
    turn = daemon.turn(session, "throw at start", settings={"first_event_timeout_ms": 10_000})
    assert turn.outcome == "runner_died"
    was_logged(daemon, "injected error")
    goes_on(daemon, session, "throw at start")


@pytest.mark.parametrize(
    ("victim", "number"), [("runner", signal.SIGKILL), ("host", signal.SIGKILL), ("host", signal.SIGUSR1)]
)
def test_a_turn_that_dies_takes_its_tools_with_it(daemon, victim, number):
    turn, tools = start_stragglers(daemon, daemon.model, daemon.session(), "exit_on_usr1 at start")
    pids = processes_of(turn)
    os.kill(pids[victim], number)
    assert turn.finish().outcome == "runner_died"
    all_end([*tools, *pids.values()])


@pytest.mark.parametrize(
    ("fault", "logged"), [("throw", "error_after_turn"), ("segfault", "runner_died_after_turn")]
)
def test_an_error_after_the_terminal_event_is_only_logged(daemon, fault, logged):
    session = daemon.session()
    turn = daemon.turn(session, f"{fault} at compaction")
    assert turn.outcome == "success"
    eventually(lambda: any(logged in line and turn.input_id in line for line in daemon.stderr))
    assert daemon.follow(session, turn.input_id).finish().events == turn.events
    goes_on(daemon, session, "[scripted] Done.")


def test_a_second_terminal_event_is_dropped(daemon):
    session = daemon.session()
    turn = daemon.turn(session, "second_ending at run_completed")
    all_end([turn.payloads("run_started")[0]["runner_pid"]])
    assert daemon.follow(session, turn.input_id).finish().outcome == "success"


def test_a_hang_after_the_terminal_event_does_not_hold_up_the_session(daemon):
    session = daemon.session()
    assert daemon.turn(session, "linger at compaction").outcome == "success"
    goes_on(daemon, session, "[scripted] Done.")


@pytest.mark.parametrize("moment", ["start", "output_delta"])
def test_what_is_written_to_stdout_goes_to_the_log_and_not_the_stream(daemon, moment):
    daemon.stderr.clear()
    turn = daemon.turn(daemon.session(), f"noise at {moment}")
    assert (turn.outcome, turn.text) == ("success", "[scripted] Done.")
    was_logged(daemon, "stray print")
    was_logged(daemon, "stray write")
    assert "forged" not in str(turn.events)
    assert all(line.startswith("[ttft] ") for line in daemon.stdout)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("target", ["runner", "host"])
def test_a_stop_signal_waits_for_the_turn(daemon, target, number):
    daemon.model.say(reply := held())
    turn = daemon.begin(daemon.session())
    pids = processes_of(turn)
    turn.until("output_delta")
    os.kill(pids[target], number)
    reply.hold.set()
    assert (turn.finish().outcome, turn.text) == ("success", "one two")
    all_end(pids.values())


def test_a_stop_signal_ends_a_standby_at_once(daemon):
    session = daemon.session()
    pid = daemon.primed(session)["pid"]
    family = [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    os.kill(pid, signal.SIGTERM)
    all_end(family)
    assert daemon.turn(session).outcome == "success"


def test_the_first_event_watchdog_ends_a_turn_stuck_in_a_blocking_call(daemon):
    settings = {"first_event_timeout_ms": 300}
    session = daemon.session(settings=settings)
    pid = daemon.primed(session)["pid"]
    turn = daemon.turn(session, "hang at start", settings=settings)
    assert (turn.outcome, turn.payloads("run_claimed")) == ("first_event_timeout", [{"start": "primed"}])
    assert "HB_FIRST_EVENT_TIMEOUT_MS" in turn.events[-1]["payload"]["message"]
    all_end([pid])
    goes_on(daemon, session, "hang at start")


@pytest.mark.parametrize("prompt", ["hang at run_started", "chatter at run_started"])
def test_the_idle_watchdog_is_reset_only_by_progress(daemon, prompt):
    daemon.model.say(held())
    turn = daemon.begin(daemon.session(), prompt, settings={"idle_timeout_ms": 200})
    pids = processes_of(turn)
    assert turn.finish().outcome == "idle_timeout"
    all_end(pids.values())


def test_the_whole_turn_watchdog_ends_a_turn_that_keeps_talking(daemon):
    daemon.model.say(Reply(["word "] * 5000, pace_s=0.01))
    turn = daemon.turn(daemon.session(), settings={"turn_timeout_ms": 300})
    assert turn.outcome == "turn_timeout"


def test_every_event_arrives_in_order_before_the_runner_exits(daemon):
    deltas = [f"{number:0100} " for number in range(3000)]
    daemon.model.say(Reply(deltas))
    turn = daemon.begin(daemon.session(), settings={"context_window": 10_000_000})
    all_end(processes_of(turn).values())  # with the client reading nothing
    assert (turn.finish().outcome, turn.text) == ("success", "".join(deltas))


def test_a_line_of_two_mebibytes_passes_in_both_directions(daemon):
    text = "é\u2028" * 420_000
    daemon.model.say(Reply(text))
    turn = daemon.turn(daemon.session(), text, settings={"context_window": 100_000_000})
    assert turn.outcome == "success"
    assert turn.text == text
    assert text.encode() in daemon.model.requests[0].body


def test_lone_surrogates_harm_neither_the_turn_nor_the_next(daemon):
    daemon.model.say(
        Reply(calls=[("bash", {"command": r"printf '\xed\xa0\xbd'"})]), Reply(["\ud83d", "\ude00", " \ud83d"])
    )
    session = daemon.session()
    turn = daemon.turn(session, "half \ud83d")
    assert (turn.outcome, turn.text) == ("success", "😀 \ufffd")
    goes_on(daemon, session, "half \ufffd")


def test_cancelling_ends_the_tools_and_keeps_the_session(daemon):
    session = daemon.session()
    turn, tools = start_stragglers(daemon, daemon.model, session, "wait for ever")
    assert daemon.call("POST", f"/v1/sessions/{session}/cancel")["cancelled"]
    assert turn.finish().outcome == "cancelled"
    assert " exit=130 " in daemon.ttft(turn.input_id)
    all_end(tools)
    goes_on(daemon, session, "wait for ever")


def test_cancelling_ends_a_stuck_harness(daemon):
    session = daemon.session()
    turn = daemon.begin(session, "hang at run_started")
    pids = processes_of(turn)
    daemon.call("POST", f"/v1/sessions/{session}/cancel")
    assert turn.finish().outcome == "cancelled"
    all_end(pids.values())


def test_the_grace_period_ends(serve, model, mode):
    daemon = serve(HB_HARNESS_IN_PROCESS_GRACE_MS=100, **mode)
    for target in ("runner", "host"):
        turn, tools = start_stragglers(daemon, model, daemon.session())
        os.kill(processes_of(turn)[target], signal.SIGTERM)
        assert turn.finish().outcome == "interrupted"
        all_end(tools)
    turn, tools = start_stragglers(daemon, model, daemon.session())
    family = [process.pid for process in daemon.descendants()]
    assert daemon.stop() == 0
    assert turn.finish().outcome == "interrupted"
    all_end(family + tools)


def test_the_daemon_drains_on_one_signal_and_is_forced_by_a_second(serve, model, mode):
    daemon = serve(**mode)
    model.say(reply := held())
    finishing = daemon.begin(session := daemon.session())
    finishing.until("output_delta")
    endless, tools = start_stragglers(daemon, model, daemon.session())
    daemon.process.terminate()
    daemon.logged("stopping")
    assert daemon.health() == 503
    daemon.submit(session, "more")
    reply.hold.set()
    assert (finishing.finish().outcome, finishing.text) == ("success", "one two")
    assert all(map(alive, tools))
    assert daemon.stop(signal.SIGINT) == 0
    assert endless.finish().outcome == "interrupted"
    assert daemon.ttft(endless.input_id)
    all_end(tools)


def test_a_harness_that_cannot_be_imported_runs_as_a_child(serve, mode, tmp_path):
    (tmp_path / "failed_import").touch()
    (tmp_path / "banner").touch()
    daemon = serve(**fault_env(tmp_path), **mode)
    turn = daemon.turn(daemon.session())
    assert (turn.outcome, turn.text) == ("success", "[scripted] Done.")
    assert not turn.payloads("run_started")[0]["harness_in_process"]
    assert " in_process=false " in daemon.ttft(turn.input_id)
    warned = ["injected import failure" in warning["message"] for warning in turn.payloads("warning")]
    assert warned == [True] * int(mode["HB_HARNESS_IN_PROCESS"])
    assert daemon.status()["pool"]["fork_server"]["restarts"] == 0
    was_logged(daemon, "a banner")
