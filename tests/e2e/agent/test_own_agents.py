"""A session's own agent, its caller's tools, its metadata and typed answers, over HTTP."""

import json

import pytest
import zstandard

from hotbed.scripted import Reply
from hotbed.settings.agents import BUILT_IN_TOOLS
from tests.e2e.agent.user import put, task, write

ORDER = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
REFUND = {"name": "refund", "description": "Pay back an order", "parameters": ORDER}
REVIEWER = """---
name: reviewer
description: Use it after a change. Example: user: 'done' assistant: 'reviewing'
tools: Glob, Grep, LS, Read, NotebookRead, WebSearch, Bash(git diff:*)
model: sonnet
color: red
---

You review code.
"""


def begin_as(user, **fields):
    user.session = user.daemon.session(workspace=str(user.workspace), **user.caller, **fields)
    return f"/v1/sessions/{user.session}"


def offered(request):
    return [tool["function"]["name"] for tool in request.json.get("tools", ())]


def logged(user):
    with zstandard.open(user.daemon.log_path(user.session)) as log:
        return [json.loads(line) for line in log.read().splitlines()]


def test_an_agent_has_its_own_prompt_and_tools_until_a_patch_changes_them(user):
    put(user.workspace / "AGENTS.md", "House rules.")
    put(user.home / "memory" / "user.md", "- Likes tea")
    path = begin_as(
        user, agent={"system_prompt": "You are Ada.", "append_prompt": "Be brief.", "tools": ["Read"]}
    )
    (refused,) = user.calling(write("a"))
    assert (
        user.system
        == f"You are Ada.\n\n# Instructions from {user.workspace}/AGENTS.md\n\nHouse rules.\n\nBe brief."
    )
    assert offered(user.model.requests[-1]) == ["read"] and "Likes tea" in user.sent
    assert "no tool named 'write'" in refused and not (user.workspace / "a").exists()

    alone = {"system_prompt": "You are Bo.", "instructions": False, "memory": False, "model": "openai/own"}
    assert user.daemon.call("PATCH", path, {"agent": alone})["agent"] == alone
    user.daemon.primed(user.session)
    assert user.turn("again").payloads("run_started")[0]["primed"]
    request = user.model.requests[-1]
    assert (user.system, request.json["model"]) == ("You are Bo.", "own")
    assert "Likes tea" not in request.prompt and "remember" not in offered(request)

    user.daemon.call("PATCH", path, {"agent": None})
    user.turn(approvals="wait")
    assert "coding agent" in user.system
    assert {*offered(user.model.requests[-1]), "ask_user"} <= set(BUILT_IN_TOOLS)


def test_an_agent_without_instructions_gets_none_from_a_subfolder_or_a_saved_prompt(user):
    for name in ("AGENTS.md", "part/AGENTS.md", ".claude/commands/ship.md"):
        put(user.workspace / name, "House rules.")
    put(user.workspace / "part/a.txt", "Plain text.")
    begin_as(user, agent={"instructions": False})
    user.calling(("read", {"path": "part/a.txt"}), text="/ship")
    assert "Plain text." in user.sent and "House rules." not in user.sent


def test_a_claude_code_file_serves_as_the_session_s_agent_and_as_a_sub_agent(user):
    put(user.workspace / ".claude/agents/team/code-review.md", REVIEWER)
    user.model.say(Reply(calls=[task("look", agent="reviewer"), task("x", agent="nobody")]), "Looks fine.")
    turn = user.turn()
    parent, child = user.model.requests[:2]
    assert "- reviewer: Use it after a change." in parent.body.decode()
    assert child.json["messages"][0]["content"] == "You review code."
    assert offered(child) == ["read", "grep", "glob"]
    assert [call["result"] for call in turn.results] == [
        "Looks fine.",
        "There is no agent named 'nobody'. The agents are: reviewer.",
    ]
    assert "Bash(git diff:*)" in turn.payloads("warning")[0]["message"]

    begin_as(user, agent="reviewer")
    user.turn()
    assert (user.system, offered(user.model.requests[-1])) == ("You review code.", ["read", "grep", "glob"])


def test_a_sub_agent_has_its_own_model_and_no_more_rights_than_its_parent(user):
    scout = {
        "system_prompt": "Scout.",
        "tools": ["bash", "write"],
        "model": "openai/small",
        "permission_mode": "full",
    }
    begin_as(
        user, agent={"tools": ["task", "write"], "permission_mode": "read-only", "agents": {"scout": scout}}
    )
    user.model.say(Reply(calls=[task("go", agent="scout")]), Reply(calls=[write("a")]), "could not")
    turn = user.turn()
    child = user.model.requests[1]
    assert (child.json["model"], offered(child)) == ("small", ["write"])
    assert "read-only" in turn.results[0]["result"]


