"""The input line with its menu and the footer, and what each key does there."""

import contextlib
import os
import signal
from typing import Protocol

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, Dimension, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.processors import AfterInput
from prompt_toolkit.widgets import SearchToolbar

from hotbed.content.text import well_formed
from hotbed.ui.chat.menu import Choice, Choices, Menu, Picker, Search, fitted, menu_lines
from hotbed.ui.chat.pastes import Pastes
from hotbed.ui.chat.screen import Screen

KEYS = {
    "Enter": "Send. During a turn, steer it",
    "Alt-Enter, Ctrl-J": "A new line",
    "@": "Pick a file, and attach it",
    "!COMMAND": "Run it yourself. The output goes with your next prompt, unless you type !!",
    "Tab": "Complete",
    "Shift-Tab": "Change the mode",
    "Esc, Ctrl-C": "Cancel the turn, and take back unsent text",
    "Ctrl-O": "Expand folded output, the latest first",
    "Ctrl-G": "Write the prompt in $EDITOR",
    "Ctrl-V": "Attach the clipboard's image",
    "Up, Ctrl-R": "Earlier input",
    "Ctrl-D": "Leave. A running turn goes on",
}


class EditorContent(Protocol):
    """What the editor shows, and where its keys go."""

    def footer(self, columns: int) -> StyleAndTextTuples: ...
    def placeholder(self) -> str: ...
    def menu(self, draft: Document) -> Menu | None: ...
    def is_answer(self, text: str) -> bool: ...
    def on_typing(self) -> None: ...
    def on_enter(self, text: str) -> None: ...
    def on_interrupt(self) -> bool: ...
    def on_mode_key(self) -> None: ...
    def on_editor_key(self) -> None: ...
    def on_image_key(self) -> None: ...


class _History(FileHistory):
    def store_string(self, string: str) -> None:
        """A full disk must not keep a prompt from being sent. Beside a remote daemon, the folder may be new."""
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(self.filename), mode=0o700, exist_ok=True)
            super().store_string(string)


