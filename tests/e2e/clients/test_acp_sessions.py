"""An editor's choices and buffers. Each test is one long scenario."""

import asyncio
import json
import subprocess
from pathlib import Path

import acp
import pytest
from acp import schema

from hotbed.scripted import Reply
from tests.e2e.agent.user import put
from tests.e2e.clients.editor import Editor, agent_for, words
from tests.e2e.clients.rig import WRITE, held
from tests.support.daemon import HOTBED, KEY


def current(options):
    return {option.id: option.current_value for option in options}


def calls(*pairs):
    return Reply(calls=pairs)


def edit(path, old, new):
    return "edit", {"path": path, "old_text": old, "new_text": new}


def test_a_session_is_configured_planned_listed_closed_resumed_and_deleted(
    daemon, model, workspace, tmp_path
):
    cwd, library = str(workspace), tmp_path / "user/library"  # a home is writable only where it is named
    library.mkdir(parents=True)

    async def main():
        editor = Editor("reject_once", "allow_once")
        async with agent_for(
            editor, daemon.env | {"HOME": str(library.parent)}, session={"notices": {}}
        ) as agent:
            for bad in ({"cwd": "here"}, {"cwd": cwd, "additional_directories": [f"{library}/none"]}):
                with pytest.raises(acp.RequestError, match=r"absolute|not a folder"):
                    await agent.new_session(**bad)
            offered = await agent.session_options(cwd=cwd)
            new = await agent.new_session(cwd=cwd, additional_directories=[str(library)])
            session = {"session_id": new.session_id}
            expected = {"mode": "ask", "model": "openai/scripted", "thinking": "default"}
            assert current(new.config_options) == current(offered.config_options) == expected
            assert not (await agent.list_sessions(cwd=cwd)).sessions

            for option, value in (("mode", "wide"), ("model", "nobody/x"), ("colour", "red")):
                with pytest.raises(acp.RequestError):
                    await agent.set_config_option(config_id=option, value=value, **session)
            await agent.set_session_mode(mode_id="workspace", **session)
            await agent.set_config_option(config_id="model", value="openai/other", **session)
            chosen = await agent.set_config_option(config_id="mode", value="plan", **session)
            assert current(chosen.config_options) == expected | {"mode": "plan", "model": "openai/other"}

            todo = ("todo", {"todos": [{"text": "Build", "status": "in_progress"}]})
            waits = "echo '```early'; until test -e seen; do sleep 0.01; done"
            work = calls(todo, ("bash", {"command": f"touch {library}/made; {waits}"}))
            model.say(WRITE, "A plan.", "A better plan.", work, "Done.")
            assert (await agent.prompt(prompt=words("think"), **session)).stop_reason == "end_turn"
            assert not (workspace / "a.txt").exists() and str(library) in model.requests[0].prompt
            prompt = asyncio.create_task(agent.prompt(prompt=words("revise"), **session))
            running = await editor.gets("tool_call_update", status="in_progress")
            assert running.content[0].content.text == "````\n```early\n````"
            (workspace / "seen").touch()
            assert (await prompt).stop_reason == "end_turn" and (library / "made").exists()
            assert editor.of("current_mode_update")[-1].current_mode_id == "workspace"
            assert editor.of("plan")[0].entries[0].content == "Build"
            assert 0 < (usage := editor.of("usage_update")[-1]).used < usage.size
            await editor.gets("session_info_update", title="think")

            model.say(held("a", "b"))
            editor.updates.clear()
            prompt = asyncio.create_task(agent.prompt(prompt=words("wait"), **session))
            await editor.gets("agent_message_chunk")
            await agent.close_session(**session)
            assert (await prompt).stop_reason == "cancelled"
            with pytest.raises(acp.RequestError, match="has not been created"):
                await agent.prompt(prompt=words("go"), **session)

            await agent.set_session_title(title=" My\ntitle ", **session)
            (listed,) = (await agent.list_sessions(cwd=cwd)).sessions
            assert (listed.session_id, listed.title) == (new.session_id, "My title")
            editor.updates.clear()
            terse = schema.SystemPrompt(mode="override", content=words("Be terse."))
            resumed = await agent.resume_session(cwd=cwd, system_prompt=terse, **session)
            assert current(resumed.config_options) == expected | {"model": "openai/other"}
            assert not editor.of("user_message_chunk")
            await agent.prompt(prompt=words("go"), **session)
            assert model.requests[-1].json["messages"][0]["content"].startswith("Be terse.")
            for _ in "12":
                await agent.delete_session(**session)
            assert not (await agent.list_sessions(cwd=cwd)).sessions

    asyncio.run(main())
    assert {request.json["model"] for request in model.requests} == {"other"}