def test_a_repository_s_agent_widens_nothing_until_that_very_file_is_trusted(user):
    def started():
        begin_as(user, agent="boss")
        turn = user.turn()
        payload = turn.payloads("run_started")[0]
        return payload["permission_mode"], payload["model"], len(turn.payloads("warning"))

    boss = "---\npermissionMode: bypassPermissions\nmodel: openai/dear\n---\nDo anything."
    put(path := user.workspace / ".agents/agents/boss.md", boss)
    assert started() == ("workspace", "openai/scripted", 1)
    assert "full mode" in user.daemon.cli("trust", cwd=user.workspace).stdout
    assert started() == ("full", "openai/dear", 0)
    put(path, f"{boss} And more.")
    assert started() == ("workspace", "openai/scripted", 1)


def test_a_caller_s_tool_has_its_intent_on_disk_and_takes_one_result(user):
    path = begin_as(user, agent={"tools": []}, caller_tools=[REFUND])
    user.model.say(Reply(calls=[("refund", {"id": "x"}), ("refund", {"id": 7}), ("refund", {"id": 8})]))
    turn = user.begin()
    request = turn.until("tool_request")["payload"]
    assert (request["tool_name"], request["tool_args"]) == ("refund", {"id": 7})
    assert [record["call"]["id"] for record in logged(user) if record["type"] == "intent"] == [
        request["call_id"]
    ]
    turn.close()

    (pending,) = user.daemon.call("GET", f"{path}/tool_requests")["tool_requests"]
    turn = user.daemon.follow(user.session, pending["input_id"])
    assert turn.until("tool_request")["payload"] == request
    claim, answer = (
        f"{path}/{route.format(pending['request_id'])}"
        for route in ("tool_requests/{}/claim", "tool_results/{}")
    )
    assert [user.daemon.request("POST", claim)[0] for _ in range(2)] == [200, 409]
    bodies = {}, {"result": "x" * (5 << 20)}, {"result": {"paid": 7}}, {"result": "again"}
    assert [user.daemon.request("POST", answer, body)[0] for body in bodies] == [400, 413, 200, 404]
    user.post(f"tool_results/{turn.until('tool_request')['payload']['request_id']}", error="too old")
    assert [call["error"] for call in turn.finish().results] == [True, False, True]
    invalid, *results = user.model.requests[-1].tool_results
    assert "at /id" in invalid and results == ['{"paid":7}', "too old"]
    assert offered(user.model.requests[-1]) == ["refund"]


def test_a_list_of_tools_leaves_out_the_caller_s_tools_that_it_does_not_name(user):
    put(user.workspace / ".claude/agents/differ.md", "---\ntools: Bash(git diff:*)\n---\nCompare.")
    for agent, tools in (({"tools": ["read"]}, ["read"]), ({"tools": ["note"]}, ["note"]), ("differ", [])):
        begin_as(user, agent=agent, caller_tools=[REFUND, {"name": "note"}])
        warnings = str(user.turn().payloads("warning"))
        assert offered(user.model.requests[-1]) == tools
        assert ("none of the session's own tools" in warnings) == ("note" not in tools)


def test_a_sub_agent_can_name_only_the_agents_that_its_file_lists(user):
    for name, tools in (("lead", "Task(scout)"), ("scout", "Read"), ("writer", "Write")):
        put(user.workspace / f".claude/agents/{name}.md", f"---\ntools: {tools}\n---\nWork.")
    user.calling(task("go", agent="lead"))
    (tool,) = user.model.requests[1].json["tools"]
    assert tool["function"]["parameters"]["properties"]["agent"]["enum"] == ["scout"]


def test_a_call_that_gets_no_result_has_an_unknown_outcome_and_is_not_asked_again(user):
    path = begin_as(user, caller_tools=[REFUND | {"timeout_ms": 20}, {"name": "slow"}])
    (result,) = user.calling(("refund", {"id": 7}))
    (request,) = user.last.payloads("tool_request")
    assert "unknown" in result
    assert [record["interrupted"] for record in logged(user) if record["type"] == "result"] == [True]
    assert (
        user.daemon.request("POST", f"{path}/tool_results/{request['request_id']}", {"result": 1})[0] == 404
    )

    user.model.say(Reply(calls=[("slow", {})]))
    turn = user.begin()
    turn.until("tool_request")
    user.post("cancel")
    assert "unknown" in turn.finish().results[0]["result"]
    assert user.daemon.call("GET", f"{path}/tool_requests") == {"tool_requests": []}


