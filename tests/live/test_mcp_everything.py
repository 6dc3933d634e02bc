"""server-everything, the protocol's reference server, on stdio and over HTTP."""

import contextlib
import json
import os
import socket
import subprocess

import pytest

from hotbed import Client, Decision
from hotbed.scripted import Reply
from tests.e2e.clients.rig import Terminal
from tests.live.mcp_servers import installed
from tests.live.servers import free_port
from tests.sidecar_mcp.project import Project
from tests.support.daemon import eventually, running_daemon

pytestmark = [pytest.mark.live, pytest.mark.timeout(300)]


@contextlib.contextmanager
def over_http(port):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command, env = [*installed("mcp-everything"), "streamableHttp"], os.environ | {"PORT": str(port)}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(listens, 120)
            yield {"url": f"http://127.0.0.1:{port}/mcp"}
        finally:
            server.kill()


@pytest.fixture(scope="module")
def unconfigured(tmp_path_factory):
    with running_daemon(tmp_path_factory.mktemp("everything"), HB_MCP_WAIT_MS=60_000) as daemon:
        daemon.workspace = tmp_path_factory.mktemp("workspace")
        yield daemon


@pytest.fixture(scope="module", params=["stdio", "http"])
def daemon(request, unconfigured):
    program, *arguments = installed("mcp-everything")
    on_stdio = contextlib.nullcontext({"command": program, "args": arguments})
    with on_stdio if request.param == "stdio" else over_http(free_port()) as entry:
        (unconfigured.home / "mcp.json").write_text(json.dumps({"mcpServers": {"all": entry}}))
        yield unconfigured


@pytest.fixture
def project(daemon):
    return Project(daemon, daemon.model)


def test_instructions_structured_results_roots_and_progress_arrive(project):
    turn = project.turn(
        ("mcp__all__get-structured-content", {"location": "Chicago"}),
        ("mcp__all__get-roots-list", {}),
        ("mcp__all__trigger-long-running-operation", {"duration": 2, "steps": 4}),
    )
    weather, roots, _ = (call["result"] for call in turn.results)
    assert json.loads(weather).keys() == {"temperature", "conditions", "humidity"}
    assert project.folder.as_uri() in roots
    assert {event["text"] for event in turn.payloads("tool_output")} & {"[1/4]", "[2/4]", "[3/4]"}
    assert "Everything Server" in project.model.requests[-1].json["messages"][0]["content"]


def test_resources_are_listed_linked_and_attached_and_prompts_are_commands(project):
    with Client(home=project.daemon.home, env=project.daemon.env) as client:
        session = client.session(workspace=project.folder)
        document = next(each for each in session.resources() if each["uri"].endswith("features.md"))
        project.model.say("Done.", "Done.", "Done.")
        session.send(f"Sum up {document['mention']}.").wait()
        assert "Features" in json.dumps(project.model.requests[-1].json["messages"][-1])
        session.send('/all:args-prompt "New York" state=NY').wait()
        assert "weather in New York, NY" in json.dumps(project.model.requests[-1].json["messages"][-1])
        session.send("/all:resource-prompt Text 3").wait()
        assert "Resource 3" in json.dumps(project.model.requests[-1].json["messages"][-1])
    linked = "demo://resource/dynamic/text/2"
    links, read = project.results(
        ("mcp__all__get-resource-links", {"count": 2}), ("mcp_resource", {"server": "all", "uri": linked})
    )
    assert linked in links and "Resource 2" in read


def test_a_form_and_a_link_are_put_to_the_user(project):
    asked = []

    def answer(request):
        asked.append(request.question["text"])
        return Decision(True, message="Ada" if len(asked) == 1 else None)

    visit = {"url": "https://example.com/agree"}
    calls = [("mcp__all__trigger-elicitation-request", {})]
    calls += [("mcp__all__trigger-url-elicitation", visit | {"errorPath": each}) for each in (False, True)]
    project.model.say(*(Reply(calls=[call]) for call in calls), "Done.")
    with Client(home=project.daemon.home, env=project.daemon.env) as client:
        client.session(workspace=project.folder, on_permission=answer).send("go").wait()
    form, link, refused = project.model.requests[-1].tool_results[-3:]
    assert "Name: Ada" in form and '"integer": 42' in form
    assert '"action": "accept"' in link and visit["url"] in asked[-2] and "call it again" in refused


def test_the_chat_completes_resources_and_prompts_and_shows_progress_and_questions(project):
    model = project.model
    slow = "mcp__all__trigger-long-running-operation", {"duration": 4, "steps": 4}
    form = "mcp__all__trigger-elicitation-request", {}
    model.say("Read it.", Reply(calls=[slow]), Reply(calls=[form]), "All done.")
    with contextlib.closing(Terminal(project.daemon, ["chat"])) as chat:
        chat.sees("workspace mode").type("Sum up @all:features").sees("▸ all:demo://resource/static")
        chat.type("\r").sees("@all:demo://resource/static/document/features.md").type("\r").sees("Read it.")
        assert "attached this resource" in json.dumps(model.requests[-1].json["messages"][-1])
        chat.type("/all:args").sees("/all:args-prompt city [state]").type("\t").type("Oslo\r").sees("/4]")
        chat.sees("(1 of 13)").type("Ada\r").sees("(2 of 13)").type("(decline)\r").sees("All done.")
    assert b"weather in Oslo" in model.requests[-1].body and "declined" in model.requests[-1].tool_results[-1]


def test_calls_go_on_after_the_http_server_has_restarted(unconfigured):
    project, port = Project(unconfigured, unconfigured.model), free_port()
    for word in ("before", "after"):
        with over_http(port) as entry:
            (unconfigured.home / "mcp.json").write_text(json.dumps({"mcpServers": {"all": entry}}))
            assert project.results(("mcp__all__echo", {"message": word})) == [f"Echo: {word}"]
