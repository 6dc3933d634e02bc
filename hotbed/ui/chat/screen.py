"""The terminal. What is finished goes into its own scrollback, and only the rows below that are drawn again.

prompt_toolkit draws the editor and the footer. The running turn's rows lie just above them and are drawn here,
so that a key's echo costs the same however much is streaming.
"""

import asyncio
import contextlib
import errno
import os
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable

from prompt_toolkit import Application
from prompt_toolkit.application import in_terminal
from prompt_toolkit.data_structures import Size
from prompt_toolkit.key_binding import KeyBindingsBase
from prompt_toolkit.layout import Layout
from prompt_toolkit.layout.screen import Screen as Cells
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from rich.console import RenderableType
from rich.text import Text

from hotbed.ui.chat.blocks import Row, RowRenderer, ScreenBlock, plain_text, shared_start
from hotbed.ui.terminal import BELL

_FRAME_S, _SPIN_S, _LONGEST_REST_S = 0.04, 0.1, 0.3
_REST_PER_FRAME = 8  # times what a frame took passes before the next, so that few keys wait for one
_RENDER_S = 0.008  # of finished blocks in one frame, so that a long history holds up no key
_ESCAPE_S = 0.05  # for the rest of a key's escape sequence
_EXPANDABLE = 50
_SAVE_CURSOR, _RESTORE_CURSOR = "\x1b7", "\x1b8"
_BEGIN_UPDATE, _END_UPDATE = "\x1b[?2026h", "\x1b[?2026l"  # the terminal shows all between them at once


class _Output(Vt100_Output):
    """Sends a frame in one write, so that the editor does not flicker."""

    in_frame = False

    def flush(self) -> None:
        try:
            if not self.in_frame:
                super().flush()
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            # The terminal has been closed, which ends the chat. prompt_toolkit would try to show the error forever.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())