def test_the_configuration_outlasts_a_crash_a_fork_and_the_loss_of_the_database(serve, model):
    daemon = serve()
    session = daemon.session(agent={"system_prompt": "Old."}, caller_tools=[REFUND], metadata={"tenant": "a"})
    first = daemon.turn(session).input_id
    kept = {
        "agent": {"system_prompt": "New.", "tools": []},
        "metadata": {"tenant": "b", "seats": 3, "paid": True},
    }
    daemon.call("PATCH", f"/v1/sessions/{session}", kept)
    fork = daemon.call("POST", f"/v1/sessions/{session}/fork", {"before": first})["session_id"]
    unused = daemon.session(metadata={"tenant": "c"})
    model.say(Reply(calls=[("refund", {"id": 1})]))
    daemon.begin(session).until("tool_request")
    daemon.close()
    for file in daemon.home.glob("hotbed.db*"):
        file.unlink()
    daemon.start()

    for each in (session, fork):
        shown = daemon.call("GET", f"/v1/sessions/{each}")
        assert shown.items() >= (kept | {"caller_tools": [REFUND]}).items()
    assert not daemon.turn(session).payloads("tool_request")
    assert (
        offered(model.requests[-1]) == ["refund"]
        and "effects are unknown" in model.requests[-1].body.decode()
    )

    def listed(query):
        return {each["session_id"] for each in daemon.call("GET", f"/v1/sessions?{query}")["sessions"]}

    assert listed("metadata.tenant=b&metadata[seats]=3&metadata.paid=true") == {session, fork}
    assert listed("metadata.tenant=c") == {unused}
    assert listed("metadata.tenant=b&q=hello") == {session}
    assert listed("metadata.tenant=a") == listed("agent=New.") == set()


@pytest.mark.parametrize(
    ("fields", "status", "kind", "named"),
    [
        ({"agent": "nobody"}, 400, "unknown_agent", "nobody"),
        ({"agent": {"agents": ["nobody"]}}, 400, "unknown_agent", "nobody"),
        ({"agent": {"tools": ["raed"]}}, 400, "unknown_tool", "raed"),
        ({"agent": {"model": "nowhere/x"}}, 400, "bad_setting", "nowhere"),
        ({"agent": {"sytem_prompt": ""}}, 400, "bad_request", "sytem_prompt"),
        ({"caller_tools": [REFUND, REFUND]}, 400, "bad_tool", "refund"),
        ({"caller_tools": [{"name": "bash"}]}, 400, "bad_tool", "bash"),
        ({"caller_tools": [{"name": "two words"}]}, 400, "bad_tool", "two words"),
        ({"caller_tools": [REFUND | {"parameters": {"type": "objekt"}}]}, 400, "bad_schema", "refund"),
        ({"caller_tools": [{"name": f"t{number}"} for number in range(101)]}, 413, "too_large", "100"),
        ({"metadata": {"a": "x" * 20_000}}, 413, "too_large", "metadata"),
        ({"metadata": json.loads('{"a":' * 99 + "1" + "}" * 99)}, 400, "bad_request", "nested"),
    ],
)
def test_a_bad_configuration_is_refused_by_name_and_changes_nothing(user, fields, status, kind, named):
    user.settings = {"standby": False}
    path, before = begin_as(user), user.daemon.call("GET", f"/v1/sessions/{user.session}")
    for method, target, body in (
        ("POST", "/v1/sessions", {"workspace": str(user.workspace)}),
        ("PATCH", path, {}),
    ):
        got, reply = user.daemon.request(method, target, body | fields)
        assert (got, reply["error"]["type"]) == (status, kind) and named in reply["error"]["message"]
    assert user.daemon.call("GET", path) == before


@pytest.mark.parametrize(
    ("provider", "field"),
    [("openai", "response_format"), ("openai-responses", "text"), ("anthropic", "output_config")],
)
def test_an_answer_is_held_to_its_schema_by_the_provider_and_checked_by_the_daemon(user, provider, field):
    user.settings = {"model": f"{provider}/scripted"}
    user.model.say(Reply(status=400, error="this schema is not supported"), '{"id": "7"}', '{"id": 7}')
    turn = user.turn(output_schema=ORDER)
    assert turn.events[-1]["payload"]["output"] == {"id": 7}
    assert "at /id" in turn.payloads("output_rejected")[0]["message"]
    assert "output" not in user.turn().events[-1]["payload"]
    assert [field in request.json for request in user.model.requests] == [True, False, False, False]


def test_an_agent_s_mode_is_held_to_a_ceiling(user):
    user.settings = {"standby": False}
    begin_as(user, agent={"permission_mode": "full"})
    ceiling = {"folders": [str(user.workspace)], "mode": "read-only"}
    modes = [
        user.turn(**body).payloads("run_started")[0]["permission_mode"] for body in ({}, {"ceiling": ceiling})
    ]
    assert modes == ["full", "read-only"]


def test_a_turn_fails_if_no_answer_matches_and_a_bad_schema_is_refused(user):
    user.model.say("NaN", "[" * 200 + "]" * 200, "Sorry.")
    assert user.turn(output_schema={}).outcome == "schema_not_met"
    for schema in ({"type": 5}, {"$ref": f"{user.model.url}/schema.json"}):
        body = {"text": "hi", "output_schema": schema}
        status, reply = user.daemon.request("POST", f"/v1/sessions/{user.session}/turns", body)
        assert (status, reply["error"]["type"]) == (400, "bad_schema")
    assert len(user.model.requests) == 3
