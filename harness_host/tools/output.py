"""Keeps the results of one model message within a budget. What does not fit goes to a file."""

import contextlib
import os

from harness_host.tools.base import ToolContext
from hotbed.content.text import well_formed
from hotbed.protocol.records import Content, Image, Text, text_of
from hotbed.protocol.tokens import bytes_in

RESULT_BYTES = 50_000
RESULTS_PER_MESSAGE = 3  # of full size
PREVIEW_BYTES = 1_000  # a result gets this much even when the budget is spent
LOG_BYTES = 8_000  # of a failed build's or test run's output
NOTICE_BYTES = 500  # room for the line that says how to read on


def result_limit(context_window: int = 0) -> int:
    """Bytes in one result: a tenth of a small window."""
    scaled = bytes_in(context_window) // 10 if context_window else RESULT_BYTES
    return max(2 * PREVIEW_BYTES, min(RESULT_BYTES, scaled))


class OutputBudget:
    """One for each model message. `context_window` is in tokens; 0 means large."""

    def __init__(self, context: ToolContext, context_window: int = 0) -> None:
        self._context = context
        self._each = result_limit(context_window)
        self._left = self._each * RESULTS_PER_MESSAGE

    def fit(self, content: Content | str) -> Content:
        """Call once for each result, as it arrives. Images pass through and are not counted."""
        blocks = (Text(content),) if isinstance(content, str) else content
        blocks = tuple(Text(well_formed(b.text)) if isinstance(b, Text) else b for b in blocks)
        whole = text_of(blocks).encode()
        room = min(self._each, max(self._left, PREVIEW_BYTES + NOTICE_BYTES))
        self._left -= min(len(whole), room)
        if len(whole) <= room:
            return blocks
        images = (block for block in blocks if isinstance(block, Image))
        return (Text(self._preview(whole, room - NOTICE_BYTES)), *images)

    def fit_log(self, content: Content, *, failed: bool) -> Content:
        """Like `fit`, for a result that begins with a command's output."""
        room = min(LOG_BYTES, self._each, self._left)
        if not (content and isinstance(log := content[0], Text)) or len(log.text) <= 1.5 * room:
            return self.fit(content)
        from harness_host.tools.excerpt import ends_in_failure, excerpt

        text = well_formed(log.text)
        if (
            room > PREVIEW_BYTES
            and (failed or ends_in_failure(text))
            and (shown := excerpt(text, room - NOTICE_BYTES))
        ):
            with contextlib.suppress(OSError):  # then as much as fits is shown
                content = (
                    Text(f"[An excerpt. To see more, read or grep {self._spill(text.encode())}]\n{shown}"),
                    *content[1:],
                )
        return self.fit(content)

    def _preview(self, whole: bytes, size: int) -> str:
        # "ignore" drops only the character that a cut goes through.
        head = whole[: size // 2].decode(errors="ignore")
        tail = whole[-size // 2 :].decode(errors="ignore")
        shown = head.encode()
        omitted = len(whole) - len(shown) - len(tail.encode())
        try:
            advice = f"To see them, read {self._spill(whole)} with {_position_after(shown)}"
        except OSError as error:
            advice = f"They could not be saved ({error.strerror}); ask for less output at a time"
        return f"{head}\n\n[{omitted} of {len(whole)} bytes are left out here. {advice}.]\n\n{tail}"

    def _spill(self, whole: bytes) -> str:
        folder = self._context.spill_folder
        os.makedirs(folder, 0o700, exist_ok=True)
        path = os.path.join(folder, f"{os.urandom(6).hex()}.txt")
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with open(descriptor, "wb") as file:
                file.write(whole)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(path)
            raise
        return path


def _position_after(shown: bytes) -> str:
    return read_position(shown.count(b"\n") + 1, len(shown) - shown.rfind(b"\n"))


def read_position(line: int, column: int) -> str:
    """The arguments that make `read` start there."""
    return f"offset={line}" if column == 1 else f"offset={line} column={column}"
