"""A real daemon's replies and streams, on every route, against the schema that it publishes."""

import contextlib
import json
import re
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import jsonschema_rs
import msgspec
import pytest

from hotbed.protocol.events import PAYLOAD_TYPES, decode_payload
from hotbed.scripted import Reply
from tests.e2e.agent.user import NOW, bash, gate, put, task, write
from tests.sidecar_mcp.project import odd, on_sdk, tool
from tests.support.composio import composio_server
from tests.support.daemon import eventually, held
from tests.support.stalled_call import stalled
from tests.support.trees import commit_all

AGENT = Path(__file__).parents[2] / "harness_host" / "acp" / "sdk_agent.py"
CONFIG = f"""
[[hooks]]
event = "after_tool"
command = "true"

[harnesses.other]
command = {json.dumps([sys.executable, str(AGENT), "resume"])}
"""


def closed(schemas):
    """The published schema allows further fields, for later versions. This one must declare all that it sends."""
    extended = {choice["$ref"].rpartition("/")[2] for choice in schemas["HistoryRecord"]["allOf"][0]["anyOf"]}
    for name, schema in schemas.items():
        if "properties" in schema:
            schema["additionalProperties"] = False
        if name in extended:
            schema["properties"]["seq"] = {"type": "integer"}
    return schemas


class CheckedApi:
    """Makes requests, checks what comes back, and notes which routes and event types it has seen."""

    def __init__(self, daemon):
        self.daemon = daemon
        document = daemon.call("GET", "/openapi.json")
        self.paths, self._schemas = document["paths"], closed(document["components"]["schemas"])
        self.routes, self.event_types = set(), set()

    def validate(self, value, schema):
        jsonschema_rs.Draft202012Validator(schema | {"components": {"schemas": self._schemas}}).validate(
            value
        )

    def content(self, method, target, status):
        path = next(
            p for p in self.paths if re.fullmatch(re.sub(r"{\w+}", "[^/]+", p), target.partition("?")[0])
        )
        if status < 400:
            self.routes.add((path, method.lower()))
        responses = self.paths[path][method.lower()]["responses"]
        return responses[str(status) if status < 400 else f"{status // 100}XX"]["content"]

    def call(self, method, target, expect=(200, 201, 202), **body):
        status, document = self.daemon.request(method, target, body or None)
        assert status in expect, document
        self.validate(document, self.content(method, target, status)["application/json"]["schema"])
        return document

    @contextlib.contextmanager
    def stream(self, method, target, **body):
        """Checks the events that were read from it."""
        with contextlib.closing(self.daemon.stream(method, target, body or None)) as stream:
            yield stream
        item = self.content(method, target, 200)["text/event-stream"]["schema"]
        self.validate(stream.events, {"items": item["properties"]["data"]["contentSchema"], "minItems": 1})
        for event in stream.events:
            typed = decode_payload(event["event_type"], event["payload"])
            assert msgspec.to_builtins(typed) == event["payload"]
        self.event_types.update(stream.types)

    def turn(self, session, text="hello", **body):
        with self.stream("POST", f"{session}/turns", text=text, **body) as turn:
            return turn.finish()

    def new_session(self, **body):
        created = self.call("POST", "/v1/sessions", workspace=str(self.daemon.workspace), **body)
        return f"/v1/sessions/{created['session_id']}"


@pytest.fixture
def api(unstarted, tmp_path):
    daemon = unstarted(AGENT_STORE=tmp_path)
    daemon.home.mkdir(0o700)
    (daemon.home / "config.toml").write_text(CONFIG)
    return CheckedApi(daemon.start())


def use_tools(api, model):
    session = api.new_session(permission_mode="ask")
    model.say(Reply(calls=[task("child")]), Reply(calls=[write("a"), write("b")]), "child done")
    model.say(Reply("done", thinking="hm"))
    with api.stream("POST", f"{session}/turns", text="go", can_answer=True, idempotency_key="k") as turn:
        for allow in (True, False):
            request = turn.until("permission_request")["payload"]
            api.call("POST", f"{session}/permissions/{request['request_id']}", allow=allow)
        assert turn.finish().outcome == "success"
    with api.stream("GET", f"{session}/turns/{turn.input_id}/events") as replay:
        assert replay.finish().events == turn.events
    api.call("POST", f"{session}/turns/{turn.input_id}/credentials", env={})


