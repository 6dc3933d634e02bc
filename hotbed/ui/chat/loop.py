"""The chat: keys become requests, which are made in order, and turns' events become what is on screen."""

import asyncio
import contextlib
import importlib
import os
import re
import signal
import time
from collections.abc import Iterator
from functools import partial

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples

from hotbed.client.client import AsyncClient
from hotbed.client.session import AsyncSession
from hotbed.client.turn import Decision
from hotbed.errors import HotbedError
from hotbed.ui.chat import approvals
from hotbed.ui.chat.blocks import ScreenBlock, plain_text
from hotbed.ui.chat.commands import COMMANDS, conversation, run_command, settings
from hotbed.ui.chat.completion import Completion
from hotbed.ui.chat.editor import PromptEditor
from hotbed.ui.chat.footer import footer
from hotbed.ui.chat.menu import Menu
from hotbed.ui.chat.pastes import Pastes
from hotbed.ui.chat.programs import edited
from hotbed.ui.chat.screen import Screen
from hotbed.ui.chat.session import NO_MODEL, ChatSession
from hotbed.ui.chat.watch import Request
from hotbed.ui.rules import ANSWERS

_COMMAND = re.compile(r"(/[^\s/]+)(?:\s+(.*))?", re.DOTALL)  # and so not a path, such as /etc/hosts
_EXIT_LIMIT_S = 3.0
_AWAY_S = 10.0  # without a key, in which the person may have changed the branch
HINT_EVERY_S = 2.0  # of typing, which keeps an early upload open


