"""The session that the chat is in: entering and leaving it, its settings, and sending it prompts."""

import asyncio
import contextlib
import os
from collections.abc import Callable

from rich.text import Text

from hotbed.client.client import AsyncClient
from hotbed.client.replies import read_reply
from hotbed.client.session import AsyncSession
from hotbed.errors import HotbedError
from hotbed.protocol.effective_settings import EffectiveSettings
from hotbed.protocol.replies import SessionDetail
from hotbed.settings.harnesses import BUILT_IN
from hotbed.ui import items
from hotbed.ui.chat import unsent_outputs
from hotbed.ui.chat.blocks import plain_text
from hotbed.ui.chat.editor import PromptEditor
from hotbed.ui.chat.footer import SessionFacts, context_tokens
from hotbed.ui.chat.prompts import attachments, prompt_block
from hotbed.ui.chat.screen import Screen
from hotbed.ui.chat.shell import UserShell
from hotbed.ui.chat.turns import FollowedTurns
from hotbed.ui.chat.view import TurnView
from hotbed.ui.chat.watch import Request, Watch
from hotbed.ui.history import HistoryReducer
from hotbed.ui.terminal import counted, inert

NO_MODEL = ("no_model", "no_key")
_RECALLED_RECORDS = 60


class ChatSession:
    """What a slash command works with. Its methods are called one at a time, through `request`."""

    def __init__(
        self,
        client: AsyncClient,
        session: AsyncSession,
        settings: dict[str, object],
        screen: Screen,
        editor: PromptEditor,
        request: Callable[[Request], None],
    ) -> None:
        self.client, self.session, self.screen, self.editor = client, session, screen, editor
        self.chosen = dict(settings)  # by flags and commands
        self.settings = dict(settings)  # the same, as far as they apply to this session
        self.workspace = ""
        self._stored_id = session.id  # as the daemon spells it, since ids match in any case
        self.used_modes: list[str] = []  # those that turns ran in or that were named, the latest last
        self.status = SessionFacts()
        self.turns = FollowedTurns(screen.show, screen.refresh, editor.restore, self.status)
        self.shell = UserShell(screen.show)
        self.watch = Watch(
            client, self.turns, self.status, screen.refresh_editor, request, self.read_settings
        )

    @property
    def folder(self) -> str:
        """Where `@` looks and `!` runs. A remote daemon's workspace is not on this machine."""
        return os.getcwd() if self.client.url else self.workspace

    def tell(self, text: str) -> None:
        self.screen.show(plain_text(text))

    async def detail(self) -> SessionDetail:
        return read_reply(await self.session.info(), SessionDetail)

    async def enter(self, *, recall: bool = True) -> None:
        """Show the end of the conversation so far, and attach to the turns that are under way."""
        self.workspace = (await self.detail()).workspace
        await self.watch.start(self.session, self.workspace)  # first, so that no turn falls between the two
        info = await self.detail()
        active = [turn.input_id for turn in info.active_turns if not turn.aside]
        self.status.tokens, self.status.has_plan, self.used_modes = None, False, []
        if recall:
            self.screen.show(_welcome(self.session.id, self.workspace))
        if recall and info.turns:
            await self._recall(frozenset(active), is_planning=info.plan)
        self._stored_id = info.session_id
        if not self.client.url and (outputs := unsent_outputs.take(self.client.home, self._stored_id)):
            self.shell.outputs[:0] = outputs
            self.tell(f"{self._unsent_outputs()} goes with your next prompt.")
        for input_id in active:
            self.turns.add(await self.session.attach(input_id))

    async def switch(
        self, session: AsyncSession, settings: dict[str, object], *, recall: bool = True
    ) -> None:
        await self.leave()
        self.session, self.settings = session, dict(settings)
        session.configure(settings=self.settings, can_answer=True)
        await self.enter(recall=recall)
        await self.store_choices()

    async def close(self) -> None:
        """Leave the session for good, with the output of `!` commands kept for its next chat."""
        is_kept = bool(self.shell.outputs) and self._keep_outputs()
        await self.leave(remove_if_unused=not is_kept)

    async def leave(self, *, remove_if_unused: bool = True) -> None:
        running = self.turns.holds_session
        self.watch.stop()
        await self.turns.detach()
        if remove_if_unused:
            with contextlib.suppress(HotbedError, OSError):
                await self.session.remove_if_unused()
        if running:
            self.tell(f"The turn goes on. To attach: hotbed chat --session {self.session.id}")

    async def read_settings(self) -> None:
        """For the footer, as the next turn would get them."""
        status, info = self.status, await self.detail()
        effective = read_reply(await self.session.effective_settings(), EffectiveSettings)
        status.model = "no model" if effective.problem else effective.model or effective.harness
        status.mode, status.thinking = effective.permission_mode, effective.thinking
        status.window = effective.context_window or status.window
        status.is_planning, self.workspace = info.plan, info.workspace
        status.can_plan = effective.harness == BUILT_IN
        status.has_plan &= info.plan
        self.used_modes = self.used_modes or [status.mode]

    async def change(self, **settings: str) -> None:
        """From the next turn. If the daemon refuses them, as it does an unknown provider, nothing changes."""
        self.session.configure(settings=self.settings | settings)
        try:
            await self.session.prewarm()
        except HotbedError as error:
            if "model" in settings or error.type not in NO_MODEL:
                self.session.configure(settings=self.settings)
                raise
        self.settings.update(settings)
        self.chosen.update(settings)
        await self.read_settings()

    async def store_choices(self) -> None:
        """So that the session resumes with the chat's model, and with no wider a mode."""
        if mode := self.settings.get("permission_mode"):
            await self.session.keep(max_permission_mode=str(mode))
        await self.read_settings()
        model = await self.session.prewarm()  # it tells of a missing model at once
        if model and (self.session.created or self.settings.get("model")):
            await self.session.keep(model=model)

    async def note_mode_used(self) -> None:
        """The mode key passes through modes that nobody means to keep, so one counts only once it is used."""
        if self.used_modes[-1:] != [self.status.mode] and self.status.mode:
            self.used_modes.append(self.status.mode)
            await self.session.keep(max_permission_mode=self.status.mode)

    async def say(self, text: str, typed: str = "") -> None:
        """`typed` is the text with its pastes still folded. It is put back in the editor if it is not sent."""
        typed, outputs = typed or text, list[str]()

        def take_back() -> None:
            self.editor.restore(typed)
            self.shell.outputs[:0] = outputs

        if not self.turns.holds_session:
            await self.shell.wait()
        try:
            attached = attachments(typed, self.folder)
            outputs, self.shell.outputs = self.shell.outputs, []
            prompt = "\n\n".join([text, *attached.texts, *outputs])
            self.status.has_plan = False
            self.screen.show(prompt_block(prompt, attached.remarks))
            sending = self.session.steer if self.turns.holds_session else self.session.send
            self.turns.add(await sending(prompt, images=attached.images), if_unsent=take_back)
        except (HotbedError, OSError):
            take_back()
            raise
        await self.note_mode_used()

    def _keep_outputs(self) -> bool:
        if self.client.url:
            self.tell(f"{self._unsent_outputs()} was not sent to the remote daemon.")
            return False
        try:
            unsent_outputs.save(self.client.home, self._stored_id, self.shell.outputs)
        except OSError as error:
            self.screen.show(plain_text(f"{self._unsent_outputs()} cannot be kept: {error}", "red"))
            return False
        self.tell(f"{self._unsent_outputs()} waits for a prompt: hotbed chat --session {self.session.id}")
        return True

    def _unsent_outputs(self) -> str:
        return f"The output of {counted(len(self.shell.outputs), 'command')}"

    async def _recall(self, replayed: frozenset[str], *, is_planning: bool) -> None:
        records = [record async for record in self.session.history(last=_RECALLED_RECORDS)]
        self.status.tokens = context_tokens(records)
        is_answered = bool(records) and records[-1]["type"] == "assistant" and not replayed
        self.status.has_plan = is_planning and is_answered
        if len(records) == _RECALLED_RECORDS:
            self.tell(f"For what came before: hotbed sessions show {self.session.id}")
        history, view = HistoryReducer(replayed), TurnView(self.screen.show, self.status)
        for record in records:
            for item in history.reduce(record):
                view.draw(item)
                view.draw(items.AnswerBreak())
            await asyncio.sleep(0)
        for item in history.finish():
            view.draw(item)


def _welcome(session_id: str, workspace: str) -> Text:
    home = os.path.expanduser("~")
    folder = f"~{workspace.removeprefix(home)}" if f"{workspace}/".startswith(f"{home}/") else workspace
    return Text.assemble(("Hotbed", "bold cyan"), (inert(f"  Session {session_id} in {folder}"), "dim"))
