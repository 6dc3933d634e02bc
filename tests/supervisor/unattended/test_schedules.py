"""Schedules in a real daemon."""

import contextlib
import json
import shutil
import signal
import sqlite3

import pytest

from hotbed import Client, HotbedError
from hotbed.scripted import Reply
from tests.e2e.agent.user import bash, write
from tests.support.daemon import KEY, eventually, fault_env, shared_daemon
from tests.support.fixtures import for_each_test, for_the_module
from tests.support.manual import run_opening_example
from tests.support.trees import commit_all

shared = for_the_module(shared_daemon)
daemon = for_each_test()


def client_of(daemon, **options):
    return Client(home=daemon.home, env=daemon.env, autostart=False, **options)


def add(daemon, name, **fields):
    body = {"name": name, "cron": "@yearly", "text": "hello", "workspace": str(daemon.workspace)}
    return daemon.request("POST", "/v1/schedules", body | fields)


def last_run(daemon, name, state):
    def found():
        run = daemon.call("GET", f"/v1/schedules/{name}")["last_run"]
        return run and run["state"] == state and run

    return eventually(found)


def sessions_of(daemon, name):
    return daemon.call("GET", f"/v1/sessions?metadata.schedule={name}")["sessions"]


def miss_times(home):
    """As if the daemon had been away since 2001."""
    with contextlib.closing(sqlite3.connect(home / "hotbed.db")) as database, database:
        for name, stored in database.execute("SELECT name, progress FROM schedules").fetchall():
            progress = json.dumps(json.loads(stored) | {"due_at": 1e9, "checked_at": 1e9 - 1})
            database.execute("UPDATE schedules SET progress = ? WHERE name = ?", (progress, name))


def test_the_manuals_example_runs_and_lands_in_the_inbox_and_no_key_is_stored(daemon):
    shown = run_opening_example("schedules.md", daemon)
    assert "hotbed service install" in shown
    assert "Next run  on " in shown
    run = last_run(daemon, "digest", "success")
    inbox = {each["session_id"]: each for each in daemon.call("GET", "/v1/inbox")["sessions"]}
    eventually(lambda: daemon.call("GET", f"/v1/sessions/{run['session_id']}")["state"] == "unseen")
    assert inbox[run["session_id"]]["title"].startswith("digest: ")
    assert not any(KEY.encode() in path.read_bytes() for path in daemon.home.glob("hotbed.db*"))


def test_a_run_that_waits_holds_up_the_next_until_it_ends(daemon):
    client = client_of(daemon)
    client.add_schedule("@yearly", "go", name="asks", workspace=daemon.workspace, permission_mode="ask")
    daemon.model.say(Reply(calls=[write("made")]))
    session = client.run_schedule("asks")["session_id"]
    last_run(daemon, "asks", "waiting")
    with pytest.raises(HotbedError, match="has not ended"):
        client.run_schedule("asks")
    client.remove_schedule("asks")  # and adding it again is the way to change it
    client.add_schedule("@monthly", "go", name="asks", workspace=daemon.workspace, permission_mode="ask")
    with pytest.raises(HotbedError, match="has not ended"):
        client.run_schedule("asks")
    miss_times(daemon.home)
    assert client.resume_schedule("asks")["last_run"]["session_id"] == session  # which has it look again
    client.resume(session).answer(client.approvals()[0]["request_id"], allow=True)
    eventually(lambda: len(sessions_of(daemon, "asks")) == 2)
    assert (daemon.workspace / "made").exists()
    client.remove_schedule("asks")


def test_a_run_has_its_worktree_agent_and_schema_and_one_that_cannot_start_fails_in_the_inbox(daemon):
    (daemon.workspace / "README").write_text("hello")
    assert "needs a git repository" in add(daemon, "tree", worktree=True)[1]["error"]["message"]
    commit_all(daemon.workspace)
    fields = {"worktree": True, "agent": {"system_prompt": "Be brief."}, "output_schema": {"type": "array"}}
    assert add(daemon, "tree", **fields)[0] == 201
    daemon.model.say("no JSON", "[1]")
    session = daemon.call("POST", "/v1/schedules/tree/run")["session_id"]
    last_run(daemon, "tree", "success")
    assert daemon.call("GET", f"/v1/sessions/{session}")["workspace"] != str(daemon.workspace)
    assert len(daemon.model.requests) == 2
    assert "Be brief." in str(daemon.model.requests[0].body)

    shutil.rmtree(daemon.workspace)
    failed = daemon.call("POST", "/v1/schedules/tree/run")
    assert "no longer exists" in failed["error"]
    eventually(lambda: daemon.call("GET", f"/v1/sessions/{failed['session_id']}")["outcome"] == "failed")


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"text": " "}, "is empty"),
        ({"cron": "0 0 31 2 *"}, "bad day-of-month"),
        ({"agent": "nobody"}, "nobody"),
        (
            {"settings": {"model": "groq/any"}, "env": {"GROQ_API_KEY": "gsk_only-in-this-shell"}},
            "stores no key",
        ),
        ({"mcp_servers": {"far": {"command": "true"}}}, "hotbed mcp add"),
        ({"text": "x" * 300_000}, "limited to"),
    ],
)
def test_a_schedule_that_could_not_run_is_refused_with_the_reason(daemon, fields, said):
    assert said in add(daemon, "refused", **fields)[1]["error"]["message"]
    assert daemon.request("GET", "/v1/schedules/refused")[0] == 404