def show_work_in_progress(api, model):
    session = api.new_session(permission_mode="full")
    calls = [bash(f"echo early; {gate('shown')}"), ("todo", {"todos": [{"text": "look"}]})]
    slow = stalled(write("slow", "line\n" * 100))
    model.say(Reply(calls=calls), slow)
    with api.stream("POST", f"{session}/turns", text="go") as turn:
        turn.until("tool_output")
        (api.daemon.workspace / "shown").touch()
        turn.until("tool_input")
        slow.hold.set()
        assert turn.finish().outcome == "success"
    api.call("GET", f"{session}/history")
    api.call("GET", f"{session}/todos")
    put(api.daemon.home / "commands/review.md", "Review $1")
    assert api.call("POST", f"{session}/commands")["commands"]
    api.turn(session, plan=True)


def wait_for_an_answer(api, model):
    session = api.new_session()
    model.say(Reply(calls=[("ask_user", {"question": "Which colour?", "choices": ["red"]})]))
    body = {"text": "paint", "approvals": "wait", "can_answer": False}
    with api.stream("POST", f"{session}/turns", **body) as turn:
        turn.until("run_suspended")
        (request,) = api.call("GET", "/v1/approvals")["approvals"]
        assert api.call("GET", "/v1/inbox")["approvals"] == [request]
        api.call("POST", f"{session}/permissions/{request['request_id']}", allow=True, message="red")
        assert turn.finish().outcome == "success"


def use_a_callers_tool(api, model):
    agent = {"system_prompt": "Help.", "agents": {"scout": {"tools": ["read"]}}}
    session = api.new_session(agent=agent, caller_tools=[{"name": "look_up"}], metadata={"tenant": 1})
    api.call("GET", f"/v1/agents?workspace={api.daemon.workspace}")
    model.say(Reply(calls=[("look_up", {})]), "no JSON", "[1]")
    with api.stream("POST", f"{session}/turns", text="go", output_schema={"type": "array"}) as turn:
        request_id = turn.until("tool_request")["payload"]["request_id"]
        api.call("POST", f"{session}/tool_requests/{request_id}/claim")
        assert api.call("GET", f"{session}/tool_requests")["tool_requests"]
        api.call("POST", f"{session}/tool_results/{request_id}", result="found")
        assert turn.finish().events[-1]["payload"]["output"] == [1]


def steer_and_cancel(api, model):
    session = api.new_session(permission_mode="full")
    model.say(Reply(calls=[bash(gate())]), reply := held())
    with api.stream("POST", f"{session}/turns", text="go") as turn:
        turn.until("tool_call")
        api.call("POST", f"{session}/steer", text="first")
        with api.stream("POST", f"{session}/steer", text="second") as steer:
            steer.until("input_stored")  # or it may miss this step, and wait behind the held reply
            (api.daemon.workspace / "go").touch()
            steer.finish()
        queued = api.call("POST", f"{session}/turns", text="later")["input_id"]
        assert {each["state"] for each in api.call("GET", session)["active_turns"]} == {"running", "queued"}
        api.call("POST", f"{session}/cancel", input_id=queued)
        with api.stream("GET", f"{session}/turns/{queued}/events") as never_run:
            assert never_run.finish().events[-1]["payload"]["text"] == "later"
        turn.until("output_delta")
        api.call("POST", f"{session}/cancel")
        assert turn.finish().outcome == "cancelled"
    reply.hold.set()
    api.call("POST", f"{session}/cancel")


