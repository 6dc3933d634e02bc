"""A home that release 0.1.0 wrote opens whole, however its migration goes."""

import signal
import sqlite3
from contextlib import closing

import pytest

from supervisor.store.migrations import VERSION
from tests.supervisor.store.released_home import assert_forks_outlive_their_source, assert_whole, restore
from tests.support.daemon import fault_env


@pytest.fixture
def old(unstarted, tmp_path):
    daemon = unstarted(**fault_env(tmp_path))
    restore(daemon)
    return daemon


def query(daemon, statement):
    with closing(sqlite3.connect(daemon.home / "hotbed.db")) as database:
        return database.execute(statement).fetchall()


def test_a_released_home_opens_whole(old, model):
    assert_whole(old.start(), model)
    assert query(old, "PRAGMA user_version") == [(VERSION,)]


def test_each_migration_that_is_killed_before_it_commits_changes_nothing(old, model, tmp_path):
    turns = query(old, "SELECT * FROM turns")
    for number in range(2, VERSION + 1):
        (switch := tmp_path / f"killed_in_migration_{number}").touch()
        assert old.cli("serve").returncode == -signal.SIGKILL
        assert query(old, "PRAGMA user_version") == [(number - 1,)]
        assert query(old, "SELECT * FROM turns") == turns
        switch.unlink()
    assert_whole(old.start(), model)


def test_a_kill_between_a_forks_new_log_and_its_index_loses_nothing(old, model, tmp_path):
    (switch := tmp_path / "killed_after_fork_rewrite").touch()
    before = old.log_path("fork").read_bytes()
    assert old.cli("serve").returncode == -signal.SIGKILL
    assert old.log_path("fork").read_bytes() != before
    switch.unlink()
    assert_whole(old.start(), model)


def test_released_forks_get_their_own_spilled_output_when_the_database_is_rebuilt(old, model):
    (old.home / "hotbed.db").unlink()
    assert_forks_outlive_their_source(old.start(), model)


def test_released_turns_have_their_tokens_and_an_unknown_cost_also_after_a_rebuild(old):
    def sessions():
        groups = old.call("GET", "/v1/usage?by=session")["groups"]
        return {
            group["key"]: (group["usage"]["input_tokens"], group["usage"]["cost_usd"]) for group in groups
        }

    old.start()
    migrated = {name: used for name, used in sessions().items() if name != "killed"}  # whose queue still runs
    assert migrated and all(tokens > 0 and cost is None for tokens, cost in migrated.values())
    old.stop()
    for path in old.home.glob("hotbed.db*"):
        path.unlink()
    old.start()
    assert migrated.items() <= sessions().items()
