"""`hotbed batch`, with a real daemon, real git and the sandbox."""

import json
import shutil
import signal
import subprocess
import sys

import pytest

from hotbed.batch.conversation import GO_ON
from hotbed.scripted import Reply
from tests.support.batches import (
    checkouts_of,
    first_requests,
    left_behind,
    prompt_of,
    repository,
    results_in,
    run_the_prompt,
    start_command,
    write_tasks,
)
from tests.support.daemon import KEY, PATIENCE_S, eventually, held, running_daemon
from tests.support.fixtures import for_each_test
from tests.support.trees import git, plant

EDITS = (
    "$ PATH=${PATH#*/workspace/bin:}; "  # the agent's own commands get the whole PATH
    "echo two >> a; rm gone; printf '\\0\\1\\377' > blob; chmod +x blob; ln -s a link; echo x > ignored; "
    "git add blob; git commit -qm Blob; git init -q sub; echo inner > sub/file; echo '* filter=spy' > .gitattributes"
)
DIES_BEFORE_A_RESULT = """
import os, runpy
from hotbed import failpoints
failpoints.armed["batch.before_result"] = lambda _: os._exit(9)
runpy.run_module("hotbed", run_name="__main__")
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with running_daemon(tmp_path_factory.mktemp("batch")) as daemon:
        daemon.model.script = run_the_prompt
        yield daemon


daemon = for_each_test()


def test_each_task_leaves_a_patch_and_a_result_and_a_rerun_repeats_nothing(daemon, workspace):
    repo = repository(workspace / "repo", a="one\n", gone="bye\n", **{".gitignore": "ignored\n"})
    base, spy, out = git(repo, "rev-parse", "HEAD"), workspace / "spy", workspace / "out"
    git(repo, "commit", "-q", "--allow-empty", "-m", "Later")
    user_config = workspace / "gitconfig"
    user_config.write_text(f'[filter "spy"]\nclean = touch {spy}; cat\n')
    planted = plant(workspace / "bin", "git", "git-upload-pack")
    env = {"GIT_CONFIG_GLOBAL": user_config, "PATH": f"{planted.parent}:{daemon.env['PATH']}"}
    confined = f'! cat {daemon.home}/hotbed.db && test -z "$OPENAI_API_KEY"'
    env |= {"HB_PERMISSION_MODE": "full", "COMPOSIO_API_KEY": "short", "COPY": f"of {KEY}"}
    (workspace / "key").write_text(KEY)
    leaking = f"echo broken$COMPOSIO_API_KEY$COPY; cat {workspace}/key; exit 4"
    tasks = [
        {"id": "edit", "repo": "repo", "ref": "HEAD~1", "prompt": EDITS, "check": f"touch made; {confined}"},
        {"id": "red", "repo": f"file://{repo}", "prompt": "Hello.", "check": leaking},
        {"id": "typed", "repo": "repo", "prompt": "Count.", "output_schema": {"required": ["n"]}},
        {"id": "lost", "repo": "nowhere", "prompt": "Hello?"},
    ]
    tasks[0]["permission_mode"] = "workspace"
    command = "batch", write_tasks(workspace / "tasks.jsonl", *tasks), "--out", out

    ran = daemon.cli(*command, env=env)
    results = results_in(out)
    statuses = {name: result["status"] for name, result in results.items()}
    assert statuses == {"edit": "success", "red": "check_failed", "typed": "success", "lost": "failed"}, (
        results
    )
    assert ran.returncode == 1 and "2 success" in ran.stdout and "nowhere does not exist" in ran.stderr
    assert results["red"]["check"] == {"passed": False, "exit_code": 4, "output": "broken\n[redacted]"}
    assert KEY not in (out / "red.log").read_text()
    assert results["typed"]["output"] == {"n": 1} and results["edit"]["commit"] == base
    assert "run_completed" in (out / "edit.log").read_text()
    assert not planted.exists()
    assert not spy.exists() and not left_behind(daemon) and git(repo, "status", "--short") == ""
    git(repo, "apply", "--index", out / "edit.patch")
    assert git(repo, "status", "--short").split("\n") == [
        "A  .gitattributes",
        "M  a",
        "A  blob",
        "D  gone",
        "A  link",
        "A  sub/file",
    ]
    assert (repo / "blob").read_bytes() == b"\0\1\377" and (repo / "blob").stat().st_mode & 0o100

    daemon.model.reset()
    write_tasks(command[1], tasks[0], tasks[1] | {"check": None})
    refused = daemon.cli(*command)
    assert refused.returncode == 2 and "edited after they had started: red." in refused.stderr
    again = daemon.cli(*command, "--rerun", "changed")
    assert again.returncode == 0 and "no longer in" in again.stderr
    assert list(map(prompt_of, daemon.model.requests)) == ["Hello."]
    assert results_in(out)["edit"] == results["edit"]


def batch_of_one_edit(workspace):
    repository(workspace / "repo")
    tasks = write_tasks(
        workspace / "tasks.jsonl", {"id": "edit", "repo": "repo", "prompt": "$ echo two >> a"}
    )
    return "batch", tasks, "--out", workspace / "out"


def die_before_a_result(daemon, workspace, command):
    dying = [sys.executable, "-c", DIES_BEFORE_A_RESULT, *command]
    assert subprocess.run(dying, env=daemon.env, cwd=workspace).returncode == 9


def test_a_task_whose_checkout_is_gone_is_unknown_however_often_the_command_dies(daemon, workspace):
    command = batch_of_one_edit(workspace)
    die_before_a_result(daemon, workspace, command)
    shutil.rmtree(checkouts_of(daemon))
    die_before_a_result(daemon, workspace, command)
    assert daemon.cli(*command).returncode == 1
    result = results_in(workspace / "out")["edit"]
    assert (result["status"], result["error"]["type"]) == ("unknown", "checkout_lost")


@pytest.mark.parametrize("loss", ["session_lost", "checkout_lost"])
def test_a_task_is_not_repeated_after_its_session_is_removed_nor_trusted_after_a_power_cut(
    daemon, workspace, loss
):
    command = batch_of_one_edit(workspace)
    die_before_a_result(daemon, workspace, command)
    (boot,) = daemon.home.glob("batches/*/boot")
    if loss == "session_lost":
        assert daemon.cli("sessions", "rm", boot.parent.name).returncode == 0
    else:
        boot.write_text("an earlier boot")
    daemon.model.reset()
    assert daemon.cli(*command).returncode == 1 and not daemon.model.requests
    result = results_in(workspace / "out")["edit"]
    assert (result["status"], result["error"]["type"]) == ("unknown", loss)


def test_a_budget_stops_its_task_and_a_rate_limit_lowers_the_concurrency(unstarted, workspace, model):
    daemon = unstarted(HB_MAX_RETRIES="1")
    daemon.home.mkdir(mode=0o700)
    (daemon.home / "config.toml").write_text("[providers.openai]\nprices = {input = 100, output = 100}\n")
    repository(workspace / "repo")
    tasks = [{"id": f"t{number}", "repo": "repo", "prompt": f"Task {number}."} for number in range(3)]
    tasks.append({"id": "poor", "repo": "repo", "prompt": "$ true", "max_cost_usd": 0.001})
    model.script = run_the_prompt
    refusal = Reply(status=429, headers={"retry-after-ms": "300"})
    model.say(refusal, refusal)

    daemon.cli("batch", write_tasks(workspace / "tasks.jsonl", *tasks), "--out", "out", "-j", "2")
    results = results_in(workspace / "out")
    assert (results["poor"]["status"], results["poor"]["error"]["type"]) == ("limit", "max_cost")
    assert all(results[f"t{n}"]["status"] == "success" and results[f"t{n}"]["cost_usd"] > 0 for n in range(3))
    events = {name: (workspace / "out" / f"{name}.log").read_text().splitlines() for name in results}
    at = lambda name, index: json.loads(events[name][index])["timestamp"]  # noqa: E731
    assert at("t2", 0) > max(at("t0", -1), at("t1", -1))


def test_a_batch_outlasts_a_killed_command_a_cancel_and_a_killed_daemon(daemon, workspace):
    repository(workspace / "repo")
    slow, out = "$ echo once >> slow; sleep 60", workspace / "out"
    prompts = {"quick": "Quick.", "slow": slow, "last": "Last."}
    tasks = [{"id": name, "repo": "repo", "prompt": prompt} for name, prompt in prompts.items()]
    command = "batch", write_tasks(workspace / "tasks.jsonl", *tasks), "--out", out, "-j", "1"

    with start_command(daemon, *command) as first:
        eventually(lambda: list(checkouts_of(daemon).glob("*/slow")))
        second = daemon.cli(*command)
        first.kill()
    assert second.returncode == 1 and "Another `hotbed batch`" in second.stderr
    with open(out / "results.jsonl", "a") as torn:
        torn.write('{"id":"slow","sta')

    daemon.restart(signal.SIGKILL)
    daemon.model.say(reply := held())
    with start_command(daemon, *command) as third:
        eventually(lambda: first_requests(daemon.model, GO_ON))
        third.send_signal(signal.SIGINT)
        assert third.wait(PATIENCE_S) == 130
    assert daemon.status()["queue"]["running"] == 0
    assert [boot.read_text() for boot in daemon.home.glob("batches/*/boot")] == ["synced"]
    reply.hold.set()

    assert daemon.cli(*command).returncode == 0
    assert [len(first_requests(daemon.model, prompt)) for prompt in prompts.values()] == [1, 1, 1]
    assert (out / "slow.patch").read_text().count("+once") == 1
    assert list(results_in(out)) == list(prompts) and not left_behind(daemon)