class Screen:
    def __init__(self, live_blocks: Callable[[int], Iterable[ScreenBlock]]) -> None:
        """`live_blocks` is given the height that there is room for."""
        self.is_suspended = False
        self._live_blocks = live_blocks
        self._renderer = RowRenderer()
        self._finished: deque[ScreenBlock] = deque()
        self._folded: deque[Callable[[], RenderableType]] = deque(maxlen=_EXPANDABLE)
        self._drawn: list[Row] = []  # the live rows that are on the screen
        self._timer: asyncio.TimerHandle | None = None
        self._is_due, self._next_frame_at = True, 0.0
        self._editor_cells: Cells | None = None
        self._output = _Output(
            sys.stdout,
            _size,
            term=os.environ.get("TERM"),
            default_color_depth=ColorDepth.from_env(),
            enable_cpr=False,  # nothing is pinned to the bottom, so the cursor's row is of no use
        )
        self._size = _size()
        self._app: Application[None] = Application(
            output=self._output,
            erase_when_done=True,
            max_render_postpone_time=None,
            include_default_pygments_style=False,
            before_render=self._before_render,
            after_render=self._after_render,
        )
        self._app.ttimeoutlen = _ESCAPE_S

    async def run(self, layout: Layout, keys: KeyBindingsBase) -> None:
        self._app.layout, self._app.key_bindings = layout, keys
        try:
            await self._app.run_async()
        finally:
            self._erase_live_rows()

    def exit(self) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit()

    def show(self, item: ScreenBlock | RenderableType) -> None:
        block = item if isinstance(item, ScreenBlock) else ScreenBlock(item)
        self._finished.append(block)
        if block.expanded:
            self._folded.append(block.expanded)
        self.refresh()

    def expand(self) -> None:
        """Show the latest folded block whole. Scrollback cannot be changed, so it comes anew."""
        self.show(self._folded.pop()() if self._folded else plain_text("Nothing is folded."))

    def clear(self) -> None:
        """The window, and not the scrollback."""
        self._app.renderer.erase()
        self._erase_live_rows()  # some terminals move the window's rows into the scrollback
        self._is_due = True
        self._app.renderer.clear()
        self._app.invalidate()

    def ring(self) -> None:
        self._output.write_raw(BELL)
        self._output.flush()

    def refresh(self) -> None:
        """Draw a frame: at once, unless there has just been one."""
        self._draw_in(self._next_frame_at - time.monotonic())

    def refresh_editor(self) -> None:
        self._app.invalidate()

    def flush(self) -> None:
        """For what is shown after `run` has returned."""
        while self._finished:
            self._write(self._renderer.rows(self._finished.popleft(), _size().columns))
        self._output.flush()

    @contextlib.asynccontextmanager
    async def suspended(self) -> AsyncIterator[None]:
        """Lends the terminal to another program."""
        async with in_terminal():
            self._erase_live_rows()
            self.flush()
            self.is_suspended = True
            try:
                yield
            finally:
                self.is_suspended, self._is_due = False, True

    def _draw_in(self, delay_s: float) -> None:
        loop = asyncio.get_running_loop()
        when = loop.time() + delay_s
        if self._timer:
            if self._timer.when() <= when:
                return
            self._timer.cancel()
        self._timer = loop.call_at(when, self._on_timer)

    def _on_timer(self) -> None:
        self._timer, self._is_due = None, True
        self._app.invalidate()

    def _before_render(self, app: Application[None]) -> None:
        size = _size()
        room = size.rows - app.layout.container.preferred_height(size.columns, size.rows).preferred
        if self._is_due or size != self._size or len(self._drawn) > room:
            self._output.in_frame = True
            self._output.write_raw(_BEGIN_UPDATE)
            if size != self._size:
                self._erase_after_resize(size)
            self._draw_frame(max(0, room))

    def _after_render(self, app: Application[None]) -> None:
        self._editor_cells = app.renderer.last_rendered_screen
        if self._output.in_frame:
            self._output.in_frame = False
            self._output.write_raw(_END_UPDATE)
            self._output.flush()

    def _draw_frame(self, room: int) -> None:
        columns, began = self._size.columns, time.thread_time()
        blocks = list(self._live_blocks(max(1, room - 2)))  # first, since it may finish some
        finished = self._take_finished()
        live = [] if self._finished else [row for b in blocks for row in self._renderer.rows(b, columns)]
        live += self._renderer.rows(ScreenBlock(Text("─" * columns, "dim")), columns)
        live = live[-room:] if room else []
        cells = self._app.renderer.last_rendered_screen
        if (
            cells
            and not finished
            and len(live) == len(self._drawn)
            and cells.height <= self._size.rows - len(live)
        ):
            self._rewrite_in_place(live, cells.get_cursor_position(self._app.layout.current_window).y)
        else:
            self._rewrite(finished, live)
        rest_s = min(max(_FRAME_S, _REST_PER_FRAME * (time.thread_time() - began)), _LONGEST_REST_S)
        self._drawn, self._is_due, self._next_frame_at = live, False, time.monotonic() + rest_s
        if blocks or self._finished:
            self._draw_in(0 if self._finished else max(_SPIN_S, rest_s))

    def _rewrite_in_place(self, live: list[Row], cursor_row: int) -> None:
        """The cursor goes back to where it was, even if the window has been resized and has not yet said so."""
        self._output.disable_autowrap()
        for index, (old, new) in enumerate(zip(self._drawn, live, strict=True)):
            if old != new:
                self._output.write_raw(_SAVE_CURSOR)
                self._output.cursor_up(cursor_row + len(live) - index)
                self._output.write_raw(f"\r\x1b[0m\x1b[K{new.ansi}{_RESTORE_CURSOR}")

    def _rewrite(self, finished: list[Row], live: list[Row]) -> None:
        kept = shared_start(self._drawn, finished + live)
        self._app.renderer.erase()
        self._output.cursor_up(len(self._drawn) - kept)
        self._output.erase_down()
        self._write(finished[kept:])
        self._output.disable_autowrap()  # the count of rows holds even if the terminal draws an emoji wider
        self._write(live[max(0, kept - len(finished)) :])

    def _take_finished(self) -> list[Row]:
        rows: list[Row] = []
        deadline = time.monotonic() + _RENDER_S
        while self._finished and time.monotonic() < deadline:
            rows += self._renderer.rows(self._finished.popleft(), self._size.columns)
        return rows

    def _write(self, rows: list[Row]) -> None:
        self._output.write_raw("".join(f"{row.ansi}\r\n" for row in rows))

    def _erase_after_resize(self, size: Size) -> None:
        """A terminal rewraps the rows that have become too wide for it, so there are more to erase."""
        self._app.renderer.erase()
        widths, extra = [row.width for row in self._drawn], len(self._drawn)
        if cells := self._editor_cells:
            cursor = cells.get_cursor_position(self._app.layout.current_window)
            widths += [_width_of_row(cells, y) for y in range(cursor.y)] + [cursor.x + 1]
        extra += sum(max(0, width - 1) // size.columns for width in widths)
        self._output.cursor_up(extra)
        self._drawn, self._size = [], size

    def _erase_live_rows(self) -> None:
        self._output.cursor_up(len(self._drawn))
        self._output.erase_down()
        self._output.flush()
        self._drawn = []


def _width_of_row(cells: Cells, y: int) -> int:
    return max((x + cell.width for x, cell in cells.data_buffer[y].items() if cell.char != " "), default=0)


def _size() -> Size:
    try:
        columns, rows = os.get_terminal_size(sys.stdout.fileno())
    except OSError:  # the terminal has been closed
        columns = rows = 0
    return Size(rows or 24, columns or 80)