class PromptEditor:
    def __init__(self, content: EditorContent, screen: Screen, pastes: Pastes, history_file: str) -> None:
        self._content, self._screen, self._pastes = content, screen, pastes
        self._buffer = Buffer(history=_History(history_file), on_text_changed=self._on_change)
        self._picker: Picker | None = None
        self._selected: tuple[str, str] | None = None  # a menu's `about`, and the value of its choice
        self._menu_is_closed = False
        self._restored = ""

    async def run(self) -> None:
        try:
            await self._screen.run(self._layout(), self._keys())
        finally:
            if self._picker:
                self._picker.close(None)

    @property
    def text(self) -> str:
        return self._buffer.text

    @text.setter
    def text(self, text: str) -> None:
        self._buffer.document = Document(text)
        self._menu_is_closed = True

    def insert(self, text: str) -> None:
        self._buffer.insert_text(text)

    def restore(self, text: str) -> None:
        """Put unsent text back: after any that came back before it, and ahead of the draft."""
        earlier = self._restored if self.text.startswith(self._restored) else ""
        draft = self.text.removeprefix(earlier).removeprefix("\n")
        self._restored = "\n".join(filter(None, (earlier, text)))
        self.text = "\n".join(filter(None, (self._restored, draft)))

    async def pick(
        self,
        title: str,
        choices: Choices,
        *,
        selected: str = "",
        query: str = "",
        search: Search | None = None,
    ) -> str | None:
        """The value of the choice, or None if the person backs out."""
        self._picker = picker = Picker(title, choices, self._screen.refresh_editor, search)
        self.text = query + self.text
        self._selected = ("", selected) if selected and not self.text else None
        self._screen.refresh_editor()
        return await picker.picked

    def _close_picker(self, value: str | None) -> None:
        if picker := self._picker:
            self._picker = self._selected = None
            self._buffer.reset()
            picker.close(value)

    def _on_change(self, buffer: Buffer) -> None:
        self._selected, self._menu_is_closed = None, False
        if buffer.text and not self._picker:
            self._content.on_typing()

    def _menu(self) -> Menu | None:
        if self._picker:
            return self._picker.menu(self.text)
        menu = None if is_searching() else self._content.menu(self._buffer.document)
        return menu if menu and (menu.about or not self._menu_is_closed) else None

    def _selection(self, menu: Menu) -> int | None:
        """It stays on its choice while others arrive, and never passes from one request to the next."""
        for index, choice in enumerate(menu.choices):
            if self._selected == (menu.about, choice.value):
                return index
        return menu.default if menu.choices else None

    def _move(self, step: int) -> None:
        if (menu := self._menu()) and menu.choices:
            index = self._selection(menu)
            index = min(step, 0) if index is None else index + step
            self._selected = menu.about, menu.choices[index % len(menu.choices)].value
        elif not self._picker:
            (self._buffer.auto_down if step > 0 else self._buffer.auto_up)()
            self._menu_is_closed = True  # or a recalled command's menu would take the next key

    def _take(self, menu: Menu, choice: Choice) -> None:
        before = self.text[: menu.start] + choice.value
        after = "" if menu.about else self._buffer.document.text_after_cursor
        self._buffer.document = Document(before + after, len(before))

    def _complete(self) -> None:
        self._menu_is_closed = False
        if self._picker or ((menu := self._menu()) and menu.about):
            self._move(1)
        elif menu and menu.choices:
            self._take(menu, menu.choices[self._selection(menu) or 0])

    def _enter(self) -> None:
        menu = self._menu()
        if menu and (index := self._selection(menu)) is not None:
            choice = menu.choices[index]
            if self._picker:
                self._close_picker(choice.value)
                return
            self._take(menu, choice)
            if not choice.sends:
                return
        if not self._picker and (text := well_formed(self.text).strip()):
            self._buffer.text, self._restored = self._pastes.unfolded(text), ""
            self._buffer.reset(append_to_history=not self._content.is_answer(text))
            self._content.on_enter(text)

    def _escape(self) -> None:
        if self._picker:
            self._close_picker(None)
        elif (menu := self._menu()) and menu.choices and not menu.about:
            self._menu_is_closed = True
        else:
            self._content.on_interrupt()

    def _interrupt(self) -> None:
        if self._picker:
            self._close_picker(None)
        elif not self._screen.is_suspended and not self._content.on_interrupt():
            self._buffer.reset()

    async def _suspend(self, _: KeyPressEvent) -> None:
        async with self._screen.suspended():
            os.kill(0, signal.SIGTSTP)

    def _keys(self) -> KeyBindings:
        keys, buffer, content, editing = KeyBindings(), self._buffer, self._content, ~is_searching
        composing = editing & Condition(lambda: not self._picker)
        # Alt and a key come as Esc and that key in one read, so an Esc that comes alone need not wait.
        alone = Condition(lambda: not get_app().key_processor.input_queue)
        after_paste = Condition(lambda: self._pastes.ending(buffer.document.text_before_cursor) > 0)

        @keys.add("enter", filter=editing)
        def enter(event: KeyPressEvent) -> None:
            if event.data == "\r":
                self._enter()
            else:  # with Shift or Ctrl, where the terminal tells
                buffer.insert_text("\n")

        @keys.add("backspace", filter=editing & after_paste)
        def delete_paste(_: KeyPressEvent) -> None:
            buffer.delete_before_cursor(self._pastes.ending(buffer.document.text_before_cursor))

        @keys.add("<bracketed-paste>", filter=editing)
        def paste(event: KeyPressEvent) -> None:
            if event.data:
                self.insert(self._pastes.fold(event.data))
            else:  # some terminals paste an image so
                content.on_image_key()

        for key in (["escape", "enter"], ["c-j"]):
            keys.add(*key, filter=composing)(lambda _: buffer.insert_text("\n"))
        for key in (["c-g"], ["c-x", "c-e"]):
            keys.add(*key, filter=composing)(lambda _: content.on_editor_key())
        for name in ("up", "c-p"):
            keys.add(name, filter=editing)(lambda _: self._move(-1))
        for name in ("down", "c-n"):
            keys.add(name, filter=editing)(lambda _: self._move(1))
        keys.add("tab", filter=editing)(lambda _: self._complete())
        keys.add("s-tab", filter=composing)(lambda _: content.on_mode_key())
        keys.add("escape", filter=editing & alone, eager=True)(lambda _: self._escape())
        keys.add("c-c", filter=editing)(lambda _: self._interrupt())
        keys.add("<sigint>")(lambda _: self._interrupt())
        keys.add("c-v", filter=composing)(lambda _: content.on_image_key())
        keys.add("c-o")(lambda _: self._screen.expand())
        keys.add("c-l")(lambda _: self._screen.clear())
        keys.add("c-d", filter=Condition(lambda: not buffer.text))(lambda _: self._screen.exit())
        keys.add("c-z")(self._suspend)
        return keys

    def _layout(self) -> Layout:
        search = SearchToolbar()
        control = BufferControl(
            self._buffer,
            input_processors=[AfterInput(self._placeholder, "dim")],
            search_buffer_control=search.control,
            preview_search=True,
        )
        entry = Window(
            control,
            height=lambda: Dimension(min=1, max=max(3, get_app().output.get_size().rows // 3)),
            get_line_prefix=lambda row, wrapped: [("bold ansicyan", "  " if row or wrapped else "> ")],
            wrap_lines=True,
            dont_extend_height=True,
        )
        below = Window(FormattedTextControl(self._below), dont_extend_height=True)
        return Layout(HSplit([entry, search, below]), entry)

    def _placeholder(self) -> str:
        if self.text:
            return ""
        words = (
            "Type to search · Enter picks · Esc goes back" if self._picker else self._content.placeholder()
        )
        return fitted(words, get_app().output.get_size().columns - 4)

    def _below(self) -> StyleAndTextTuples:
        columns = get_app().output.get_size().columns
        lines = menu_lines(menu, self._selection(menu), columns - 1) if (menu := self._menu()) else []
        fragments: StyleAndTextTuples = [("dim", "─" * columns)]
        for line in [*lines, self._content.footer(columns - 1)]:
            fragments += [("", "\n"), *line]
        return fragments
