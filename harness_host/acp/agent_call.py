"""One tool call of another harness, put together from its updates."""

import re
from dataclasses import dataclass, field

import msgspec

from harness_host.acp.messages import CallUpdate
from harness_host.model.draft import MAX_CHARACTERS
from harness_host.tools.live_text import LiveText
from harness_host.tools.shell.outcome import with_remark
from hotbed.protocol.events import ToolCall

_RECENT_CHARACTERS = 32_000
_PI_EXIT = re.compile(r"\s*Command exited with code (\d{1,3})")


@dataclass
class AgentCall:
    state: CallUpdate
    step: int = 0  # 0 until clients have been told of it
    asked: bool = False
    approved: bool = False
    refusal: str | None = None
    ended: bool = False
    printed: list[str] = field(default_factory=list)
    characters: int = 0  # of all that it has printed
    exit_code: int | None = None
    live: LiveText | None = None
    recent: str = ""  # the end of its output so far
    lines_before: int = 0

    @property
    def failed(self) -> bool:
        return self.state.status != "completed" or bool(self.exit_code)

    def started(self) -> ToolCall:
        call = self.state
        name = call.name or (call.kind if call.kind != "other" else None) or call.title or "tool"
        arguments = {} if call.raw_input is None else call.raw_input
        if call.raw_input is None and self.has_terminal:  # pi gives a command only as the title
            arguments = {"command": call.title}
        return ToolCall("started", call.tool_call_id, name, arguments, call.title)

    @property
    def has_terminal(self) -> bool:
        return any(item.type == "terminal" for item in self.state.content or ())

    def take_output(self, update: CallUpdate) -> None:
        """codex and pi send a command's output piece by piece in `_meta`. opencode repeats all of it."""
        match update.meta:
            case {"terminal_output": {"data": str(data)}, "terminal_exit": _} if said := _PI_EXIT.fullmatch(
                data
            ):
                self.exit_code = int(said[1])  # its `terminal_exit` says 1 for every failure
                return
            case {"terminal_output": {"data": str(data)}} | {"terminal_output_delta": {"data": str(data)}}:
                self.printed += [data] if self.characters < MAX_CHARACTERS else []
                self.characters += len(data)
                self._keep_recent(self.recent + data, self.lines_before)
            case _ if update.status == "in_progress" and (update.kind or self.state.kind) == "execute":
                if shown := [item.content.shown() for item in update.content or () if item.content]:
                    self._keep_recent("\n".join(shown), 0)
        match update.meta, update.raw_output:
            case ({"terminal_exit": {"exit_code": int(code)}}, _) | (_, {"metadata": {"exit": int(code)}}):
                self.exit_code = code

    def output(self) -> str:
        text = (
            "".join(self.printed)
            if self.printed or (self.exit_code and self.has_terminal)
            else self._result()
        )
        return with_remark(text, f"Exit code {self.exit_code}.") if self.exit_code else text

    def _keep_recent(self, text: str, lines_before: int) -> None:
        self.recent = text[-_RECENT_CHARACTERS:]
        self.lines_before = lines_before + text.count("\n", 0, -_RECENT_CHARACTERS)

    def _result(self) -> str:
        items, raw = self.state.content or (), self.state.raw_output
        if self.state.kind == "execute" and raw and isinstance(raw, str):  # its content may be in Markdown
            return raw
        shown = [
            item.content.shown() if item.content else item.path and f"Changed {item.path}" for item in items
        ]
        if text := "\n".join(filter(None, shown)):
            return text
        if raw is None or isinstance(raw, str):
            return raw or ""
        return msgspec.json.encode(raw).decode()
