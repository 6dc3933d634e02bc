"""Long output, cut to the lines that matter."""

import re

from rich.console import RenderableType
from rich.text import Text

from hotbed.ui.chat.blocks import ScreenBlock, cut_line, plain_text, under
from hotbed.ui.terminal import counted

_FAULTS = 3
_FITS = 70  # characters, in most windows
# As pytest, unittest, compilers and test runners for JavaScript, Go and Rust mark the cause of a failure.
_FAULT = re.compile(
    r"^E {2,}\S|^\s*(--- )?FAIL(ED)?\b|^[\w.]*(Error|Exception):|\b(error|fatal|panic)(\[\w+\]| TS\d+)?:|panicked at"
)


def fold_mark(lines: int, *, hint: bool = True) -> Text:
    return Text(f"… {counted(lines, 'more line')}" + " (Ctrl-O)" * hint, "dim italic")


def folded(lines: list[str], *, head: int, tail: int, faults: bool = False) -> list[Text]:
    """The first and the last lines. With `faults`, also the first few between them that name one."""
    kept = {*range(min(head, len(lines))), *range(max(0, len(lines) - tail), len(lines))}
    marked = {index for index, line in enumerate(lines) if faults and _FAULT.search(line[:200])}
    kept.update(sorted(marked - kept)[:_FAULTS])
    shown: list[Text] = []
    position, hint = 0, True
    for index in [*sorted(kept), len(lines)]:
        if index - position > 1:
            shown.append(fold_mark(index - position, hint=hint))
            position, hint = index, False
        for at in range(position, min(index + 1, len(lines))):  # a mark for one line would save nothing
            shown.append(cut_line(lines[at], "red" if at in marked else "dim"))
        position = index + 1
    return shown


def output_block(title: Text, output: str, *, failed: bool, command: str = "", tail: int = 4) -> ScreenBlock:
    """A command's summary is at its end, and any other result's best part at its start."""
    lines = output.strip("\n").rstrip().split("\n") if output.strip() else []
    if command:
        shown = folded(lines, head=0, tail=tail + 2 * failed, faults=failed)
    else:
        shown = folded(lines, head=tail, tail=2 * failed)
    if failed and lines:  # the last line says why, so it is not cut off
        shown[-1] = plain_text(lines[-1][:1000], "red")
    is_cut = "\n" in command or any(len(line) > _FITS for line in (command, *lines))

    def expanded() -> RenderableType:
        whole_command = [plain_text(command, "cyan")] if "\n" in command or len(command) > _FITS else []
        return under(title, [*whole_command, plain_text("\n".join(lines), "")])

    return ScreenBlock(under(title, shown), expanded if is_cut or len(shown) < len(lines) else None)