class Chat:
    def __init__(self, client: AsyncClient, session: AsyncSession, settings: dict[str, object]) -> None:
        self._requests: asyncio.Queue[Request] = asyncio.Queue()
        self._request = self._requests.put_nowait
        self._screen, self._pastes = Screen(self._live_blocks), Pastes()
        os.makedirs(client.home.state, 0o700, exist_ok=True)  # no daemon has, if it is a remote one
        history_file = os.path.join(client.home.state, "chat_history")
        self._editor = PromptEditor(self, self._screen, self._pastes, history_file)
        self._chat = ChatSession(client, session, settings, self._screen, self._editor, self._request)
        self._turns, self._shell, self._status = self._chat.turns, self._chat.shell, self._chat.status
        self._completion = Completion(self._chat)
        self._next_hint_at = 0.0
        self._rung_for = ""  # the id of a request

    async def run(self, prompt: str) -> None:
        self._request(self._chat.enter)
        self._request(self._get_ready)
        if prompt.startswith("!"):  # as Markdown's images do. Only what is typed here is run
            self._request(partial(self._chat.say, prompt))
        elif prompt:
            self.on_enter(prompt)
        requesting = asyncio.create_task(self._make_requests())
        requesting.add_done_callback(
            lambda _: self._screen.exit()
        )  # only a bug ends it, which is raised below
        for ending in (signal.SIGHUP, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(ending, self._screen.exit)
        try:
            await self._editor.run()
        except EOFError:  # the terminal has been closed
            pass
        finally:
            self._shell.stop()
            self._completion.close()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(
                    asyncio.gather(self._shell.wait(), self._requests.join()), _EXIT_LIMIT_S
                )
            requesting.cancel()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._chat.close(), _EXIT_LIMIT_S)
            self._pastes.close()
            self._screen.flush()
        with contextlib.suppress(asyncio.CancelledError):
            await requesting

    def footer(self, columns: int) -> StyleAndTextTuples:
        return footer(self._status, columns)

    def placeholder(self) -> str:
        if self._turns.shown_request or self._offers_plan:
            return ""
        if self._shell:
            return "Esc stops the command"
        if self._turns:
            return "Type to steer · Esc cancels"
        return "/ commands · @ files · ! shell · Ctrl-D leaves"

    def menu(self, draft: Document) -> Menu | None:
        if completions := self._completion.menu(draft.text_before_cursor):
            return completions
        if draft.text.startswith("!"):
            return Menu((), if_empty="Enter runs this in your shell, outside the sandbox")
        if shown := self._turns.shown_request:
            return approvals.answers(shown[1], draft.text)
        return approvals.plan_answers(self._status.mode, draft.text) if self._offers_plan else None

    def is_answer(self, text: str) -> bool:
        return bool(self._turns.shown_request or self._offers_plan) and text.lower() in ANSWERS

    def on_typing(self) -> None:
        if time.monotonic() >= self._next_hint_at and not self._turns.holds_session:
            if time.monotonic() > self._next_hint_at + _AWAY_S:
                self._chat.watch.update_figures()
            self._next_hint_at = time.monotonic() + HINT_EVERY_S
            self._request(self._prewarm)

    def on_enter(self, typed: str) -> None:
        self._next_hint_at = 0.0
        text, command = self._pastes.unfolded(typed), _COMMAND.fullmatch(typed)
        if typed.startswith("!"):
            self._request(partial(self._run_in_shell, text))
        elif command and command[1] in COMMANDS:
            self._request(
                partial(run_command, self._chat, command[1], self._pastes.unfolded(command[2] or ""))
            )
        elif command:
            self._request(partial(conversation.start_saved, self._chat, command[1], text, typed))
        elif shown := self._turns.shown_request:
            turn, request = shown
            if (decision := approvals.decision_for(request, text)) is None:
                self._request(partial(self._chat.say, text, typed))  # first, for the model to see with the no
            self._request(partial(turn.answer, request.request_id, **(decision or Decision(False))._asdict()))
        elif self._offers_plan and text.lower() in approvals.PLAN_ANSWERS:
            self._status.has_plan = False
            if approvals.PLAN_ANSWERS[text.lower()]:
                self._request(partial(settings.accept_plan, self._chat))
        else:
            self._request(partial(self._chat.say, text, typed))

    def on_interrupt(self) -> bool:
        """Returns whether there was anything to stop."""
        if self._shell:
            self._shell.stop()
            return True
        self._request(self._turns.cancel)  # also for a turn that is still being sent
        return bool(self._turns)

    def on_mode_key(self) -> None:
        self._request(partial(settings.next_mode, self._chat))

    def on_editor_key(self) -> None:
        self._request(self._edit)

    def on_image_key(self) -> None:
        self._request(self._paste_image)

    @property
    def _offers_plan(self) -> bool:
        return self._status.has_plan and not self._turns.holds_session

    def _live_blocks(self, height: int) -> Iterator[ScreenBlock]:
        yield from self._turns.live_blocks(height)
        yield from self._shell.live_blocks()
        if (shown := self._turns.shown_request) and shown[1].request_id != self._rung_for:
            self._rung_for = shown[1].request_id
            self._screen.ring()

    async def _get_ready(self) -> None:
        try:
            await self._chat.store_choices()
        except HotbedError as error:
            if error.type not in NO_MODEL:
                raise
            self._chat.tell(error.message)
            await settings.offer_login(self._chat)
        finally:  # so that the first answer does not wait for Markdown's libraries
            asyncio.get_running_loop().run_in_executor(
                None, importlib.import_module, "hotbed.ui.chat.markdown"
            )

    async def _prewarm(self) -> None:
        with contextlib.suppress(HotbedError, OSError):  # the turn will say what is wrong
            await self._chat.session.prewarm()

    async def _run_in_shell(self, text: str) -> None:
        if not self._turns.holds_session:  # or else a request's answer would have to wait too
            await self._shell.wait()
        self._shell.start(text, self._chat.folder, on_end=self._chat.watch.update_figures)

    async def _edit(self) -> None:
        self._editor.text = await edited(self._screen, self._pastes.unfolded(self._editor.text))

    async def _paste_image(self) -> None:
        self._editor.insert(await asyncio.to_thread(self._pastes.from_clipboard))

    async def _make_requests(self) -> None:
        while True:
            request = await self._requests.get()
            try:
                await request()
            except (HotbedError, OSError) as error:
                self._screen.show(plain_text(str(error), "red"))
            finally:
                self._requests.task_done()
                self._screen.refresh()
