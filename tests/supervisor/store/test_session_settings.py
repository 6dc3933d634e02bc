import sqlite3
from contextlib import closing


def started(daemon, session):
    payload = daemon.turn(session, env={"HB_PERMISSION_MODE": "full"}).payloads("run_started")[0]
    return payload["model"], payload["permission_mode"]


def test_a_kept_model_and_mode_outlast_a_fork_and_a_rebuilt_database(daemon):
    early, late = daemon.session(), daemon.session()
    first = daemon.turn(late).input_id
    for session in (early, late):
        path = f"/v1/sessions/{session}"
        daemon.call("PATCH", path, {"model": "openai/kept", "max_permission_mode": "ask"})
        assert daemon.call("PATCH", path, {"max_permission_mode": "full"})["max_permission_mode"] == "ask"
        assert daemon.request("PATCH", path, {"model": "no/such"})[0] == 400
        assert started(daemon, session) == ("openai/kept", "ask")
    fork = daemon.call("POST", f"/v1/sessions/{late}/fork", {"before": first})["session_id"]
    daemon.stop()
    for file in daemon.home.glob("hotbed.db*"):
        file.unlink()
    daemon.start()
    assert {started(daemon, session) for session in (early, late, fork)} == {("openai/kept", "ask")}


def test_a_session_that_was_stored_without_a_limit_takes_its_first_turns_mode(daemon):
    daemon.turn(session := daemon.session(), permission_mode="read-only")
    daemon.stop()
    with closing(sqlite3.connect(daemon.home / "hotbed.db")) as database:
        database.executescript("UPDATE sessions SET max_permission_mode = NULL")
    assert started(daemon.start(), session)[1] == "read-only"


def test_a_title_given_before_the_first_turn_outlasts_a_rebuilt_database_and_the_fast_model(daemon):
    used, unused = daemon.session(), daemon.session()
    for session in (used, unused):
        daemon.call("PATCH", f"/v1/sessions/{session}", {"title": "Mine"})
    daemon.turn(used)
    daemon.stop()
    for file in daemon.home.glob("hotbed.db*"):
        file.unlink()
    daemon.start()
    for _ in "12":  # the second waits for the fast model's title
        daemon.turn(unused, settings={"fast_model": "openai/fast"})
    assert [row["title"] for row in daemon.call("GET", "/v1/sessions")["sessions"]] == ["Mine", "Mine"]