def meet_failures(api, model):
    session = api.new_session()
    model.say(Reply(status=429, headers=NOW), Reply(status=529, headers=NOW))
    assert api.turn(session, settings={"fallback_model": "openai/spare"}).outcome == "success"
    model.say(Reply(calls=[bash("true")]))
    assert api.turn(session, settings={"max_steps": 1}).outcome == "limit"
    model.say(Reply(status=401))
    assert api.turn(session).outcome == "auth_failed"
    model.say(Reply(calls=[bash(gate("never"))]))
    assert api.turn(session, settings={"turn_timeout_ms": 500}).outcome == "turn_timeout"
    api.call("GET", "/v1/sessions/nobody", expect=[404])
    api.call("POST", f"{session}/turns", expect=[400], txet="misspelt")


def keep_a_session(api, model):
    session = api.new_session()
    api.call("POST", f"{session}/prewarm")
    api.call("POST", "/v1/settings", session_id=session.rpartition("/")[2])
    with api.stream("GET", f"{session}/events") as events:
        model.say(Reply(calls=[bash("seq 1000")]), "word " * 2000)
        api.turn(session, settings={"fast_model": "openai/fast"})
        events.until("session_titled")
    api.turn(session, "word " * 2000)
    with api.stream("POST", f"{session}/compact") as compaction:
        assert compaction.finish().outcome == "success"
    api.daemon.follow(session.rpartition("/")[2], api.call("POST", f"{session}/compact")["input_id"]).finish()
    records = api.call("GET", f"{session}/history")["records"]
    assert {record["type"] for record in records} >= {"user", "note", "assistant", "result", "compaction"}
    api.call("PATCH", session, model="openai/other")
    assert api.call("GET", session)["last_ttft"]
    fork = f"/v1/sessions/{api.call('POST', f'{session}/fork')['session_id']}"
    with open(api.call("GET", fork)["log"], "ab") as log:
        log.write(b"damage")
    assert not api.call("POST", f"{fork}/verify")["ok"]
    api.call("DELETE", fork)
    api.call("GET", "/v1/sessions")


def follow_the_feed(api):
    with api.stream("GET", "/v1/events") as feed:
        session = api.new_session()
        api.turn(session)
        api.call("PATCH", session, model="openai/other")
        api.call("DELETE", session)
        feed.until("session_removed")


def undo_and_merge(api, model, repository):
    repository.mkdir()
    (repository / "README").write_text("hello")
    commit_all(repository)
    for method, ending in (("POST", "worktree/merge"), ("DELETE", "worktree")):
        created = api.call("POST", "/v1/sessions", workspace=str(repository), worktree=True)
        session = f"/v1/sessions/{created['session_id']}"
        model.say(Reply(calls=[write(method)]), "done")
        api.turn(session)
        api.call("GET", f"{session}/diff")
        api.call("GET", f"{session}/prompts")
        api.call("POST", f"{session}/rewind")
        api.call("POST", f"{session}/rewind", redo=True)
        api.call("GET", f"{session}/history")
        api.call("GET", "/v1/worktrees")
        api.call(method, f"{session}/{ending}")


def run_a_job(api, model):
    session = api.new_session()
    model.say(Reply(calls=[bash("echo up; sleep 600", background=True)]), "started")
    api.turn(session)
    (job,) = api.call("GET", f"{session}/jobs")["jobs"]
    api.call("GET", f"{session}/jobs/{job['id']}/output")
    api.call("POST", f"{session}/jobs/{job['id']}/stop")
    api.call("GET", "/v1/jobs")


def use_another_harness(api):
    turn = api.turn(api.new_session(harness="other"))
    assert turn.payloads("run_started")[0]["harness"] == "other"


def use_mcp(api, workspace):
    (workspace / "tools.json").write_text(json.dumps([tool("t")]))
    (workspace / ".mcp.json").write_text('{"mcpServers": {}}')  # not trusted, which earns a warning
    servers = {"odd": odd(cwd=str(workspace)), "gone": {"command": "no-such-program"}}
    api.turn(session := api.new_session(), mcp_servers=servers)
    api.call("POST", f"{session}/resources", mcp_servers=servers)
    api.call("POST", "/v1/mcp/check", workspace=str(workspace), mcp_servers=servers)
    eventually(lambda: api.call("GET", "/v1/status")["sidecar"]["servers"])
    api.call("POST", "/v1/trust", workspace=str(workspace))
    rule = api.call("POST", "/v1/rules", scope="always", kind="tool", value="odd/t")
    api.call("GET", "/v1/rules")
    api.call("DELETE", f"/v1/rules/{rule['rule_id']}")
    with composio_server() as composio:
        for step in ("accounts", "connect", "finish", "disconnect"):
            caller = {"workspace": str(workspace), "env": composio.env}
            api.call("POST", "/v1/integrations", step=step, toolkit="github", **caller)


