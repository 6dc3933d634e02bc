"""A session that the editor has open: what its user has chosen, its prompts, and what it is told unasked."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Coroutine, Mapping, Sequence

from hotbed.acp.buffers import BufferServer
from hotbed.acp.editor import Update
from hotbed.acp.options import PLAN, EditorOptions, settings_for
from hotbed.acp.prompt import RunningPrompt
from hotbed.acp.replay import replay
from hotbed.acp.updates import EditorView, remark
from hotbed.client.client import AsyncClient
from hotbed.client.replies import read_reply
from hotbed.client.session import AsyncSession
from hotbed.client.turn import AsyncTurn
from hotbed.errors import HotbedError
from hotbed.protocol.effective_settings import EffectiveSettings
from hotbed.protocol.events import SessionTitled
from hotbed.protocol.models import UsableModel

_COMPACT = re.compile(r"\s*/compact(?:\s+(.*))?", re.DOTALL)
_COMPACT_COMMAND = {"name": "compact", "description": "Shorten the context", "argument_hint": "what to keep"}
_QUIET_S = 0.1  # a prompt that the editor had queued comes sooner, and should wait behind nothing
_TITLE_WAIT_S = 60
_NOT_ACCEPTED = ("bad_request", "bad_setting", "no_key", "no_model")


class EditorSession:
    options: EditorOptions

    def __init__(
        self,
        client: AsyncClient,
        view: EditorView,
        session: AsyncSession,
        settings: Mapping[str, object],
        buffers: BufferServer,
    ) -> None:
        """`settings` are those that `session` has been configured with."""
        self.session = session
        self._client, self._view, self._buffers = client, view, buffers
        self._settings = dict(settings)
        self._prompts: list[RunningPrompt] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._commands: list[Update] = []
        self._title = ""
        self._choosing = asyncio.Lock()

    async def open(self, choices: Mapping[str, object]) -> None:
        self.options = EditorOptions(await self._effective_settings())
        for option, value in choices.items():
            try:
                await self.choose(option, value)
            except HotbedError as error:  # an editor may remember a choice that is no longer on offer
                if error.type not in _NOT_ACCEPTED:
                    raise
        if self._view.editor.reads_files:
            await self._buffers.start(self.session.id)

    async def replay(self) -> None:
        await replay(self.session, self._view, self.options.settings.context_window)

    def announce(self, models: Awaitable[Sequence[UsableModel]] | None) -> None:
        """What may take a while to find out. It comes after the reply that names the session."""

        async def announce() -> None:
            await self.announce_title()
            await self._announce_commands()
            if models and (listed := await asyncio.shield(models)) and listed != self.options.models:
                self.options.models = listed
                await self._view.send(self._options_update())

        self._spawn(announce())

    async def choose(self, option: str, value: object) -> None:
        """It applies from the next prompt. A mode that is wider than the session's limit is not stored."""
        chosen = settings_for(option, value)
        if not self.options.is_built_in and (option != "mode" or value == PLAN):
            harness = self.options.settings.harness
            raise HotbedError("bad_request", f"The harness {harness} has no such choice in Hotbed.")
        async with self._choosing:
            try:
                self.session.configure(settings=self._settings | chosen)
                await self._store(option, str(value))
                self._settings |= chosen
            finally:
                self.session.configure(settings=self._settings)
            self.options.settings = await self._effective_settings()

    async def show_options(self) -> None:
        """An editor may show the mode by either of the protocol's two means."""
        mode = {"sessionUpdate": "current_mode_update", "currentModeId": self.options.mode}
        await self._view.send(mode, self._options_update())

    async def prompt(self, text: str, images: list[bytes]) -> str:
        """Returns the stop reason."""
        self._prompts.append(running := RunningPrompt(self._view, self.session))
        try:
            if self._choosing.locked():  # an editor need not wait for the reply to a change of mode
                async with self._choosing:
                    pass
            with self._buffers.during_turn():
                if self.options.is_built_in and not images and (compact := _COMPACT.fullmatch(text)):
                    return await self._compact(running, self.session.compact(compact[1] or ""))
                stop_reason = await running.follow(self.session.send(text, images=images))
                if running.proposed_plan and stop_reason == "end_turn" and len(self._prompts) == 1:
                    return await self._offer_plan(running)
                return stop_reason
        finally:
            self._prompts.remove(running)
            running.ended.set()
            self._spawn(self._after_prompt())

    async def cancel(self) -> None:
        """Last first, so that a queued prompt does not start as the one before it ends."""
        for running in self._prompts[::-1]:
            await running.cancel()

    async def close(self) -> None:
        with contextlib.suppress(HotbedError, OSError):
            await self.cancel()
        for running in list(self._prompts):
            await running.ended.wait()
        for task in self._tasks:
            task.cancel()
        self._buffers.close()

    async def _store(self, option: str, value: str) -> None:
        if option == "mode":
            await self.session.keep(max_permission_mode=None if value == PLAN else value, plan=value == PLAN)
        elif option == "model":
            if problem := (await self._effective_settings()).problem:
                raise HotbedError(problem.type, problem.message)
            await self.session.keep(model=value)

    async def _compact(self, running: RunningPrompt, starting: Awaitable[AsyncTurn]) -> str:
        stop_reason = await running.follow(starting)
        if stop_reason == "end_turn" and not self._view.editor.shows_compactions:
            await self._view.send(remark("The context is compacted."))
        return stop_reason

    async def _offer_plan(self, running: RunningPrompt) -> str:
        accepted = await running.plan_verdict()
        if not accepted:
            return "cancelled" if accepted is None else "end_turn"

        async def accept() -> AsyncTurn:
            turn = await self.session.accept_plan()
            self.options.settings.plan = False
            await self.show_options()
            return turn

        return await running.follow(accept())

    async def _after_prompt(self) -> None:
        """A turn can add a command, and the fast model titles a session some time after its first turn."""
        await asyncio.sleep(_QUIET_S)
        if self._prompts:
            return
        await self._refresh_options()
        if self._title:
            await self._announce_commands()
            return
        titles = await self._client.events(sessions=[self.session.id], types=[SessionTitled.event_type])
        with contextlib.closing(titles):
            await self.announce_title()
            await self._announce_commands()
            await asyncio.wait_for(anext(titles), _TITLE_WAIT_S)
        await self.announce_title()

    async def announce_title(self) -> None:
        info = await self.session.info()
        if info["title"] != self._title:
            self._title = info["title"]
            update = {"title": self._title, "updatedAt": info["updated_at"]}
            await self._view.send({"sessionUpdate": "session_info_update", **update})

    async def _refresh_options(self) -> None:
        """A login, a change to the config or another client may have changed them."""
        async with self._choosing:
            earlier, self.options.settings = self.options.state(), await self._effective_settings()
        if self.options.state() != earlier:
            await self.show_options()

    async def _announce_commands(self) -> None:
        """An editor may refuse a slash command that it has not been told of."""
        listed = [_COMPACT_COMMAND] if self.options.is_built_in else []
        listed += [command for command in await self.session.commands() if command["name"] != "compact"]
        if (commands := list(map(_available, listed))) != self._commands:
            self._commands = commands
            await self._view.send(
                {"sessionUpdate": "available_commands_update", "availableCommands": commands}
            )

    def _options_update(self) -> Update:
        return {"sessionUpdate": "config_option_update", "configOptions": self.options.config_options()}

    async def _effective_settings(self) -> EffectiveSettings:
        return read_reply(await self.session.effective_settings(), EffectiveSettings)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        async def run() -> None:
            with contextlib.suppress(HotbedError, OSError):  # the next prompt will say what is wrong
                await work

        task = asyncio.create_task(run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: work.close())  # it may have been cancelled before it began


def _available(command: Mapping[str, str]) -> Update:
    hint = {"input": {"hint": command["argument_hint"]}} if command["argument_hint"] else {}
    return {"name": command["name"], "description": command["description"], **hint}
