"""The protocol's methods, under the SDK's names. Each may raise HotbedError.

An ACP session is a Hotbed session, under the same id.
"""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from acp import PROTOCOL_VERSION, schema

import hotbed
from hotbed.acp.buffers import BufferServer
from hotbed.acp.editor import Editor, Json
from hotbed.acp.hints import PromptHints
from hotbed.acp.inbound import Opening, absolute, prompt_of
from hotbed.acp.models import ModelLists
from hotbed.acp.options import EditorOptions, within_limit
from hotbed.acp.session import EditorSession
from hotbed.acp.updates import EditorView
from hotbed.client.client import AsyncClient
from hotbed.client.replies import read_reply
from hotbed.client.requests import query, session_path
from hotbed.client.session import AsyncSession, settings_within
from hotbed.errors import HotbedError
from hotbed.protocol.effective_settings import EffectiveSettings
from hotbed.protocol.replies import SessionDetail, SessionPage
from hotbed.settings.declared import MODES

_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {
        **{
            name: {}
            for name in ("list", "resume", "close", "delete", "additionalDirectories", "options", "title")
        },
        "systemPrompt": {"mode": {"override": {}}},
    },
    "auth": {"status": {}},
}
_LOGIN = {
    "type": "terminal",
    "id": "login",
    "name": "Choose a provider and give its key",
    "args": ["--login"],
}


