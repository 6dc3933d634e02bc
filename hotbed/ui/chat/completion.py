"""What the draft can be completed with: a command, its argument, or a file after an `@`."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Sequence

from hotbed.errors import HotbedError
from hotbed.ui.chat.commands import COMMANDS, conversation, needs_argument
from hotbed.ui.chat.files import FileSearch
from hotbed.ui.chat.menu import Choice, Menu, matching
from hotbed.ui.chat.prompts import mention
from hotbed.ui.chat.session import ChatSession

_COMMAND = re.compile(r"(/[^\s/]*)(?: +(.*))?")
_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]*)|([^\s"]*))\Z')
_LONGEST_MENTION = 300


class Completion:
    """It answers at once with what it has, and has the menu drawn again when more has come."""

    def __init__(self, chat: ChatSession) -> None:
        self._chat = chat
        self._files: FileSearch | None = None
        self._fetched: dict[
            str, Sequence[Choice]
        ] = {}  # by what they complete, until the draft has no use for them
        self._fetching: set[asyncio.Task[None]] = set()

    def menu(self, before_cursor: str) -> Menu | None:
        if at := _MENTION.search(before_cursor, max(0, len(before_cursor) - _LONGEST_MENTION)):
            return self._mentions(at[1] or at[2] or "", at.start(), typed=at[0])
        if self._files:
            self._files.stop()
        if not (command := _COMMAND.fullmatch(before_cursor)):
            self._fetched = {}
            return None
        if command[2] is None:
            return self._commands(command[1])
        return self._arguments(command[1], command[2], command.start(2))

    def close(self) -> None:
        if self._files:
            self._files.close()

    def _commands(self, typed: str) -> Menu | None:
        own = [_command_choice(name, each.argument, each.summary) for name, each in COMMANDS.items()]
        saved = [each for each in self._fetch("/", _saved_choices) if each.value.strip() not in COMMANDS]
        found = [each for each in own + saved if typed[1:].lower() in each.value.lower()]
        found.sort(key=lambda each: (each.value.strip() != typed, not each.value.startswith(typed)))
        if not found:
            return None
        if found[0].value.strip() == typed:  # so that Enter sends it as it is
            found[0] = found[0]._replace(sends=True)
        return Menu(found, 0 if found[0].value.startswith(typed) else None)

    def _arguments(self, name: str, typed: str, start: int) -> Menu | None:
        """None is selected, so that Enter sends what was typed."""
        if not ((command := COMMANDS.get(name)) and command.choices):
            return None
        found = matching(self._fetch(name, command.choices), typed)
        return Menu(found, start=start) if found else None

    def _mentions(self, query: str, start: int, typed: str) -> Menu | None:
        if not (workspace := self._chat.folder):
            return None
        if self._files is None or self._files.workspace != workspace:
            self.close()
            self._files = FileSearch(workspace, self._chat.screen.refresh_editor)
        found = [_file_choice(path, typed) for path in self._files.matches(query)]
        words = query.replace(":", ": ", 1)  # so that `@SERVER:WORD` finds the word anywhere in a URI
        resources = matching(self._fetch("@", _resource_choices), words)
        found = resources + found if ":" in query else found + resources
        if found or self._files.is_searching:
            return Menu(found, 0, start=start, if_empty="Searching…")
        return None

    def _fetch(
        self, key: str, source: Callable[[ChatSession], Awaitable[Sequence[Choice]]]
    ) -> Sequence[Choice]:
        async def fetch(into: dict[str, Sequence[Choice]]) -> None:
            with contextlib.suppress(HotbedError, OSError):  # the command itself will say what is wrong
                into[key] = await source(self._chat)
                self._chat.screen.refresh_editor()

        if key not in self._fetched:
            self._fetched[key] = ()
            task = asyncio.create_task(fetch(self._fetched))
            self._fetching.add(task)
            task.add_done_callback(self._fetching.discard)
        return self._fetched[key]


async def _saved_choices(chat: ChatSession) -> list[Choice]:
    saved = await conversation.saved(chat)
    return [_command_choice(name, each["argument_hint"], each["description"]) for name, each in saved.items()]


async def _resource_choices(chat: ChatSession) -> list[Choice]:
    """Those of MCP servers, which the daemon attaches. A template's mention is left open, to be filled in."""
    return [
        Choice(each["mention"] + " " * (not each["template"]), each["mention"][1:], each["name"], sends=False)
        for each in await chat.session.resources()
    ]


def _command_choice(name: str, argument: str, summary: str) -> Choice:
    return Choice(f"{name} ", f"{name} {argument}", summary, not needs_argument(argument))


def _file_choice(path: str, typed: str) -> Choice:
    """A folder's mention stays open, so that the search goes on inside it."""
    text = mention(path)
    if text == typed:
        return Choice(text + " ", path)
    return Choice(text.removesuffix('"') if path.endswith("/") else text + " ", path, sends=False)
