"""The manual's examples, run as they are written."""

import json

from hotbed.scripted import Reply
from tests.support.manual import examples, run_in_shell, run_opening_example

RUN_TESTS = Reply(calls=[("bash", {"command": "python3 -m unittest"})])
FIX = {"path": "prices.py", "old_text": "price - percent", "new_text": "price * (100 - percent) / 100"}


def json_lines(output, prefix=""):
    return [
        json.loads(line.removeprefix(prefix)) for line in output.splitlines() if line.startswith(prefix + "{")
    ]


def test_getting_started_ends_with_a_fixed_test_and_no_daemon(unstarted, model):
    daemon, (shown,) = unstarted(), examples("getting-started.md", "text")
    read, edit = Reply(calls=[("read", {"path": "prices.py"})]), Reply(calls=[("edit", FIX)])
    model.say(RUN_TESTS, read, edit, RUN_TESTS, shown.splitlines()[-1], "It takes a share off.")
    output = run_in_shell("".join(examples("getting-started.md", "sh")), daemon)
    assert shown in output
    assert "190 != 180" in model.requests[1].tool_results[0]
    assert b"Fix the code." in model.requests[-1].body
    assert not (daemon.home / "hotbed.sock").exists()


def test_curl_creates_a_session_and_streams_a_turn(serve, model):
    model.say("Nothing.")
    events = json_lines(run_opening_example("api.md", serve()), "data: ")
    assert {"delta": "Nothing."} in [event["payload"] for event in events]
    assert events[-1]["payload"]["status"] == "success"


def test_a_batch_leaves_a_patch_for_each_task(daemon):
    assert "2 tasks: 2 success." in run_opening_example("batches.md", daemon)


def test_instructions_reach_the_model(daemon, model):
    run_opening_example("agent.md", daemon)
    assert b"Run the tests with: make check" in model.requests[0].body


def test_a_saved_prompt_gets_its_arguments(daemon, model):
    run_opening_example("saved-prompts.md", daemon)
    assert b"Review README.md, and look above all at the examples." in model.requests[0].body


def test_a_plan_is_revised_and_then_carried_out(daemon, model, workspace):
    model.say("Plan.", "Better plan.", Reply(calls=[("write", {"path": "a.txt", "content": "new"})]))
    assert run_opening_example("plan-mode.md", daemon).count("--accept-plan") == 2
    assert (workspace / "a.txt").exists()


def test_a_named_model_is_the_one_asked(unstarted, model):
    run_opening_example("models.md", unstarted())
    assert (model.requests[0].path, model.requests[0].json["model"]) == ("/v1/messages", "claude-sonnet-5-6")


def test_a_read_only_turn_changes_nothing(daemon, model, workspace):
    model.say(Reply(calls=[("write", {"path": "a.txt", "content": "new"})]))
    run_opening_example("permissions.md", daemon)
    assert "read-only" in model.requests[1].tool_results[0]
    assert not (workspace / "a.txt").exists()


def test_tool_calls_are_printed_with_their_results(daemon, model, workspace):
    (workspace / "app.py").touch()
    model.say(Reply(calls=[("glob", {"pattern": "*.py"})]))
    started, completed = (event["payload"] for event in json_lines(run_opening_example("tools.md", daemon)))
    assert started["tool_args"] == {"pattern": "*.py"}
    assert "app.py" in completed["result"]


def test_a_fork_goes_on_without_changing_the_original(daemon, model):
    model.say("Greenhouse.", "Pot.")
    output = run_opening_example("sessions.md", daemon)
    assert b"Greenhouse." in model.requests[1].body
    assert (output.count("Greenhouse."), output.count("Pot.")) == (2, 1)


def test_an_exported_log_starts_with_its_header_and_holds_the_prompt(unstarted):
    header, *records = json_lines(run_opening_example("formats.md", unstarted()))
    assert (header["format"], header["session_id"]) == ("hotbed-session", "demo")
    assert [{"type": "text", "text": "hello"}] in [record.get("content") for record in records]


def test_the_report_has_the_stages_of_a_turn(unstarted):
    report = run_opening_example("telemetry.md", unstarted())
    assert "1 turn" in report and "session_setup" in report


def test_the_sample_config_chooses_the_model(unstarted, model, tmp_path):
    daemon = unstarted(HB_MODEL=None, ANTHROPIC_API_KEY="sk-ant-0123456789")
    (tmp_path / "user" / "datasets").mkdir()
    daemon.home.mkdir()
    config = examples("settings.md", "toml")[0]
    (daemon.home / "config.toml").write_text(
        config.replace("sonnet", "opus")
    )  # so that it is not the default
    assert daemon.cli("run", "hello").returncode == 0
    assert model.requests[0].json["model"] == "claude-opus-5-6"


def test_a_token_is_issued_used_and_revoked_and_the_feed_tells_of_a_turn(daemon, workspace):
    (shown,) = json_lines(run_opening_example("access.md", daemon).replace("The token", "\n"))
    assert (shown["scopes"], shown["ceiling"]["folders"]) == (["run"], [str(workspace)])
    (workspace / "follow.py").write_text(examples("feed.md", "python")[0])
    assert run_in_shell("python follow.py", daemon).split()[-1] == "run_completed"
