"""`!COMMAND`. The person typed it, so it runs as in their own shell, with no sandbox."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator

from hotbed.errors import HotbedError
from hotbed.processes.capture import OutputCapture
from hotbed.ui.chat.blocks import ScreenBlock, Show, plain_text, under
from hotbed.ui.chat.calls import heading, last_lines
from hotbed.ui.chat.folding import output_block
from hotbed.ui.chat.view import spinner
from hotbed.ui.terminal import one_line

_SHOWN_LINES = 20


class UserShell:
    def __init__(self, show: Show) -> None:
        self.outputs: list[str] = []  # for the next prompt
        self._show = show
        self._task: asyncio.Task[None] | None = None
        self._capture: OutputCapture | None = None
        self._title, self._began = "", 0.0

    def __bool__(self) -> bool:
        return bool(self._task and not self._task.done())

    def start(self, typed: str, folder: str, on_end: Callable[[], None]) -> None:
        command = typed.removeprefix("!").removeprefix("!").strip()
        if not command:
            raise HotbedError("bad_request", "Give a command after the `!`.")
        if self:
            raise HotbedError("bad_request", "Your last command is still running. Esc stops it.")
        self._title, self._began = one_line(f"! {command}"), time.monotonic()
        self._task = asyncio.create_task(self._run(command, folder, is_sent=not typed.startswith("!!")))
        self._task.add_done_callback(lambda _: on_end())

    def stop(self) -> None:
        if self._task and not self._task.cancelling():
            self._task.cancel()

    async def wait(self) -> None:
        if self._task:
            await asyncio.wait([self._task])

    def live_blocks(self) -> Iterator[ScreenBlock]:
        if self:
            title = heading(self._title, spinner(), "cyan", f" {time.monotonic() - self._began:.0f} s")
            yield ScreenBlock(under(title, last_lines(self._capture.recent()[1] if self._capture else "")))

    async def _run(self, command: str, folder: str, *, is_sent: bool) -> None:
        from hotbed.ui.chat import shell_command  # with psutil, which most chats never need

        source, sink = os.pipe()
        self._capture = capture = OutputCapture(source)
        try:
            ending = await shell_command.run(command, folder, sink)
            output = "\n".join(filter(None, (capture.take().rstrip(), ending)))
        except (OSError, ValueError) as error:
            self._show(plain_text(f"The command cannot be run: {error}", "red"))
            return
        finally:
            capture.close()
            self._capture = None
        title = heading(self._title, *(("✗", "red") if ending else ("✓", "green")))
        self._show(output_block(title, output, failed=bool(ending), command=command, tail=_SHOWN_LINES))
        if is_sent:
            self.outputs.append(shell_command.for_the_model(command, output))
