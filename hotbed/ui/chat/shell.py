"""`!COMMAND`. The person typed it, so it runs as in their own shell, with no sandbox."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator

from hotbed.content.redaction import redact
from hotbed.errors import HotbedError
from hotbed.policy.secret_variables import without_secret_variables
from hotbed.processes.capture import OutputCapture
from hotbed.processes.child import ChildProcess
from hotbed.processes.reaper import describe_exit
from hotbed.ui.chat.blocks import Block, Show, plain_text, under
from hotbed.ui.chat.calls import heading, last_lines
from hotbed.ui.chat.folding import output_block
from hotbed.ui.chat.prompts import quoted_command
from hotbed.ui.chat.view import spinner
from hotbed.ui.terminal import one_line

SENT_CHARACTERS = 30_000
_SHOWN_LINES = 20
_SHORTEST_SECRET = 8  # a shorter value may be a common word


class Shell:
    def __init__(self, show: Show) -> None:
        self.outputs: list[str] = []  # for the next prompt
        self._show = show
        self._task: asyncio.Task[None] | None = None
        self._capture: OutputCapture | None = None
        self._title, self._began = "", 0.0

    def __bool__(self) -> bool:
        return bool(self._task and not self._task.done())

    def start(self, typed: str, workspace: str, on_end: Callable[[], None]) -> None:
        command = typed.removeprefix("!").removeprefix("!").strip()
        if not command:
            raise HotbedError("bad_request", "Give a command after the `!`.")
        if self:
            raise HotbedError("bad_request", "Your last command is still running. Esc stops it.")
        self._title, self._began = one_line(f"! {command}"), time.monotonic()
        self._task = asyncio.create_task(self._run(command, workspace, is_sent=not typed.startswith("!!")))
        self._task.add_done_callback(lambda _: on_end())

    def stop(self) -> None:
        if self._task and not self._task.cancelling():
            self._task.cancel()

    async def wait(self) -> None:
        if self._task:
            await asyncio.wait([self._task])

    def live_blocks(self) -> Iterator[Block]:
        if self:
            title = heading(self._title, spinner(), "cyan", f" {time.monotonic() - self._began:.0f} s")
            yield Block(under(title, last_lines(self._capture.recent()[1] if self._capture else "")))

    async def _run(self, command: str, workspace: str, *, is_sent: bool) -> None:
        source, sink = os.pipe()
        self._capture = capture = OutputCapture(source)
        try:
            with open(sink, "wb", 0) as pipe:
                child = await _start(command, workspace, pipe.fileno())
            async with child:
                ending = await _ending(child)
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
            self.outputs.append(_without_secrets(quoted_command(command, _shortened(output))))


async def _start(command: str, workspace: str, output: int) -> ChildProcess:
    process = await asyncio.create_subprocess_exec(
        *(os.environ.get("SHELL") or "/bin/sh", "-c", command),
        cwd=workspace,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )
    return ChildProcess(process.pid, asyncio.create_task(process.wait()))


async def _ending(child: ChildProcess) -> str:
    """Empty if it succeeded."""
    try:
        status = await child.wait()
    except asyncio.CancelledError:
        return "[stopped]"
    return f"[{describe_exit(status)}]" if status else ""


def _shortened(output: str) -> str:
    if (excess := len(output) - SENT_CHARACTERS) <= 0:
        return output
    head = SENT_CHARACTERS // 3
    return f"{output[:head]}\n[{excess:,} characters left out]\n{output[head + excess :]}"


def _without_secrets(text: str) -> str:
    """The agent's own commands never have these variables, so their values must not reach it this way."""
    plain = without_secret_variables(os.environ, ())
    secrets = {value for name, value in os.environ.items() if plain.get(name) != value}
    return redact(text, [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET])