def test_a_tokens_schedules_stay_under_its_ceiling_and_go_with_it(daemon, tmp_path):
    ceiling = {"folders": [str(daemon.workspace)], "mode": "read-only"}
    token = daemon.call("POST", "/v1/tokens", {"name": "app", "scopes": ["run"], "ceiling": ceiling})["token"]
    client, here = client_of(daemon, token=token), {"workspace": daemon.workspace}
    add(daemon, "owners")
    add(daemon, "elsewhere", workspace=str(tmp_path))
    for refused in (
        lambda: client.add_schedule("@daily", "go", permission_mode="workspace", **here),
        lambda: client.add_schedule("@daily", "go", workspace=tmp_path),
        lambda: client.run_schedule("owners"),
        lambda: client.remove_schedule("owners"),
        lambda: client.call("GET", "/v1/webhooks"),
        lambda: client.call("POST", "/v1/webhooks", {"name": "mine", "url": daemon.model.url}),
    ):
        with pytest.raises(HotbedError) as error:
            refused()
        assert error.value.type == "forbidden"
    client.add_schedule("@daily", "go", name="apps", **here)
    assert [each["name"] for each in client.schedules()] == ["apps", "owners"]
    daemon.model.say(Reply(calls=[write("made"), bash("touch made")]))
    client.run_schedule("apps")
    last_run(daemon, "apps", "success")
    assert not (daemon.workspace / "made").exists()
    daemon.call("DELETE", "/v1/tokens/app")
    assert daemon.request("GET", "/v1/schedules/apps")[0] == 404


def test_missed_times_get_one_run_through_crashes_and_none_after_a_restore(serve, model, tmp_path):
    daemon = serve(**fault_env(tmp_path))
    add(daemon, "nightly")
    daemon.stop(signal.SIGKILL)
    miss_times(daemon.home)
    assert daemon.cli("backup", str(tmp_path / "backup")).returncode == 0
    (switch := tmp_path / "killed_at_run_submitted").touch()
    with contextlib.suppress(AssertionError):  # it may die before it answers
        daemon.start(ready=False)
    assert daemon.process.wait(30) == -signal.SIGKILL
    switch.unlink()
    daemon.start(ready=False).logged("schedule_ran")
    assert [each["turns"] for each in sessions_of(daemon, "nightly")] == [1]
    daemon.stop(signal.SIGKILL)

    shutil.move(daemon.home, tmp_path / "old")
    assert daemon.cli("restore", str(tmp_path / "backup")).returncode == 0
    daemon.start(ready=False)
    eventually(lambda: not daemon.call("GET", "/v1/schedules/nightly")["next_run_at"].startswith("2001"))
    assert sessions_of(daemon, "nightly") == []


def test_a_run_keeps_the_region_of_the_shell_that_added_it(serve, model):
    daemon = serve(AWS_REGION="us-east-1")
    model.say(Reply(calls=[("bash", {"command": "echo region=$AWS_REGION"})]), "done")
    assert add(daemon, "cloud", env=daemon.env | {"AWS_REGION": "eu-west-1"})[0] == 201
    daemon.call("POST", "/v1/schedules/cloud/run")
    assert "region=eu-west-1" in str(model.wait_for_requests(2)[-1].json["messages"][-1])


def test_add_warns_of_a_key_that_goes_with_the_daemon_and_of_a_different_one(unstarted):
    daemon = unstarted()
    added = daemon.cli("schedule", "add", "@daily", "hello", env={"TZ": "Asia/Tokyo"})
    assert "at 00:00 (Asia/Tokyo)" in added.stderr
    assert "Only the daemon that runs now has the model's key" in added.stderr
    (daemon.home / "keys.env").touch(0o600)
    (daemon.home / "keys.env").write_text(
        f"OPENAI_API_KEY={KEY}\nOPENAI_BASE_URL={daemon.env['OPENAI_BASE_URL']}"
    )
    daemon.call("POST", "/v1/reload")
    assert add(daemon, "saved", env=daemon.env)[1]["warnings"] == []
    (warning,) = add(daemon, "other", env=daemon.env | {"OPENAI_API_KEY": "sk-another-0123456789"})[1][
        "warnings"
    ]
    assert "with the daemon's key" in warning

    # An address that may hold a secret is not stored, and no run goes to another in its place.
    address = daemon.env["OPENAI_BASE_URL"].replace("//", "//me:password@")
    status, refusal = add(daemon, "elsewhere", env=daemon.env | {"OPENAI_BASE_URL": address})
    assert status == 400 and "OPENAI_BASE_URL" in refusal["error"]["message"]
    (daemon.home / "keys.env").write_text(f"GEMINI_BASE_URL={address}")
    daemon.call("POST", "/v1/reload")
    assert add(daemon, "lost", env=daemon.env | {"GEMINI_BASE_URL": address})[0] == 201
    (daemon.home / "keys.env").write_text("")
    daemon.call("POST", "/v1/reload")
    daemon.call("POST", "/v1/schedules/lost/run")
    assert "GEMINI_BASE_URL" in last_run(daemon, "lost", "failed")["error"]
