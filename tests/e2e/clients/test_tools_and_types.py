"""The Python client's tools and typed answers, and the command line's agents."""

import asyncio
import datetime
import functools
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated, Literal

import pydantic
import pytest

import hotbed
from hotbed.scripted import Reply
from tests.support.manual import DOCS, examples, run_opening_example


@dataclass
class Verdict:
    day: datetime.date
    mood: Literal["good", "bad"]


def client_of(daemon, kind=hotbed.Client):
    return kind(env=daemon.env, autostart=False)


def test_functions_become_tools_and_the_answer_an_instance(daemon, model, caplog):
    served = []

    @hotbed.tool
    def book(
        day: Annotated[datetime.date, "When"],
        request: hotbed.ToolRequest,
        copy: int = pydantic.Field(1, ge=1),
    ) -> Verdict:
        """Book a table."""
        served.append((day, copy, request.session_id, request.call_id))
        return Verdict(day, "good")

    @hotbed.tool(name="fail")
    async def failing(foreseen: bool):
        raise hotbed.ToolError("No such guest.") if foreseen else KeyError("password")

    calls = [("book", {"day": "2027-03-01"}), ("fail", {"foreseen": True}), ("fail", {"foreseen": False})]
    model.say(Reply(calls=calls), "Done!", '{"day": "2027-03-01", "mood": "good"}')
    with client_of(daemon) as client:
        session = client.session(workspace=daemon.workspace, tools=[book, failing], metadata={"a b": 1})
        day = datetime.date(2027, 3, 1)
        assert session.ask("Book it", Verdict) == Verdict(day, "good")
        assert [each["session_id"] for each in client.sessions(metadata={"a b": 1})] == [session.id]
        turn = session.attach(session.prompts()[0]["input_id"])
        assert turn.output() == {"day": "2027-03-01", "mood": "good"}  # and no tool has run again
    assert served == [(day, 1, session.id, "call_1_0")]
    assert model.requests[1].tool_results == [
        '{"day":"2027-03-01","mood":"good"}',
        "No such guest.",
        "The tool failed with KeyError, perhaps part of the way.",
    ]
    assert "KeyError: 'password'" in caplog.text
    assert model.requests[0].json["tools"][-2]["function"] == {
        "name": "book",
        "description": "Book a table.",
        "parameters": {
            "type": "object",
            "additionalProperties": False,
            "properties": {
                "day": {"type": "string", "format": "date", "description": "When"},
                "copy": {"type": "integer", "default": 1, "minimum": 1},
            },
            "required": ["day"],
        },
    }


def test_read_only_tools_overlap_and_run_once_however_many_clients_attach(daemon, model):
    async def main():
        both, ran = asyncio.Barrier(2), []

        @hotbed.tool(read_only=True)
        async def look(number: int) -> int:
            ran.append(number)
            await both.wait()
            return number * 2

        async with client_of(daemon, hotbed.AsyncClient) as client:
            session = await client.session(workspace=daemon.workspace, tools=[look])
            input_id = await session.submit("look twice")
            later = await client.resume(session.id, tools=[look])
            turns = [await each.attach(input_id) for each in (session, later)]
            await asyncio.gather(*(turn.wait() for turn in turns))
        return ran

    model.say(Reply(calls=[("look", {"number": 1}), ("look", {"number": 2})]))
    assert sorted(asyncio.run(main())) == [1, 2]
    assert model.requests[-1].tool_results == ["2", "4"]


def test_a_decorated_async_function_runs_and_an_optional_request_stays_hidden(daemon, model):
    async def whose(request: hotbed.ToolRequest | None = None):
        return [request.session_id, b"\xff"]

    wrapped = hotbed.tool(functools.wraps(whose)(lambda **arguments: whose(**arguments)))
    assert wrapped.definition["parameters"]["properties"] == {}

    def blocking():
        with client_of(daemon) as client:
            session = client.session(workspace=daemon.workspace, tools=[wrapped])
            session.send("go").wait()
            return session.id

    async def on_a_loop():
        async with client_of(daemon, hotbed.AsyncClient) as client:
            session = await client.session(workspace=daemon.workspace, tools=[wrapped])
            await (await session.send("go")).wait()
            return session.id

    for run in (blocking, lambda: asyncio.run(on_a_loop())):
        model.say(Reply(calls=[("whose", {})]))
        session_id = run()
        assert model.requests[-1].tool_results == [str([session_id, b"\xff"])]


def test_a_limit_is_never_silent(daemon, model, caplog):
    model.say(*[Reply("so far", calls=[("glob", {"pattern": "*"})])] * 2)
    with client_of(daemon) as client:
        session = client.session(workspace=daemon.workspace, settings={"max_steps": 1})
        assert list(session.send("go").text()) == ["so far"]
        assert "stopped at its limit max_steps" in caplog.text
        with pytest.raises(hotbed.HotbedError, match="max_steps"):
            session.ask("go", Verdict)


def test_a_function_that_cannot_be_a_tool_is_refused_at_once(daemon):
    with pytest.raises(TypeError, match="'name' of the tool <lambda> needs a type hint"):
        hotbed.tool(lambda name: name)
    with pytest.raises(TypeError, match=r"@hotbed\.tool"), client_of(daemon) as client:
        client.session(tools=[print])


def test_the_command_line_names_an_agent_and_finds_its_sessions(daemon, model, workspace):
    (workspace / ".agents/agents").mkdir(parents=True)
    (workspace / ".agents/agents/poet.md").write_text("---\ndescription: Rhymes\ntools: []\n---\nYou rhyme.")
    assert daemon.cli("agents").stdout.split()[:2] == ["poet", "Rhymes"]
    assert daemon.cli("run", "--agent", "poet", "--metadata", "for=a=b", "hi").returncode == 0
    assert model.requests[0].json["messages"][0]["content"] == "You rhyme."
    listed = daemon.cli("sessions", "list", "--agent", "poet", "--metadata", "for=a=b", "--json")
    assert json.loads(listed.stdout)["metadata"] == {"for": "a=b"}


def test_the_example_backend_refunds_an_order_once_a_person_agrees(daemon, model):
    model.say(Reply(calls=[("look_up_order", {"number": 1002}), ("refund_order", {"number": 1001})]))
    model.say('{"outcome": "refunded", "reply": "Sorry about the teapot."}')
    command = [sys.executable, "-P", DOCS.parent / "examples/support_desk.py", "ada", "My teapot broke."]
    said = subprocess.check_output(command, env=daemon.env, input="y\n", text=True, timeout=60)
    assert sorted(said.splitlines()) == [
        "Allow refund_order with {'number': 1001}? [y/N]",
        "audit: look_up_order -> 'This customer has no order 1002.'",
        "audit: refund_order -> 'Refunded 3400 cents.'",
        "audit: run_completed",
        "refunded: Sorry about the teapot.",
    ]
    assert len(model.requests[0].json["tools"]) == 2


def test_the_manual_s_examples_run(daemon, model, monkeypatch, capsys):
    run_opening_example("own-agents.md", daemon)
    assert len(model.requests[0].json["tools"]) == 3
    model.say(
        "Two.", Reply(calls=[("stock", {"item": "teapot"})]), "Three.", '{"name": "MIT", "permissive": true}'
    )
    monkeypatch.setattr(os, "environ", daemon.env)
    monkeypatch.chdir(daemon.workspace)
    for page in ("own-agents.md", "caller-tools.md", "typed-answers.md"):
        exec(examples(page, "python")[0], {"__name__": __name__})
    assert re.fullmatch(r"Two.\nasked by \w+\nThree.\nMIT True\n", capsys.readouterr().out)
