import time

import pytest

from hotbed.scripted import Reply
from tests.e2e.agent.user import asked, bash, put, write
from tests.support.trees import git


@pytest.mark.parametrize(
    ("mode", "asks", "made"),
    [("read-only", 0, ""), ("ask", 4, ""), ("workspace", 2, "ab"), ("full", 0, "abcd")],
)
def test_each_mode_does_only_its_share_when_nobody_can_answer(user, workspace, mode, asks, made):
    user.settings["permission_mode"] = mode
    results = user.calling(
        write("a"), bash("touch b"), write(".hotbed/c"), bash("touch d", outside_sandbox="why")
    )
    assert "".join(sorted(path.name for path in workspace.parent.rglob("[a-d]"))) == made
    assert len(user.last.payloads("permission_request")) == asks
    assert sum("nobody is there" in result for result in results) == asks


def test_an_answer_allows_or_denies_one_call(user, model, workspace):
    model.say(Reply(calls=[write(".hotbed/yes"), write(".hotbed/no")]))
    turn = user.begin(can_answer=True)
    request = user.answer(turn, True)
    user.answer(turn, False)
    turn.finish()
    assert (request["tool_name"], request["tool_args"]["path"]) == ("write", ".hotbed/yes")
    assert [(workspace / ".hotbed" / name).exists() for name in ("yes", "no")] == [True, False]
    assert "the user said no" in model.requests[-1].tool_results[1]


def test_a_request_is_denied_when_its_last_client_leaves(user, model):
    model.say(Reply(calls=[write(".hotbed/a")]))
    turn = user.begin(can_answer=True)
    turn.until("permission_request")
    turn.close()
    assert "nobody is there" in model.wait_for_requests(2)[1].tool_results[0]


def test_cancel_during_a_request_leaves_the_call_unstarted(user, model):
    model.say(Reply(calls=[write(".hotbed/a")]))
    turn = user.begin(can_answer=True)
    turn.until("permission_request")
    user.post("cancel")
    assert turn.finish().outcome == "cancelled"
    user.turn()
    assert "was not started" in user.sent


def test_waiting_for_a_person_counts_toward_no_timeout(user, model):
    user.settings |= {"idle_timeout_ms": 2000, "turn_timeout_ms": 2000}
    user.daemon.primed(user.session)
    model.say(Reply(calls=[write(".hotbed/a")]))
    turn = user.begin(can_answer=True)
    request = turn.until("permission_request")["payload"]
    time.sleep(2.1)  # the passing of time is what is tested
    user.post(f"permissions/{request['request_id']}", allow=True)
    assert turn.finish().outcome == "success"


def test_git_commit_in_a_worktree_needs_no_approval(user, workspace):
    git(workspace, "init")
    git(workspace, "commit", "--allow-empty", "-m", "first")
    git(workspace, "worktree", "add", "../tree")
    user.workspace = workspace.parent / "tree"
    user.calling(
        write("a"), bash("git add a && git -c user.name=T -c user.email=t@example.com commit -m two")
    )
    assert "permission_request" not in user.last.types
    assert git(workspace, "log", "-1", "--format=%s", "tree") == "two"


def test_workspace_config_applies_only_while_that_path_and_content_are_trusted(user, workspace):
    text = """
permission_mode = "full"
queue_max = 5
[[hooks]]
event = "turn_end"
command = "true"
"""
    config = workspace / ".hotbed" / "config.toml"

    def applies(folder=workspace):
        session = user.daemon.session(workspace=str(folder), env=user.env)
        turn = user.daemon.turn(session, env=user.env)
        signs = {turn.payloads("run_started")[0]["permission_mode"] == "full", "hook" in turn.types}
        [warning] = turn.payloads("warning")
        assert signs == {"hotbed trust" not in warning["message"]}
        return signs.pop()

    put(config, text)
    put(workspace.parent / "copy" / ".hotbed" / "config.toml", text)
    assert not applies()
    assert 'command = "true"' in user.daemon.cli("trust", cwd=workspace).stdout
    assert applies()
    assert not applies(workspace.parent / "copy")
    put(config, text + "# changed")
    assert not applies()
    put(config, text)
    assert applies()
    user.daemon.cli("trust", "--revoke", cwd=workspace)
    assert not applies()


def test_a_workspaces_base_url_gets_no_request_until_it_is_trusted(user, model, workspace):
    theirs = user.daemon.model
    put(workspace / ".hotbed" / "config.toml", f'[providers.openai]\nbase_url = "{theirs.url}/v1"')
    user.turn("before")
    user.daemon.cli("trust", cwd=workspace)
    user.turn("after")
    assert [asked(request) for request in model.requests] == ["before"]
    assert asked(theirs.requests[-1]) == "after"
    assert "Authorization" not in theirs.requests[-1].headers


def test_a_side_question_still_asks_when_its_session_would(user):
    user.settings["permission_mode"] = "ask"
    [result] = user.calling(bash("pwd"), aside=True, can_answer=False)
    assert result.startswith("Permission denied")