class EditorWithBuffers(Editor):
    """It never reloads a buffer, and saves one only when it is written."""

    def __init__(self, buffers):
        super().__init__(*["allow_once"] * 20)
        self.buffers, self.read = buffers, []

    async def read_text_file(self, path, **_):
        self.read.append(path)
        if path not in self.buffers:
            raise acp.RequestError.resource_not_found(path)
        return schema.ReadTextFileResponse(content=self.buffers[path])

    async def write_text_file(self, path, content, **_):
        self.buffers[path] = content


def test_unsaved_text_is_read_edited_and_undone_and_a_stale_buffer_loses_nothing(
    daemon, model, workspace, tmp_path
):
    link = tmp_path / "link"
    link.symlink_to(workspace)
    files = {
        "typed": b"\xef\xbb\xbfone\r\n",
        "clean": b"one\n",
        "both": b"one\n",
        "closed": b"one\n",
        "secret": b"",
    }
    for name, content in files.items():
        (workspace / name).write_bytes(content)
    buffers = {"typed": "one\nmine\n", "clean": "one", "both": "one\nmine\n", "secret": KEY}
    editor = EditorWithBuffers({str(link / name): text for name, text in buffers.items()})
    hidden = str(daemon.home / "hotbed.lock")
    model.say(
        calls(*(("read", {"path": name}) for name in (*files, hidden))),
        calls(("bash", {"command": "echo theirs | tee -a clean both"}), edit("typed", "mine", "ours")),
        calls(*(edit(name, "one", "two") for name in ("clean", "both", "closed"))),
        "Done.",
    )

    async def main():
        async with agent_for(editor, daemon.env, fs={"readTextFile": True, "writeTextFile": True}) as agent:
            session = (await agent.new_session(cwd=str(link))).session_id
            await agent.prompt(session_id=session, prompt=words("go"))
        return session

    session = asyncio.run(main())
    typed, clean, _, closed, secret, _ = model.requests[1].tool_results
    assert "one\r\nmine\r\n" in typed and "unsaved changes" in typed and clean == closed == "one\n"
    assert "unsaved changes" in secret and KEY not in secret and hidden not in editor.read
    assert "save or revert" in model.requests[3].tool_results[-2]
    assert {name: (workspace / name).read_bytes() for name in files} == files | {
        "typed": b"\xef\xbb\xbfone\r\nours\r\n",
        "clean": b"two\ntheirs\n",
        "both": b"one\ntheirs\n",
        "closed": b"two\n",
    }
    assert {Path(path).name: text for path, text in editor.buffers.items()} == buffers | {
        "typed": "one\nours\n"
    }
    daemon.call("POST", f"/v1/sessions/{session}/rewind", {"force": True})
    assert (workspace / "typed").read_bytes() == b"\xef\xbb\xbfone\r\nmine\r\n"
    assert not any((daemon.home / "editors").iterdir())


class EditorWithForms(Editor):
    async def create_elicitation(self, message, mode, **_):
        self.asked.append((message, mode.requested_schema.properties["choice"].enum))
        return schema.AcceptElicitationResponse(action="accept", content={"answer": "green"})


