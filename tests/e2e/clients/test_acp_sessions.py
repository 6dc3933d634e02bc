"""An editor's choices and buffers. Starting the agent takes a second, so each test is one long scenario."""

import asyncio
from pathlib import Path

import acp
import pytest
from acp import schema

from hotbed.scripted import Reply
from tests.e2e.clients.editor import Editor, agent_for, words
from tests.e2e.clients.rig import WRITE, held
from tests.support.daemon import KEY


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
