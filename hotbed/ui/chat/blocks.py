"""The pieces of the transcript, and how each becomes rows for the terminal."""

import itertools
import operator
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.padding import Padding
from rich.segment import Segment
from rich.text import Text
from rich.theme import Theme

from hotbed.ui.terminal import inert

# Only the terminal's own colours, on its own background, so that light and dark themes both work.
_THEME = Theme(
    {
        "markdown.code": "cyan",
        "markdown.block_quote": "italic",
        "markdown.link": "blue",
        "markdown.link_url": "blue underline",
        "markdown.h1": "bold underline",
        **{f"markdown.h{level}": "bold" for level in range(2, 7)},
        "markdown.table.border": "dim",
        "markdown.table.header": "bold",
    }
)
_NARROWEST = 10


class ScreenBlock(NamedTuple):
    content: RenderableType
    expanded: Callable[[], RenderableType] | None = None  # if `content` leaves something out
    joined: bool = False  # no empty row comes before it


Show = Callable[[ScreenBlock | RenderableType], None]


class Row(NamedTuple):
    ansi: str
    width: int


class RowRenderer:
    def __init__(self) -> None:
        self._console = Console(force_terminal=True, theme=_THEME, tab_size=4)
        self._has_colour = not os.environ.get("NO_COLOR")

    def rows(self, block: ScreenBlock, columns: int) -> list[Row]:
        options = self._console.options.update_width(max(_NARROWEST, columns))
        rows = [self._row(line) for line in self._console.render_lines(block.content, options, pad=False)]
        filled = [index for index, row in enumerate(rows) if row.width]
        if not filled:
            return []
        return [Row("", 0)] * (not block.joined) + rows[filled[0] : filled[-1] + 1]

    def _row(self, segments: list[Segment]) -> Row:
        """Without the padding, which would wrap in a narrower window."""
        while segments and not segments[-1].text.strip(" "):
            segments.pop()
        if segments:
            segments[-1] = Segment(segments[-1].text.rstrip(" "), segments[-1].style)
        parts, width = [], 0
        for segment in segments:
            text, style = inert(segment.text), segment.style
            width += cell_len(text)
            if style:
                style = style if self._has_colour else style.without_color
                text = style.render(text, color_system=ColorSystem.STANDARD)
            parts.append(text)
        return Row("".join(parts), width)


def shared_start(one: Iterable[object], other: Iterable[object]) -> int:
    """How many items the two have in common before the first that differs."""
    return sum(1 for _ in itertools.takewhile(bool, map(operator.eq, one, other)))


def plain_text(text: str, style: str = "dim") -> Text:
    return Text(inert(text), style)


def cut_line(text: str, style: str = "") -> Text:
    """It takes one row, however narrow the window is."""
    return Text(inert(text[:500]), style, no_wrap=True, overflow="ellipsis")


def under(title: RenderableType, lines: Iterable[RenderableType]) -> RenderableType:
    return Group(title, Padding(Group(*lines), (0, 0, 0, 2), expand=False))


class Hanging:
    """Content with a mark before its first row, and as much space before the others."""

    def __init__(self, mark: Text, content: RenderableType) -> None:
        self._mark, self._content = mark, content

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterable[Segment]:
        indent = self._mark.cell_len
        narrower = options.update_width(max(1, options.max_width - indent))
        for index, row in enumerate(console.render_lines(self._content, narrower, pad=False)):
            yield from [Segment(" " * indent)] if index else self._mark.render(console)
            yield from row
            yield Segment.line()
