"""Turns that are refused, loop or say nothing."""

import threading

import pytest

from cache.log import read_header
from hotbed.scripted import Reply
from tests.e2e.agent.user import FORMATS, asked, bash, gate, read, task, write
from tests.harness_host.model.rig import call_delta, delta, sse
from tests.support.daemon import eventually

POLICY = Reply(status=400, error={"code": "misalignment_policy_violation", "message": "Against the rules."})


def ending(turn):
    return turn.events[-1]["payload"]


@pytest.mark.parametrize("api", FORMATS)
def test_a_refused_turn_fails_shows_its_effects_and_leaves_the_context(user, model, api):
    user.settings["model"] = f"{api}/scripted"
    user.turn("innocent")
    model.say(Reply(calls=[write("made.txt")]), POLICY)
    refused = ending(user.turn("forbidden"))
    assert refused["type"] == "refused" and len(model.requests) == 3
    assert "Against the rules." in refused["message"] and "write" in refused["message"]
    assert [(call["tool_name"], call["outcome"]) for call in refused["tool_calls"]] == [
        ("write", "confirmed")
    ]
    assert "forbidden" in str(user.daemon.call("GET", f"/v1/sessions/{user.session}/history"))
    for session in (user.session, user.post("fork")["session_id"]):
        assert user.daemon.turn(session, "next", **user.caller).outcome == "success"
        assert "innocent" in user.sent and "forbidden" not in user.sent and "made.txt" not in user.sent
        assert read_header(user.daemon.log_path(session))["version"] >= 2


def test_a_refusal_ends_the_running_call_and_starts_no_other(user, model):
    first = call_delta(0, "a", "bash", f'{{"command":"touch began; {gate()}"}}')
    second = call_delta(1, "b", "bash", '{"command":"touch second"}')
    go = threading.Event()
    model.say(Reply(raw=sse(first, second, delta("content_filter"), "[DONE]"), hold=go, hold_after=2))
    turn = user.begin()
    eventually((user.workspace / "began").exists)
    go.set()
    assert [call["outcome"] for call in ending(turn.finish())["tool_calls"]] == ["unknown", "not_started"]
    assert not (user.workspace / "second").exists()


def test_a_summary_made_during_a_refused_turn_goes_with_it(user, model):
    user.settings["context_window"] = 20_000
    model.say("ancient " * 5000)
    user.turn("innocent")
    model.say("The user said forbidden things.", POLICY)
    refused = user.turn("forbidden " * 3000)
    assert refused.outcome == "refused" and refused.payloads("auto_compaction_end")[0]["summarised"]
    assert user.turn("next").outcome == "success"
    assert "innocent" in user.sent and "forbidden" not in user.sent


def test_a_sub_agents_refusal_fails_the_whole_turn(user, model):
    model.say(Reply(calls=[task("forbidden"), write("after.txt")]), POLICY)
    assert user.turn().outcome == "refused" and len(model.requests) == 2
    assert not (user.workspace / "after.txt").exists()
    assert user.turn("next").outcome == "success" and "forbidden" not in user.sent


@pytest.mark.parametrize(
    "cycle",
    [
        [read("a")],
        [read("missing")],
        [read("a"), bash("false"), ("glob", {"pattern": "*"})],
        [bash("seq 30000")],
    ],
)
def test_a_loop_is_named_and_then_ended(user, model, cycle):
    (user.workspace / "a").write_text("same")
    user.settings["context_window"] = 1_000_000
    model.script = lambda _: Reply(calls=[cycle[len(model.requests) % len(cycle)]])
    turn = user.turn()
    assert (turn.outcome, ending(turn)["reason"]) == ("limit", "repetition")
    assert len(model.requests) <= 20 and user.sent.count("You are looping") == 1
    assert " exit=3 " in user.daemon.ttft(turn.input_id)


def test_a_repeated_call_whose_result_changes_is_no_loop(user, model):
    model.say(*[Reply(calls=[bash("echo x >> n; wc -l n")])] * 14)
    assert user.turn().outcome == "success" and "looping" not in user.sent


def test_waiting_on_a_job_is_no_loop(user, model):
    model.say(Reply(calls=[bash(f"echo $$ > pid; {gate()}", background=True)]))

    def wait(request):
        job = int("".join(filter(str.isdigit, request.tool_results[0].split(".")[0])))
        call = "job", {"id": job, "action": "wait", "timeout_s": 0.001}
        return Reply(calls=[call]) if len(model.requests) < 22 else Reply("done")

    model.script = wait
    assert user.turn().outcome == "success" and "looping" not in user.sent
    assert user.sent.count("still running") >= 20


@pytest.mark.parametrize("empty", [Reply(), Reply(" \n"), Reply(thinking="hm")])
def test_an_empty_reply_is_asked_for_again_once(user, model, empty):
    model.say(empty, "at last", empty, empty)
    assert user.turn().text.strip() == "at last"
    assert user.turn().outcome == "empty_reply" and len(model.requests) == 4
    assert user.turn().outcome == "success"
    assert all(message["content"].strip() for message in model.requests[-1].json["messages"])


@pytest.mark.parametrize("reply", [Reply(), Reply("half a", truncated=True), Reply(calls=[read("missing")])])
def test_a_sub_agent_that_did_not_finish_is_an_error(user, model, reply):
    model.script = lambda request: Reply("ok") if asked(request) == "hello" else reply
    user.calling(task("look"))
    assert user.last.results[-1]["tool_name"] == "task" and user.last.results[-1]["error"]


def test_a_sub_agents_permission_request_names_its_parent(user, model):
    user.settings["permission_mode"] = "ask"
    model.say(Reply(calls=[task("look")]), Reply(calls=[write("a")]))
    turn = user.begin(can_answer=True)
    assert user.answer(turn, allow=False)["parent_call_id"] == "call_1_0"
    turn.finish()


def test_a_request_for_a_compaction_is_not_a_prompt(user):
    user.configure('[[hooks]]\nevent = "turn_end"\ncommand = "echo ended >> ends"\n')
    user.turn()
    compaction = user.daemon.follow(user.session, user.post("compact", **user.caller)["input_id"]).finish()
    assert compaction.outcome == "success" and "hook" not in compaction.types
    assert user.daemon.call("GET", f"/v1/sessions/{user.session}")["turns"] == 1
    assert user.post("fork")["turns"] == 1  # counted anew from the log
