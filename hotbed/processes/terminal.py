"""Turns a program's output into the text that a terminal would show, as it arrives.

The screen has a fixed size, so each control costs a bounded time and rows that scroll off are final.
Tabs and unknown control characters stay as they are. Colours, titles and link targets are dropped.
"""

import re

ROWS = 200
COLUMNS = 8192  # a longer line is kept whole, but the cursor cannot go back past this
_FARTHEST = 500  # columns in one move

_STRING = r"\x1b[\]PX^_]"  # starts an OSC or its like, which runs to BEL or ESC \
_DROPPED = re.compile(rf"\x1b\[[0-9;:]*+m|{_STRING}[^\x07\x1b\n]*+(?:\x07|\x1b\\)?|\x07")
_CONTROL = re.compile(r"[\r\b]|\x1b\[([0-?]*+)[ -/]*+([@-~])|\x1b[ -/]*+[0-~]?")
_UNFINISHED = re.compile(rf"({_STRING})[^\x07\x1b\n]*+(\x1b?)\Z|\x1b\[?[ -?]{{0,64}}\Z")


class Terminal:
    def __init__(self) -> None:
        self._held = ""  # the start of a sequence
        self._scrolled: list[str] = []
        self._rows = [""]
        self._row = self._column = 0
        self._saved = (0, 0)

    def feed(self, text: str) -> str:
        """Returns the text that has scrolled off the screen."""
        text, self._held = self._held + text, ""
        if "\x1b" in text and (unfinished := _UNFINISHED.search(text)):
            self._held = unfinished[1] + unfinished[2] if unfinished[1] else unfinished[0]
            text = text[: unfinished.start()]
        position = 0
        if any(character in text for character in "\x1b\r\b\x07"):
            text = _DROPPED.sub("", text).replace("\r\n", "\n")
            for control in _CONTROL.finditer(text):
                self._print(text[position : control.start()])
                self._obey(control)
                position = control.end()
        self._print(text[position:])
        scrolled, self._scrolled = "".join(self._scrolled), []
        return scrolled

    @property
    def screen(self) -> str:
        return "\n".join(self._rows)

    @property
    def written(self) -> str:
        """The screen, but only up to the cursor while that is within a row."""
        if not self._column:
            return self.screen
        return "\n".join([*self._rows[: self._row], self._rows[self._row][: self._column]])

    def take(self) -> str:
        """What is on the screen, which is then empty."""
        text, self._rows = self.screen, [""]
        self._row = self._column = 0
        return text

    def _print(self, text: str) -> None:
        first, *lines = text.rsplit("\n", ROWS) if self._row == len(self._rows) - 1 else text.split("\n")
        if "\n" in first:  # more than a screen of new lines, so these scroll off at once
            first, _, passing = first.partition("\n")
            self._put(first)
            self._scrolled += ["\n".join([*self._rows, passing, ""])]
            self._rows, self._row = [""], -1
        else:
            self._put(first)
        for line in lines:
            self._row, self._column = self._row + 1, 0
            if self._row == len(self._rows):
                self._rows.append("")
                self._scroll(len(self._rows) - ROWS)
            self._put(line)

    def _put(self, text: str) -> None:
        if not text:
            return
        row, end = self._rows[self._row], self._column + len(text)
        row = row[: self._column].ljust(self._column) + text + row[end:]
        self._rows[self._row], self._column = row, end
        if (wrapped := (end - 1) // COLUMNS * COLUMNS) > 0:
            self._scroll(self._row)
            self._scrolled.append(row[:wrapped])
            self._rows[0], self._column = row[wrapped:], end - wrapped

    def _scroll(self, count: int) -> None:
        if count > 0:
            self._scrolled += [f"{row}\n" for row in self._rows[:count]]
            del self._rows[:count]
            self._row -= count
            self._saved = (self._saved[0] - count, self._saved[1])

    def _obey(self, control: re.Match[str]) -> None:
        match control[0]:
            case "\r":
                self._column = 0
            case "\b":
                self._column = max(0, self._column - 1)
            case "\x1b7" | "\x1b[s":
                self._saved = (self._row, self._column)
            case "\x1b8" | "\x1b[u":
                self._move(*self._saved)
            case "\x1bM":
                self._move(self._row - 1, self._column)
            case _ if control[2] and not control[1].startswith(("?", ">", "<", "=")):
                first, _, second = control[1].partition(";")
                self._obey_csi(control[2], _number(first), _number(second))

    def _obey_csi(self, command: str, first: int, second: int) -> None:
        row, column, count = self._row, self._column, max(first, 1)
        match command:
            case "A" | "F":
                self._move(row - count, column if command == "A" else 0)
            case "B" | "E":
                self._move(row + count, column if command == "B" else 0)
            case "C" | "D":
                self._move(row, column + count if command == "C" else column - count)
            case "G":
                self._move(row, count - 1)
            case "H" | "f":
                self._move(count - 1, second - 1)
            case "K":
                self._erase_in_line(first)
            case "J" if first <= 2:
                self._erase_in_line(first)
                if first != 1:
                    del self._rows[row + 1 :]
                if first != 0:
                    self._rows[:row] = [""] * row

    def _move(self, row: int, column: int) -> None:
        self._row, self._column = min(max(row, 0), ROWS - 1), min(max(column, 0), COLUMNS)
        self._rows += [""] * (self._row + 1 - len(self._rows))

    def _erase_in_line(self, part: int) -> None:
        row, column = self._rows[self._row], self._column
        if part == 0:
            row = row[:column]
        elif part == 1 and column + 1 < len(row):
            row = " " * (column + 1) + row[column + 1 :]
        else:
            row = ""
        self._rows[self._row] = row


def _number(parameter: str) -> int:
    return min(int(parameter[:9]), _FARTHEST) if parameter.isdigit() else 0
