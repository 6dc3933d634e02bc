"""A text that grows on screen, put together from `tool_output` or `tool_input` events."""

KEPT_LINES = 200


class GrowingText:
    def __init__(self) -> None:
        self.line_count = 0  # of the whole text, of which only the end is kept
        self._lines: list[str] = []

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def replace_from(self, line: int, text: str) -> None:
        """Lines count from 1. After a gap, what came before it is dropped."""
        replaced = self.line_count - line + 1
        kept = self._lines[: max(len(self._lines) - replaced, 0)] if replaced >= 0 else []
        added = text.split("\n")
        self._lines = (kept + added)[-KEPT_LINES:]
        self.line_count = line - 1 + len(added)
