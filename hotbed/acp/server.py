"""`hotbed acp`: takes the editor's requests to the agent's methods, and their errors back."""

import asyncio
import contextlib
import gc
import signal
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from hotbed.acp import requests
from hotbed.acp.agent import HotbedAgent
from hotbed.acp.connection import Json, RpcFailure, converted, on_standard_streams
from hotbed.acp.editor import Editor
from hotbed.client.client import AsyncClient
from hotbed.errors import HotbedError
from hotbed.protocol import json_rpc

_METHODS: dict[str, tuple[type, Callable[[HotbedAgent, Any], Awaitable[Json | None]]]] = {
    "initialize": (requests.Initialize, HotbedAgent.initialize),
    "auth/status": (json_rpc.Message, HotbedAgent.auth_status),
    "authenticate": (json_rpc.Message, HotbedAgent.authenticate),
    "session/new": (requests.NewSession, HotbedAgent.new_session),
    "session/load": (requests.ReopenSession, partial(HotbedAgent.reopen_session, replays=True)),
    "session/resume": (requests.ReopenSession, partial(HotbedAgent.reopen_session, replays=False)),
    "session/options": (requests.ShowOptions, HotbedAgent.show_options),
    "session/list": (requests.ListSessions, HotbedAgent.list_sessions),
    "session/close": (requests.AboutSession, HotbedAgent.close_session),
    "session/delete": (requests.AboutSession, HotbedAgent.delete_session),
    "session/set_title": (requests.SetTitle, HotbedAgent.set_title),
    "session/set_mode": (requests.SetMode, HotbedAgent.set_mode),
    "session/set_config_option": (requests.SetConfigOption, HotbedAgent.set_config_option),
    "session/prompt": (requests.Prompt, HotbedAgent.prompt),
    "session/cancel": (requests.AboutSession, HotbedAgent.cancel),
}
_CODES = {
    "bad_request": json_rpc.INVALID_PARAMS,
    "bad_setting": json_rpc.INVALID_PARAMS,
    "too_large": json_rpc.INVALID_PARAMS,
    "workspace_not_found": json_rpc.INVALID_PARAMS,
    "session_not_found": json_rpc.NOT_FOUND,
}
_NEEDS_LOGIN = ("no_key", "no_model")


async def serve(settings: Mapping[str, object], agent_name: str | None) -> None:
    gc.freeze()  # or a collection would walk all that is imported in the middle of a turn
    async with on_standard_streams() as connection, AsyncClient() as client:
        editor = Editor(connection)
        agent = HotbedAgent(client, editor, settings, agent_name)
        serving = asyncio.create_task(connection.serve(partial(_answer, agent, editor)))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await serving
        finally:
            asyncio.get_running_loop().remove_signal_handler(signal.SIGTERM)
            await agent.close()


async def _answer(agent: HotbedAgent, editor: Editor, method: str, params: object) -> Json | None:
    if method not in _METHODS:
        raise RpcFailure(json_rpc.METHOD_NOT_FOUND, f"Hotbed has no method {method!r}.")
    request_type, handler = _METHODS[method]
    try:
        return await handler(agent, converted(params, request_type))
    except HotbedError as error:
        code = _CODES.get(error.type, json_rpc.INTERNAL_ERROR)
        if error.type in _NEEDS_LOGIN and editor.runs_logins:  # any other would hide the message
            code = json_rpc.AUTH_REQUIRED
        raise RpcFailure(code, error.message, {"type": error.type}) from None
