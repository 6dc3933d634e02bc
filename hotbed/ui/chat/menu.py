"""The list under the editor: completions, the answers to a request, or a picker."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple

from prompt_toolkit.formatted_text import StyleAndTextTuples
from rich.cells import cell_len, set_cell_size

from hotbed.errors import HotbedError
from hotbed.ui.terminal import one_line

SHOWN = 8
_SEARCH_PAUSE_S = 0.1


class Choice(NamedTuple):
    value: str  # what it puts in the editor, or what a picker returns
    label: str
    detail: str = ""
    sends: bool = True  # whether Enter also sends the text


class Menu(NamedTuple):
    choices: Sequence[Choice]
    default: int | None = None  # the choice that Enter takes unless another has been selected
    title: str = ""
    start: int = 0  # a choice replaces the text from here to the cursor
    about: str = ""  # the request that it answers. Such a menu cannot be closed
    if_empty: str = ""


def matching(choices: Iterable[Choice], query: str) -> list[Choice]:
    """Those that have all its words. The ones whose label starts with it come first."""
    wanted = query.casefold()
    found = [
        choice
        for choice in choices
        if all(word in f"{choice.label} {choice.detail}".casefold() for word in wanted.split())
    ]
    return sorted(found, key=lambda choice: not choice.label.casefold().startswith(wanted))


def fitted(text: str, width: int) -> str:
    line = one_line(text, 500)
    return line if cell_len(line) <= width else set_cell_size(line, max(0, width - 1)) + "…"


def menu_lines(menu: Menu, selected: int | None, columns: int) -> list[StyleAndTextTuples]:
    """The selected choice has a mark as well as a colour."""
    first = max(0, min((selected or 0) - SHOWN // 2, len(menu.choices) - SHOWN))
    shown = menu.choices[first : first + SHOWN]
    lines: list[StyleAndTextTuples] = []
    if menu.title:
        lines.append([("bold ansimagenta" if menu.about else "bold", fitted(menu.title, columns))])
    room = columns - 2
    if any(choice.detail for choice in shown):
        room = min(max(cell_len(fitted(choice.label, columns)) for choice in shown), room * 3 // 5)
    for index, choice in enumerate(shown, first):
        label, style = fitted(choice.label, room), "bold ansicyan" if index == selected else ""
        lines.append([(style, ("▸ " if index == selected else "  ") + label)])
        if choice.detail:
            gap = " " * (room - cell_len(label) + 2)
            lines[-1].append(("" if menu.about else "dim", gap + fitted(choice.detail, columns - room - 4)))
    if len(menu.choices) > SHOWN:
        lines.append([("dim", f"  {(selected or 0) + 1} of {len(menu.choices)}")])
    if not menu.choices and menu.if_empty:
        lines.append([("dim", "  " + fitted(menu.if_empty, columns - 2))])
    return lines


Choices = Sequence[Choice] | Callable[[], Awaitable[Sequence[Choice]]]  # a function, if they are slow to get
Search = Callable[[str], Awaitable[Sequence[Choice]]]


class Picker:
    """While it is open, what is typed searches its choices. `search` finds further ones, which takes longer."""

    def __init__(
        self, title: str, choices: Choices, refresh: Callable[[], None], search: Search | None
    ) -> None:
        self.picked: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._title, self._refresh, self._search = title, refresh, search
        self._choices = () if callable(choices) else choices
        self._loading = asyncio.create_task(self._load(choices)) if callable(choices) else None
        self._query, self._found, self._problem = "", list(self._choices), ""
        self._searching: asyncio.Task[None] | None = None

    def menu(self, query: str) -> Menu:
        if query != self._query:
            self._query, self._found = query, matching(self._choices, query)
            self._stop_searching()
            if self._search and query.strip():
                self._searching = asyncio.create_task(self._add_found(self._search, query))
        if_empty = "Loading…" if self._loading else self._problem or "Nothing matches."
        return Menu(self._found, 0, self._title, if_empty=if_empty)

    def close(self, value: str | None) -> None:
        self._stop_searching()
        if self._loading:
            self._loading.cancel()
        if not self.picked.done():
            self.picked.set_result(value)

    async def _load(self, choices: Callable[[], Awaitable[Sequence[Choice]]]) -> None:
        try:
            self._choices = await choices()
        except (HotbedError, OSError) as error:
            self._problem = str(error)
        self._found, self._loading = matching(self._choices, self._query), None
        self._refresh()

    def _stop_searching(self) -> None:
        if self._searching:
            self._searching.cancel()

    async def _add_found(self, search: Search, query: str) -> None:
        await asyncio.sleep(_SEARCH_PAUSE_S)
        with contextlib.suppress(HotbedError, OSError):  # the choices that are at hand still match
            listed = {choice.value for choice in self._found}
            self._found = self._found + [each for each in await search(query) if each.value not in listed]
            self._refresh()