def log_in(api, workspace):
    entry = on_sdk()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", listener.fileno()
        server = subprocess.Popen([entry["command"], *entry["args"], str(descriptor)], pass_fds=[descriptor])
    try:
        body = {"workspace": str(workspace), "name": "far", "mcp_servers": {"far": {"url": url}}}
        address = api.call("POST", "/v1/mcp/login", **body)["url"]
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).close()
        assert api.call("POST", "/v1/mcp/login", step="finish", **body)["server"]["state"] == "ready"
    finally:
        server.kill()
        server.wait()


def run_unattended(api, model, workspace):
    api.call("POST", "/v1/webhooks", name="alerts", url=f"{model.url}/no-such-route")
    api.call("POST", "/v1/schedules", name="yearly", cron="@yearly", text="hello", workspace=str(workspace))
    api.call("POST", "/v1/schedules/yearly/run")
    eventually(lambda: api.call("GET", "/v1/webhooks")["webhooks"][0]["failures"])
    api.call("POST", "/v1/webhooks/alerts/test")
    api.call("PATCH", "/v1/schedules/yearly", paused=True)
    for target in ("/v1/schedules", "/v1/schedules/yearly"):
        api.call("GET", target)
    for target in ("/v1/schedules/yearly", "/v1/webhooks/alerts"):
        api.call("DELETE", target)


def operate(api, workspace):
    for target in ("/healthz", "/openapi.json", "/v1/ttft", "/v1/usage", "/v1/usage?by=session"):
        api.call("GET", target)
    api.call("POST", "/v1/doctor", workspace=str(workspace))
    assert api.call("POST", "/v1/models", workspace=str(workspace))["models"]
    api.call("POST", "/v1/tokens", name="app", scopes=["run"], ceiling={"folders": [str(workspace)]})
    api.call("GET", "/v1/tokens")
    api.call("GET", "/v1/token")
    api.call("DELETE", "/v1/tokens/app")
    api.call("POST", "/v1/reload")
    api.call("POST", "/v1/restart")
    api.daemon.logged("stopped")  # a shutdown before that would make it a stop
    api.call("POST", "/v1/shutdown")


def test_every_route_and_every_event_fits_the_schema(api, model, workspace, tmp_path):
    use_tools(api, model)
    show_work_in_progress(api, model)
    wait_for_an_answer(api, model)
    use_a_callers_tool(api, model)
    steer_and_cancel(api, model)
    meet_failures(api, model)
    keep_a_session(api, model)
    undo_and_merge(api, model, tmp_path / "repository")
    run_a_job(api, model)
    follow_the_feed(api)
    use_another_harness(api)
    use_mcp(api, workspace)
    log_in(api, workspace)
    run_unattended(api, model, workspace)
    operate(api, workspace)
    described = {(path, method) for path, methods in api.paths.items() for method in methods}
    assert described - api.routes == {("/metrics", "get")}  # which is text
    assert api.event_types == PAYLOAD_TYPES.keys()


def test_the_check_refuses_a_payload_that_does_not_fit_its_event_type(api):
    event = {"session_id": "s", "input_id": "i", "sequence": 1, "event_type": "output_delta", "timestamp": ""}
    schema = {"$ref": "#/components/schemas/Event"}
    api.validate(event | {"payload": {"delta": "a"}}, schema)
    for payload in ({}, {"delta": 1}, {"delta": "a", "extra": 1}, {"message": "a"}):
        with pytest.raises(jsonschema_rs.ValidationError):
            api.validate(event | {"payload": payload}, schema)
