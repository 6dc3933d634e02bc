"""Draws a terminal's text and colours as an image, with the fonts that fontconfig finds."""

import functools
import subprocess
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len
from rich.console import Console
from rich.style import Style
from rich.terminal_theme import TerminalTheme
from rich.text import Text

_FONT_SIZE, _CELL_WIDTH, _CELL_HEIGHT, _MARGIN = 20, 12, 26, 20
_EMOJI_SIZE = 109  # the only size of Noto Color Emoji's bitmaps
_DIM_SHARE = 0.6

Colour = tuple[int, int, int]


def _theme(background: str, foreground: str, palette: str) -> TerminalTheme:
    def colour(code: str) -> Colour:
        red, green, blue = bytes.fromhex(code)
        return red, green, blue

    return TerminalTheme(colour(background), colour(foreground), [colour(code) for code in palette.split()])


DARK = _theme("1b1d23", "d8dbe2", "1b1d23 e9737b 8fc97a e2be72 6cb0f0 c88be0 5cc2cc d8dbe2")
LIGHT = _theme("ffffff", "1f2328", "1f2328 c4202c 1a7f37 946200 0b62d0 8a3fc7 127a85 d0d4d9")


class _Cell(NamedTuple):
    x: int
    y: int
    character: str
    style: Style


def picture(styled: str, columns: int, theme: TerminalTheme = DARK) -> Image.Image:
    console, lines = Console(), Text.from_ansi(styled).split()
    size = (columns * _CELL_WIDTH + 2 * _MARGIN, len(lines) * _CELL_HEIGHT + 2 * _MARGIN)
    image = Image.new("RGB", size, theme.background_color)
    for row, line in enumerate(lines):
        x = _MARGIN
        for segment in line.render(console):
            for character in segment.text:
                _draw(
                    image, _Cell(x, _MARGIN + row * _CELL_HEIGHT, character, segment.style or Style()), theme
                )
                x += cell_len(character) * _CELL_WIDTH
    return image


def _draw(image: Image.Image, cell: _Cell, theme: TerminalTheme) -> None:
    x, y, character, style = cell
    ink, paper = _colours(style, theme)
    pen, width = ImageDraw.Draw(image), cell_len(character) * _CELL_WIDTH
    if not width:
        return
    pen.rectangle((x, y, x + width - 1, y + _CELL_HEIGHT - 1), paper)
    font = _font(character, bool(style.bold), bool(style.italic))
    if font.size == _EMOJI_SIZE:
        glyph = Image.new("RGB", (136, 128), paper)
        ImageDraw.Draw(glyph).text((0, 0), character, font=font, embedded_color=True)
        image.paste(glyph.resize((width, width)), (x, y))
    else:
        pen.text((x, y + _FONT_SIZE), character, ink, font, anchor="ls")
    if style.underline:
        pen.line((x, y + _FONT_SIZE + 3, x + width, y + _FONT_SIZE + 3), ink)


def _colours(style: Style, theme: TerminalTheme) -> tuple[Colour, Colour]:
    ink: Colour = style.color.get_truecolor(theme) if style.color else theme.foreground_color
    paper: Colour = style.bgcolor.get_truecolor(theme, False) if style.bgcolor else theme.background_color
    if style.dim:
        red, green, blue = (round(b + (a - b) * _DIM_SHARE) for a, b in zip(ink, paper, strict=True))
        ink = red, green, blue
    return (paper, ink) if style.reverse else (ink, paper)


@functools.cache
def _font(character: str, bold: bool, italic: bool) -> ImageFont.FreeTypeFont:
    is_emoji = cell_len(character) == 2 and not character.isalpha() and ord(character) > 0xFFFF
    pattern = "Noto Color Emoji" if is_emoji else "DejaVu Sans Mono" + ":bold" * bold + ":oblique" * italic
    path = _font_file(pattern if character.isascii() else f"{pattern}:charset={ord(character):x}")
    return ImageFont.truetype(path, _EMOJI_SIZE if "Emoji" in path else _FONT_SIZE)


@functools.cache
def _font_file(pattern: str) -> str:
    return subprocess.check_output(["fc-match", "--format=%{file}", pattern], text=True)