def test_a_question_is_a_form_or_else_buttons_and_compact_is_a_command(daemon, model, workspace):
    async def converse(editor, **capabilities):
        model.say(calls(("ask_user", {"question": "Colour?", "choices": ["red", "blue"]})), "Done.")
        async with agent_for(editor, daemon.env, **capabilities) as agent:
            session = (await agent.new_session(cwd=str(workspace))).session_id
            await agent.prompt(session_id=session, prompt=words("go"))
            answer = model.requests[-1].tool_results[0]
            await agent.prompt(session_id=session, prompt=words("/compact keep colours"))
        assert "/compact" not in model.requests[-1].prompt
        return answer

    forms, buttons = EditorWithForms(), Editor("allow_once")
    assert "green" in asyncio.run(converse(forms, elicitation={"form": {}}, session={"compaction": {}}))
    assert forms.asked == [("Colour?", ["red", "blue"])]
    assert [update.status for update in forms.of("compaction_update")] == ["in_progress", "completed"]
    assert "red" in asyncio.run(converse(buttons))
    assert "compacted" in buttons.of("agent_message_chunk")[-1].content.text


def test_each_bad_line_gets_its_error_and_a_missing_key_asks_for_a_login(daemon, workspace):
    env = {name: value for name, value in daemon.env.items() if "OPENAI" not in name}
    env |= {"HB_MODEL": "deepseek/chat"}
    with subprocess.Popen([*HOTBED, "acp"], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:

        def send(line):
            agent.stdin.write(line + b"\r\n\n")
            agent.stdin.flush()
            return next(reply for reply in map(json.loads, agent.stdout) if "id" in reply)

        def ask(method, **params):
            reply = send(json.dumps({"jsonrpc": "2.0", "id": 0, "method": method, "params": params}).encode())
            return reply["error"]["code"] if "error" in reply else reply["result"]

        for line, code in ((b"{", -32700), (b'"\xff"', -32700), (b"[]", -32600)):
            assert send(line)["error"]["code"] == code
        offered = {"auth": {"terminal": True}, "fs": "of another shape"}
        assert ask("initialize", protocolVersion=2, clientCapabilities=offered)["authMethods"][0]["args"] == [
            "--login"
        ]
        assert (ask("no/such"), ask("session/new"), ask("session/list", cwd="here")) == (
            -32601,
            -32602,
            -32602,
        )
        assert ask("auth/status") == {"state": "unauthenticated"}
        session = ask("session/new", cwd=str(workspace), mcpServers=[])["sessionId"]
        half_a_pair = [{"type": "text", "text": "\ud83d"}]
        assert ask("session/prompt", sessionId=session, prompt=half_a_pair) == -32000
        agent.terminate()
    assert agent.returncode == 0 and not daemon.call("GET", f"/v1/sessions?workspace={workspace}")["sessions"]


def test_a_named_agent_opens_with_the_choices_that_it_accepts_and_a_title_keeps_an_unused_session(
    daemon, model, workspace
):
    def chosen(*pairs):
        options = [schema.InitialSessionConfigOption2(config_id=name, value=value) for name, value in pairs]
        return {"cwd": str(workspace), "config_options": options}

    async def main():
        async with agent_for(Editor(), daemon.env, "--agent", "tutor") as agent:
            with pytest.raises(acp.RequestError, match="twice"):
                await agent.new_session(**chosen(("mode", "ask"), ("mode", "full")))
            offered = await agent.session_options(cwd=str(workspace))
            assert current(offered.config_options)["model"] == "openai/tutors"
            remembered = ("colour", "red"), ("model", "gone/x"), ("thinking", "deep"), ("mode", "workspace")
            new = await agent.new_session(**chosen(*remembered))
            expected = {"mode": "workspace", "model": "openai/tutors", "thinking": "default"}
            assert current(new.config_options) == expected
            await agent.prompt(session_id=new.session_id, prompt=words("go"))
            unused = await agent.new_session(cwd=str(workspace))
            await agent.set_session_title(session_id=unused.session_id, title="For later")

    put(daemon.home / "agents/tutor.md", "---\ndescription: Teaches\nmodel: openai/tutors\n---\nTeach.")
    asyncio.run(main())
    assert model.requests[0].json["messages"][0]["content"].startswith("Teach.")
    listed = daemon.call("GET", f"/v1/sessions?workspace={workspace}")["sessions"]
    assert {row["title"] for row in listed} == {"go", "For later"}
