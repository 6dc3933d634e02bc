"""Opens the chat's session, and then the chat."""

import asyncio

from hotbed.client.client import AsyncClient
from hotbed.client.session import StoredOptions
from hotbed.processes.collector import long_lived


async def run_chat(
    session_id: str | None,
    resuming: bool,
    settings: dict[str, object],
    prompt: str,
    configuration: StoredOptions,
) -> None:
    settings = settings | {"approvals": "wait"}  # so that leaving the chat denies nothing
    async with AsyncClient() as client:
        opening = client.resume if resuming else client.session
        session = asyncio.create_task(
            opening(session_id, settings=settings, can_answer=True, **configuration)
        )
        await asyncio.sleep(
            0
        )  # the daemon starts, or stores the session, while the terminal's libraries load
        with long_lived():
            from hotbed.ui.chat.loop import Chat
        await Chat(client, await session, settings).run(prompt)