class HotbedAgent:
    def __init__(
        self, client: AsyncClient, editor: Editor, settings: Mapping[str, object], agent_name: str | None
    ) -> None:
        self._client, self._editor, self._settings = client, editor, settings
        self._agent_name = agent_name
        self._sessions: dict[str, EditorSession] = {}
        self._hints, self._models = PromptHints(), ModelLists(client)

    async def initialize(self, client_capabilities: schema.ClientCapabilities | None, **_: object) -> Json:
        self._editor.take_capabilities(client_capabilities)
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "agentInfo": {"name": "hotbed", "title": "Hotbed", "version": hotbed.__version__},
            "agentCapabilities": _CAPABILITIES,
            "authMethods": [_LOGIN] if self._editor.runs_logins else [],
        }

    async def auth_status(self, **_: object) -> Json:
        settings = await self._client.effective_settings(settings=self._settings)
        if settings["problem"]:
            return {"state": "unauthenticated"}
        return {"state": "authenticated" if settings["model"] else "unknown"}

    async def authenticate(self, **_: object) -> None:
        """The login runs in a terminal, so this only says whether it has worked."""
        self._models.forget()
        if problem := (await self._client.effective_settings(settings=self._settings))["problem"]:
            raise HotbedError(problem["type"], problem["message"])

    async def new_session(self, **params: Any) -> Json:
        opening = Opening.of(**params)
        buffers = BufferServer(self._editor, self._client.home, opening.roots)
        settings = self._settings_for(opening, buffers)
        if (mode := opening.choices.get("mode")) in MODES:  # the first mode is the session's limit
            settings["permission_mode"] = mode
        session = await self._client.session(
            workspace=opening.cwd,
            settings=settings,
            mcp_servers=opening.servers,
            can_answer=True,
            agent=self._agent_name,
        )
        return {"sessionId": session.id, **await self._open(session, opening, settings, buffers)}

    async def load_session(self, session_id: str, **params: Any) -> Json:
        return await self._reopen(session_id, Opening.of(**params), replays=True)

    async def resume_session(self, session_id: str, **params: Any) -> Json:
        return await self._reopen(session_id, Opening.of(**params), replays=False)

    async def session_options(self, cwd: str, session_id: str | None, **_: object) -> Json:
        """Nothing is created or stored."""
        cwd = absolute(cwd, "cwd")
        if session_id is None:
            shown = await self._client.effective_settings(
                workspace=cwd, agent=self._agent_name, settings=self._settings
            )
        else:
            session = await self._client.resume(session_id)
            info = await _detail_in(session, cwd)
            session.configure(settings=within_limit(self._settings, info.max_permission_mode))
            shown = await session.effective_settings()
        return EditorOptions(read_reply(shown, EffectiveSettings), await self._models.soon(cwd)).state()

    async def list_sessions(self, cwd: str | None, cursor: str | None, **_: object) -> Json:
        workspace = None if cwd is None else os.path.realpath(absolute(cwd, "cwd"))
        target = "/v1/sessions" + query(workspace=workspace, cursor=cursor)
        page = read_reply(await self._client.call("GET", target), SessionPage)
        listed = [
            {
                "sessionId": s.session_id,
                "cwd": cwd or s.workspace,
                "title": s.title,
                "updatedAt": s.updated_at,
            }
            for s in page.sessions
            if s.turns or s.title
        ]
        return {"sessions": listed} | ({"nextCursor": page.next} if page.next else {})

    async def close_session(self, session_id: str, **_: object) -> None:
        await self._close(self._opened(session_id).session.id)

    async def delete_session(self, session_id: str, **_: object) -> None:
        await self._close(session_id)
        try:
            await (await self._client.resume(session_id)).remove()
        except HotbedError as error:
            if error.type != "session_not_found":
                raise

    async def set_session_title(self, session_id: str, title: str, **_: object) -> Json:
        info = await (await self._client.resume(session_id)).rename(title)
        if opened := self._sessions.get(session_id):
            await opened.announce_title()
        return {"title": info["title"]}

    async def set_session_mode(self, session_id: str, mode_id: str, **_: object) -> None:
        await self._choose(session_id, "mode", mode_id)

    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: object
    ) -> Json:
        options = await self._choose(session_id, config_id, value)
        return {"configOptions": options.config_options()}

    async def prompt(self, session_id: str, prompt: Sequence[object], **_: object) -> Json:
        opened = self._opened(session_id)
        self._hints.stop()
        try:
            return {"stopReason": await opened.prompt(*prompt_of(prompt))}
        finally:
            if session_id in self._sessions:
                self._hints.start(opened.session)

    async def cancel(self, session_id: str, **_: object) -> None:
        if opened := self._sessions.get(session_id):
            await opened.cancel()

    async def close(self) -> None:
        for session_id in list(self._sessions):
            await self._close(session_id)

    async def _reopen(self, session_id: str, opening: Opening, *, replays: bool) -> Json:
        session = await self._client.resume(session_id, mcp_servers=opening.servers, can_answer=True)
        await _detail_in(session, opening.cwd)
        if earlier := self._sessions.pop(session.id, None):
            await earlier.close()
            session.created = earlier.session.created
        buffers = BufferServer(self._editor, self._client.home, opening.roots)
        settings = await settings_within(session, self._settings_for(opening, buffers))
        session.configure(settings=settings)
        return await self._open(session, opening, settings, buffers, replays=replays)

    async def _open(
        self,
        session: AsyncSession,
        opening: Opening,
        settings: Mapping[str, object],
        buffers: BufferServer,
        *,
        replays: bool = False,
    ) -> Json:
        view = EditorView(self._editor, session.id, opening.cwd)
        self._sessions[session.id] = opened = EditorSession(self._client, view, session, settings, buffers)
        try:
            if opening.prompts:
                await self._set_prompts(session, opening.prompts)
            await opened.open(opening.choices)
            if replays:
                await opened.replay()
            if not session.created:
                with contextlib.suppress(HotbedError):  # the prompt will say what is wrong
                    await session.prewarm()
            if opened.options.is_built_in:
                opened.options.models = await self._models.soon(opening.cwd)
        except BaseException:
            await self._close(session.id)
            raise
        self._hints.start(session)
        opened.announce(self._models.listing(opening.cwd) if opened.options.is_built_in else None)
        return opened.options.state()

    async def _set_prompts(self, session: AsyncSession, prompts: Mapping[str, object]) -> None:
        """The rest of the session's agent stays, such as its limits on tools."""
        agent = (await session.info())["agent"] or {}
        if isinstance(agent, str):
            raise HotbedError("bad_request", f"That session's system prompt is that of the agent {agent!r}.")
        await self._client.call("PATCH", session_path(session.id), {"agent": {**agent, **prompts}})

    async def _close(self, session_id: str) -> None:
        """Editors open a session with every panel, whether or not anything is then said in it."""
        if opened := self._sessions.pop(session_id, None):
            self._hints.stop(opened.session)
            await opened.close()
            with contextlib.suppress(HotbedError, OSError):
                await opened.session.remove_if_unused()

    async def _choose(self, session_id: str, option: str, value: object) -> EditorOptions:
        opened = self._opened(session_id)
        await opened.choose(option, value)
        await opened.show_options()
        self._hints.start(opened.session)  # the standby was primed for the earlier choice
        return opened.options

    def _settings_for(self, opening: Opening, buffers: BufferServer) -> dict[str, object]:
        settings = {**self._settings, "ask_user": True}
        if opening.directories:
            settings["additional_directories"] = opening.directories
        if self._editor.reads_files:
            settings["editor_id"] = buffers.id
        return settings

    def _opened(self, session_id: str) -> EditorSession:
        if session_id not in self._sessions:
            raise HotbedError(
                "session_not_found", f"The session {session_id!r} has not been created or loaded."
            )
        return self._sessions[session_id]


async def _detail_in(session: AsyncSession, cwd: str) -> SessionDetail:
    info = read_reply(await session.info(), SessionDetail)
    if os.path.realpath(cwd) != info.workspace:
        raise HotbedError("bad_request", f"That session works in {info.workspace}, not in {cwd}.")
    return info
