"""What a server has besides tools: instructions, prompts, resources, questions, progress and roots."""

import json

from hotbed.content.text import quoted_file
from hotbed.scripted import Reply
from tests.sidecar_mcp.project import odd, tool
from tests.support.daemon import eventually

FORM = {
    "type": "object",
    "properties": {
        "age": {"type": "integer", "minimum": 1},
        "city": {"type": "string", "default": "Oslo"},
        "pets": {
            "type": "array",
            "items": {"anyOf": [{"const": c, "title": c.title()} for c in ("cat", "dog")]},
        },
        "note": {"type": "string"},
    },
    "required": ["age"],
}
ELICIT = {"method": "elicitation/create", "params": {"message": "Who are you?", "requestedSchema": FORM}}


def serve(project, *flags, **entry):
    project.offer(tool("t", readOnlyHint=True))
    project.configure(odd=odd("--more", *flags, **entry))


def begin(project, *calls, session=None, **options):
    project.model.say(*(Reply(calls=[("mcp__odd__t", each)]) for each in calls), "Done.")
    return project.daemon.begin(session or project.session, can_answer=True, **options)


def answer(project, turn, **decision):
    """Returns the question."""
    asked = turn.until("permission_request")
    path = f"/v1/sessions/{asked['session_id']}/permissions/{asked['payload']['request_id']}"
    project.daemon.call("POST", path, {"allow": True} | decision)
    return asked["payload"]["question"]


def test_instructions_resources_and_prompts_reach_the_model(project):
    serve(project)
    daemon, session = project.daemon, project.session
    reads = [("mcp_resource", {"server": "odd"}), ("mcp_resource", {"server": "odd", "uri": "note://x"})]
    assert sorted(project.results(reads)) == ["[note://x]\nThe text of note://x", "note://a b (first)"]
    assert "Always knock first." in project.model.requests[-1].json["messages"][0]["content"]

    (resource,) = daemon.call("POST", f"/v1/sessions/{session}/resources", {})["resources"]
    text = f"See {resource['mention']}, (@odd:note://c), @odd:bad and me@odd:note://d."
    turn = daemon.turn(session, f"{text}\n{quoted_file('a.txt', '@odd:note://d')}")
    sent = json.dumps(project.model.requests[-1].json["messages"][-1])
    assert "The text of note://a b" in sent and "The text of note://c" in sent and "of note://d" not in sent
    assert "bad of odd is not attached" in turn.payloads("warning")[0]["message"]

    listed = daemon.call("POST", f"/v1/sessions/{session}/commands", {})["commands"]
    assert [(each["name"], each["argument_hint"]) for each in listed] == [("odd:review", "file [focus]")]
    daemon.turn(session, '/odd:review "my file.py" it\'s too slow')
    expected = {"file": "my file.py", "focus": "it's too slow"}
    assert json.dumps(f"Review {json.dumps(expected)}")[1:-1] in project.model.requests[-1].body.decode()
    for command, cause in (("/odd:review focus=x", "needs file"), ("/odd:nope", "has: /odd:review")):
        assert cause in daemon.turn(session, command).events[-1]["payload"]["message"]


def test_an_agent_gets_the_resources_and_instructions_only_of_its_own_servers(project):
    serve(project)
    for tools, offered in ((["mcp__odd"], True), (["mcp__odd__t"], False), (["mcp__other"], False)):
        project.daemon.turn(project.daemon.session(agent={"tools": ["read", *tools]}))
        assert ("mcp_resource" in project.offered()) == offered
    assert b"Always knock first." not in project.model.requests[-1].body


def test_a_steer_can_attach_a_resource(project):
    serve(project)
    (hold := project.folder / "hold").touch()
    turn = begin(project, {"wait_while": "hold"})
    turn.until("tool_call")
    project.daemon.call("POST", f"/v1/sessions/{project.session}/steer", {"text": "and @odd:note://late"})
    hold.unlink()
    assert turn.finish().payloads("steered") and b"The text of note://late" in project.model.requests[-1].body


def test_a_form_is_asked_field_by_field_and_can_be_declined_or_withdrawn(project):
    serve(project)
    (hold := project.folder / "hold").touch()
    (running := project.folder / "running").touch()  # the turn's end would withdraw the question too
    asks = {"ask": ELICIT}, {"ask": ELICIT, "n": 2}, {"ask": ELICIT, "give_up_without": "hold"}
    turn = begin(project, *asks, {"wait_while": "running"})
    first = answer(project, turn, message="0")
    assert first["server"] == "odd" and "Who are you? (1 of 4)" in first["text"]
    assert "at least 1" in answer(project, turn, message="42")["text"]
    assert answer(project, turn)["text"].endswith("Answer - to keep the default: Oslo")
    answer(project, turn, message="Dog, 1")
    answer(project, turn, message="-")
    answer(project, turn, allow=False)
    turn.until("permission_request")
    hold.unlink()
    turn.until("permission_resolved")
    running.unlink()
    accepted, declined, *_ = (call["result"] for call in turn.finish().results)
    content = {"age": 42, "city": "Oslo", "pets": ["dog", "cat"]}
    assert json.loads(accepted) == {"action": "accept", "content": content}
    assert json.loads(declined) == {"action": "decline"}
    assert "no longer waits" in turn.payloads("permission_resolved")[-1]["reason"]
    assert json.loads(project.results(("mcp__odd__t", {"ask": ELICIT}))[0]) == {"action": "cancel"}


def test_progress_is_shown_and_a_question_goes_only_to_the_session_that_caused_it(project):
    serve(project)
    (hold := project.folder / "hold").touch()
    waiting = {"progress": {"progress": 1, "total": 4, "message": "Reading"}, "wait_while": "hold"}
    project.model.say(*(Reply(calls=[("mcp__odd__t", each)]) for each in (waiting, {"ask": ELICIT})), "Done.")
    other = project.daemon.begin(project.daemon.session(), can_answer=True)
    assert other.until("tool_output")["payload"]["text"] == "[1/4] Reading"
    asking = project.daemon.begin(project.session, can_answer=True)
    eventually(lambda: len(project.heard("tools/call")) == 2)
    hold.unlink()
    answer(project, asking, allow=False)
    assert not other.finish().payloads("permission_request") and asking.finish().outcome == "success"


def test_structured_content_is_added_unless_the_text_says_the_same(project):
    serve(project)
    cases = [
        ("Done", {"id": 7, "ok": True}, 'Done\n\n{"id":7,"ok":true}'),
        ('{"id": 7, "ok": true}', {"id": 7, "ok": True}, '{"id": 7, "ok": true}'),
        ("12", {"result": "12"}, "12"),
    ]
    for text, structured, expected in cases:
        result = {"content": [{"type": "text", "text": text}], "structuredContent": structured}
        assert project.results(("mcp__odd__t", {"result": result})) == [expected]
    assert project.results(("mcp__odd__t", {"result": {"structuredContent": {"id": 7}}})) == ['{"id":7}']


def test_the_workspace_is_the_root_unless_the_command_names_folders(project):
    (project.folder / "docs").mkdir()
    project.offer(tool("t", readOnlyHint=True))
    project.configure(plain=odd(), named=odd("docs"), chosen=odd(roots=["docs"]))
    asks = [(f"mcp__{name}__t", {"ask": {"method": "roots/list"}}) for name in ("plain", "named", "chosen")]
    plain, named, chosen = map(json.loads, project.results(*asks))
    assert [root["uri"] for root in plain["roots"]] == [project.folder.as_uri()]
    assert [root["uri"] for root in chosen["roots"]] == [(project.folder / "docs").as_uri()]
    assert "roots" not in named
