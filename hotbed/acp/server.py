"""`hotbed acp`: serves the agent over the SDK's connection, and gives Hotbed's errors the protocol's codes."""

import asyncio
import contextlib
import gc
import os
import signal
from collections.abc import AsyncIterator, Mapping
from typing import cast

import acp
from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES, AgentSideConnection, Connection

from hotbed.acp.agent import HotbedAgent
from hotbed.acp.editor import Editor
from hotbed.client.client import AsyncClient
from hotbed.errors import HotbedError

_INVALID = ("bad_request", "bad_setting", "too_large", "workspace_not_found")
_NEEDS_LOGIN = ("no_key", "no_model")
_FLUSH_S = 2


async def serve(settings: Mapping[str, object], agent_name: str | None) -> None:
    """Not `acp.run_agent`, which keeps the connection to itself: `Editor.send` needs it."""

    async def handle(method: str, params: object, is_notification: bool) -> object:
        try:
            return await route(method, params, is_notification)
        except HotbedError as error:
            raise _request_error(error, editor) from None

    async with _standard_streams() as (reader, writer), AsyncClient() as client:
        connection = Connection(handle, writer, reader, listening=False)
        editor = Editor(connection)
        agent = HotbedAgent(client, editor, settings, agent_name)
        # The SDK answers for the methods that the agent leaves out.
        editor.client, route = AgentSideConnection.attach(cast(acp.Agent, agent), connection)
        gc.freeze()  # or a collection would walk all that is imported in the middle of a turn
        serving = asyncio.create_task(connection.main_loop())
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
        try:
            await serving
        finally:
            asyncio.get_running_loop().remove_signal_handler(signal.SIGTERM)
            await connection.close()
            await agent.close()


def _request_error(error: HotbedError, editor: Editor) -> acp.RequestError:
    if error.type in _INVALID:
        kind = acp.RequestError.invalid_params()
    elif error.type == "session_not_found":
        kind = acp.RequestError.resource_not_found()
    elif error.type in _NEEDS_LOGIN and editor.runs_logins:  # any other editor would hide the message
        kind = acp.RequestError.auth_required()
    else:
        kind = acp.RequestError.internal_error()
    return acp.RequestError(kind.code, error.message, {"type": error.type})


@contextlib.asynccontextmanager
async def _standard_streams() -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    was_blocking = {descriptor: os.get_blocking(descriptor) for descriptor in (0, 1)}
    reader, writer = await acp.stdio_streams(DEFAULT_STDIO_BUFFER_LIMIT_BYTES)
    try:
        yield reader, writer
    finally:
        writer.close()
        with contextlib.suppress(ConnectionError, TimeoutError):
            await asyncio.wait_for(writer.wait_closed(), _FLUSH_S)
        for descriptor, blocking in was_blocking.items():  # a terminal is shared with the shell
            os.set_blocking(descriptor, blocking)
