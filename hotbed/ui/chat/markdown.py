"""Markdown that is still being written."""

import functools
import itertools
from collections.abc import Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import token as syntax
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from hotbed.ui.chat.blocks import Hanging, ScreenBlock
from hotbed.ui.terminal import inert

# With HTML on, rich would drop `<String>` from `List<String>`. A link's definition would vanish likewise.
_PARSER = (
    MarkdownIt("commonmark", {"html": False})
    .enable(["strikethrough", "table"])
    .disable(["reference", "image"])
)
_OPEN_CODE_LINES = 4  # of a fence, before the earlier ones settle
_LIVE_LINE_CHARACTERS = 4000
_CODE_STYLES = {
    syntax.Comment: "dim",
    syntax.Keyword: "magenta",
    syntax.Operator.Word: "magenta",
    syntax.String: "green",
    syntax.Number: "cyan",
    syntax.Name.Function: "blue",
    syntax.Name.Class: "blue",
    syntax.Name.Tag: "blue",
    syntax.Name.Decorator: "blue",
    syntax.Generic.Inserted: "green",
    syntax.Generic.Deleted: "red",
    syntax.Generic.Subheading: "cyan",
}


@functools.lru_cache(64)
def _lexer(language: str) -> Lexer:
    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return _lexer("text")


@functools.cache
def _code_style(kind: tuple[str, ...]) -> str:
    return next((style for general, style in _CODE_STYLES.items() if _is_a(kind, general)), "")


def _is_a(kind: tuple[str, ...], general: tuple[str, ...]) -> bool:
    return kind[: len(general)] == general


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        tokens = _lexer(self.lexer_name).get_tokens(self.text.plain)
        code = Text.assemble(*((text, _code_style(kind)) for kind, text in tokens))
        code.rstrip()
        yield Hanging(Text("  "), code)


class _Item(markdown.ListItem):
    def render_bullet(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Hanging(Text("• "), self.elements)

    def render_number(self, console: Console, options: ConsoleOptions, number: int, _: int) -> RenderResult:
        yield Hanging(Text(f"{number}. "), self.elements)


class Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "list_item_open": _Item,
    }

    def __init__(self, text: str, first_number: int | None = None) -> None:
        super().__init__("", hyperlinks=False)  # so that where a link leads is in plain sight
        self.parsed = _PARSER.parse(inert(text))
        for token in self.parsed:
            for child in token.children or ():  # an entity may stand for a control character
                child.content = inert(child.content)
        if first_number is not None and self.parsed:
            self.parsed[0].attrs["start"] = first_number


class MarkdownStream:
    """A block is settled once the next has begun, and so are a list's earlier items and a fence's earlier lines.

    Only the rest is ever drawn again, which keeps a frame cheap however long the answer is.
    """

    def __init__(self) -> None:
        self._text = ""
        self._has_new_line = False
        self._continues = False  # the text starts with the rest of a list or a fence
        self._number: int | None = None  # of that list's next item

    def add(self, delta: str) -> None:
        self._text += delta
        self._has_new_line |= "\n" in delta

    def take_settled(self, *, final: bool = False) -> list[ScreenBlock]:
        if not (final or self._has_new_line):
            return []
        self._has_new_line = False
        lines = self._text.replace("\r\n", "\n").split("\n")
        whole = lines if final else lines[:-1]  # half a line could still become anything
        tokens = _PARSER.parse(inert("\n".join([*whole, ""])))
        openers = [index for index, token in enumerate(tokens) if token.level == 0 and token.map]
        starts = [_line_of(tokens[index]) for index in openers] + [len(lines)] * final
        blocks = [self._take(lines[start:end]) for start, end in itertools.pairwise(starts)]
        if starts:
            self._text = "\n".join(lines[starts[-1] :])
        if openers and not final:
            blocks += self._take_start_of(tokens[openers[-1] :], lines)
        return blocks

    def unsettled(self, height: int) -> ScreenBlock | None:
        """Its end, if it is long. The first lines stay, since they may open a fence or a table."""
        lines = self._text.split("\n")
        if len(lines) > height + 2:
            lines = lines[:2] + lines[-height:]
        lines = [line[-_LIVE_LINE_CHARACTERS:] for line in lines]
        return self._block(lines) if self._text.strip() else None

    def _block(self, lines: list[str]) -> ScreenBlock:
        return ScreenBlock(Markdown("\n".join(lines), self._number), joined=self._continues)

    def _take(self, lines: list[str]) -> ScreenBlock:
        block = self._block(lines)
        self._continues, self._number = False, None
        return block

    def _take_start_of(self, tokens: list[Token], lines: list[str]) -> Iterator[ScreenBlock]:
        opener, start = tokens[0], _line_of(tokens[0])
        items = [token for token in tokens if token.type == "list_item_open" and token.level == 1]
        if opener.type.endswith("list_open") and len(items) > 1:
            first = int(opener.attrs.get("start", 1)) if self._number is None else self._number
            yield self._take(lines[start : _line_of(items[-1])])
            self._text = "\n".join(lines[_line_of(items[-1]) :])
            self._continues, self._number = True, first + len(items) - 1
        elif opener.type == "fence" and (count := _settled_code_lines(opener)):
            yield self._take(lines[start : start + 1 + count])
            self._text, self._continues = "\n".join([lines[start], *lines[start + 1 + count :]]), True


def _line_of(token: Token) -> int:
    assert token.map
    return token.map[0]


def _settled_code_lines(fence: Token) -> int:
    """Up to the last break between two lines of code that is in no string or comment, so both parts colour alike."""
    lines = fence.content.split("\n")
    if len(lines) <= _OPEN_CODE_LINES:
        return 0
    settled = passed = 0
    for kind, text in _lexer(fence.info.partition(" ")[0]).get_tokens(fence.content):
        for _ in range(text.count("\n")):
            passed += 1
            is_inside = _is_a(kind, syntax.String) or _is_a(kind, syntax.Comment)
            if not is_inside and passed < len(lines) and lines[passed - 1].strip() and lines[passed].strip():
                settled = passed
    return settled
