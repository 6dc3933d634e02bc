import asyncio
import json
import re

import acp
import pytest
from acp import schema

from hotbed.scripted import Reply
from tests.e2e.agent.user import put
from tests.e2e.clients.editor import Editor, agent_for, words
from tests.e2e.clients.rig import WRITE, held
from tests.support.daemon import eventually


def test_a_prompt_streams_calls_asks_permission_and_is_replayed_on_load(daemon, model, workspace):
    async def main():
        editor, cwd = Editor("reject_once", "allow_always"), str(workspace)
        resource = schema.TextResourceContents(uri="file:///my%20notes", text="remember")
        prompt = [*words("go"), schema.EmbeddedResourceContentBlock(type="resource", resource=resource)]
        async with agent_for(editor, daemon.env) as agent:
            session = (await agent.new_session(cwd=cwd, mcp_servers=[])).session_id
            assert (await agent.prompt(session_id=session, prompt=prompt)).stop_reason == "end_turn"
            assert editor.asked == [call.tool_call_id for call in editor.of("tool_call")]
            assert [end.status for end in editor.of("tool_call_update")] == ["failed", "completed"]
            assert editor.of("tool_call_update")[1].content[0].path == str(workspace / "a.txt")
            for uri in ("file://[a/b", "memory://report.pdf"):
                blob = schema.BlobResourceContents(uri=uri, blob="aGk=")
                unusable = [schema.EmbeddedResourceContentBlock(type="resource", resource=blob)]
                with pytest.raises(acp.RequestError, match=re.escape(uri)):
                    await agent.prompt(session_id=session, prompt=unusable)
            live, editor.updates = editor.conversation, []
            await agent.load_session(cwd=cwd, session_id=session, mcp_servers=[])
            assert editor.conversation == ["user_message_chunk", *live]
            assert editor.of("agent_message_chunk")[-1].content.text == "Done."
            with pytest.raises(acp.RequestError, match="no-such"):
                await agent.load_session(cwd=cwd, session_id="no-such", mcp_servers=[])

    model.say(WRITE, WRITE, Reply("Done.", thinking="Hm."))
    asyncio.run(main())
    (rule,) = daemon.call("GET", f"/v1/rules?workspace={workspace}")["rules"]
    assert (rule["scope"], rule["value"]) == ("project", str(workspace / "a.txt"))
    assert "go /my notes\n\n<file path='/my notes'>\nremember" in model.requests[0].prompt
    assert (workspace / "a.txt").exists()


def test_a_cancel_a_limit_and_a_failure_each_end_the_prompt(daemon, model, workspace):
    async def main():
        async with agent_for(editor := Editor(), daemon.env) as agent:
            session = (await agent.new_session(cwd=str(workspace), mcp_servers=[])).session_id
            prompt = asyncio.create_task(agent.prompt(session_id=session, prompt=words("go")))
            await editor.gets("agent_message_chunk")
            await agent.cancel(session_id=session)
            assert (await prompt).stop_reason == "cancelled"
            assert (await agent.prompt(session_id=session, prompt=words("go"))).stop_reason == "max_tokens"
            with pytest.raises(acp.RequestError, match="OPENAI_API_KEY"):
                await agent.prompt(session_id=session, prompt=words("go"))

    model.say(held("a", "b"), Reply("cut", truncated=True), Reply(status=401))
    asyncio.run(main())


def test_the_editors_mcp_servers_reach_the_daemon_with_the_session_and_each_turn(
    daemon, relay, model, workspace
):
    async def main():
        variable = schema.EnvVariable(name="A", value="b")
        servers = [
            schema.McpServerStdio(name="local", command="true", args=["x"], env=[variable]),
            schema.HttpMcpServer(type="http", name="remote", url=model.url, headers=[]),
        ]
        async with agent_for(Editor(), daemon.env | {"HB_HOME": str(relay.home)}) as agent:
            session = (await agent.new_session(cwd=str(workspace), mcp_servers=servers)).session_id
            assert (await agent.prompt(session_id=session, prompt=words("go"))).stop_reason == "end_turn"

    asyncio.run(main())
    expected = {
        "local": {"command": "true", "args": ["x"], "env": {"A": "b"}},
        "remote": {"type": "http", "url": model.url, "headers": {}},
    }
    requests = relay.sent.decode().split("POST /v1/sessions")[1:]
    opening, turn = (next(r for r in requests if r.split(" ")[0].endswith(end)) for end in ("", "/turns"))
    assert all(f'"mcp_servers": {json.dumps(expected)}' in request for request in (opening, turn))


def test_an_editor_that_goes_away_leaves_no_turn_and_no_empty_session(daemon, model, workspace):
    async def main():
        async with agent_for(editor := Editor(), daemon.env) as agent:
            await agent.new_session(cwd=str(workspace), mcp_servers=[])
            session = (await agent.new_session(cwd=str(workspace), mcp_servers=[])).session_id
            prompt = asyncio.create_task(agent.prompt(session_id=session, prompt=words("go")))
            await editor.gets("agent_message_chunk")
        await asyncio.gather(prompt, return_exceptions=True)

    model.say(held("a", "b"))
    asyncio.run(main())
    eventually(lambda: not daemon.status()["queue"]["running"])
    assert len(daemon.call("GET", f"/v1/sessions?workspace={workspace}")["sessions"]) == 1


def test_a_cancel_ends_the_queued_prompts_too(daemon, model, workspace):
    async def main():
        async with agent_for(editor := Editor(), daemon.env) as agent:
            session = (await agent.new_session(cwd=str(workspace), mcp_servers=[])).session_id
            prompts = [
                asyncio.create_task(agent.prompt(session_id=session, prompt=words("go"))) for _ in "1234"
            ]
            await editor.gets("agent_message_chunk")
            waiting = lambda: len(daemon.call("GET", f"/v1/sessions/{session}")["active_turns"]) == 4  # noqa: E731
            await asyncio.to_thread(eventually, waiting)
            await agent.cancel(session_id=session)
            assert {reply.stop_reason for reply in await asyncio.gather(*prompts)} == {"cancelled"}

    model.say(held("a", "b"))
    asyncio.run(main())
    assert len(model.requests) == 1


def test_the_editors_standing_mode_does_not_widen_a_session_and_its_skills_are_offered(
    daemon, model, workspace
):
    async def main():
        async with agent_for(editor := Editor(), daemon.env) as agent:
            await agent.load_session(cwd=str(workspace), session_id="narrow", mcp_servers=[])
            await agent.prompt(session_id="narrow", prompt=words("go"))
            offered = await editor.gets("available_commands_update")
        assert editor.asked == []
        assert {"compact", "ship"} <= {command.name for command in offered.available_commands}

    put(workspace / ".claude/skills/ship/SKILL.md", "Tag it.")
    daemon.cli("run", "--name", "narrow", "--permission-mode", "read-only", "hi")
    model.say(WRITE)
    asyncio.run(main())
    assert "read-only" in model.requests[-1].tool_results[0]
