"""`/new`, `/clear`, `/fork`, `/resume` and `/exit`."""

import re
from datetime import UTC, datetime
from functools import partial

from hotbed.client.connection import Document
from hotbed.client.replies import read_reply
from hotbed.client.session import AsyncSession, settings_within
from hotbed.errors import HotbedError
from hotbed.protocol.api import SESSION_ID
from hotbed.protocol.replies import SessionSummary
from hotbed.ui.chat.menu import Choice
from hotbed.ui.chat.session import ChatSession
from hotbed.ui.terminal import counted

_LISTED = 200
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


async def new(chat: ChatSession, _: str) -> None:
    agent = (await chat.session.info()).get("agent")
    session = await chat.client.session(workspace=chat.workspace, settings=chat.chosen, agent=agent)
    await chat.switch(session, chat.chosen)


async def clear(chat: ChatSession, _: str) -> None:
    chat.screen.clear()
    chat.shell.outputs.clear()
    await new(chat, "")


async def fork(chat: ChatSession, _: str) -> None:
    original, copy = chat.session.id, await chat.session.fork()
    await chat.switch(copy, chat.settings, recall=False)
    chat.tell(f"Session {copy.id}, forked from {original}")


async def leave(chat: ChatSession, _: str) -> None:
    chat.screen.exit()


async def resume(chat: ChatSession, wanted: str) -> None:
    session = await _with_id(chat, wanted)
    if session is None:
        if not (choices := await others(chat)):
            raise HotbedError("bad_request", "This folder has no other session.")
        picked = await chat.editor.pick(
            "Resume a session", choices, query=wanted, search=partial(_said, chat)
        )
        if picked is None:
            return
        session = await chat.client.resume(picked)
    if session.id == chat.session.id:
        raise HotbedError("bad_request", "You are in that session.")
    settings = await settings_within(session, chat.chosen)
    if (await session.info())["model"]:
        settings.pop("model", None)
    await chat.switch(session, settings)


async def others(chat: ChatSession) -> list[Choice]:
    return _choices(chat, await chat.client.sessions(workspace=chat.workspace, limit=_LISTED))


async def _said(chat: ChatSession, words: str) -> list[Choice]:
    return _choices(chat, await chat.client.search(words, workspace=chat.workspace))


async def _with_id(chat: ChatSession, text: str) -> AsyncSession | None:
    try:
        return await chat.client.resume(text) if re.fullmatch(SESSION_ID, text) else None
    except HotbedError as error:
        if error.type != "session_not_found":
            raise
    return None


def _choices(chat: ChatSession, documents: list[Document]) -> list[Choice]:
    rows = (read_reply(document, SessionSummary) for document in documents)
    return [
        Choice(row.session_id, row.title or row.session_id, _about(row))
        for row in rows
        if row.turns and row.session_id != chat.session.id
    ]


def _about(row: SessionSummary) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(row.updated_at)).total_seconds()
    age = next((f"{counted(int(seconds // s), unit)} ago" for unit, s in _UNITS if seconds >= s), "just now")
    state = [row.state] if row.state in ("running", "waiting") else []
    return " · ".join([age, *state, row.snippet or f"{counted(row.turns, 'turn')} · {row.session_id}"])
