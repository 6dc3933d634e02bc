"""Programs that take over the terminal for a while, such as the person's editor."""

import asyncio
import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hotbed.errors import HotbedError
from hotbed.ui.chat.screen import Screen


async def run_on_terminal(screen: Screen, command: Sequence[str]) -> int:
    async with screen.suspended():
        return await (await asyncio.create_subprocess_exec(*command)).wait()


async def edited(screen: Screen, text: str) -> str:
    """As for git, the variable is a shell command, so that it can be `code --wait`."""
    editor = (
        os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("nano" if shutil.which("nano") else "vi")
    )
    with tempfile.TemporaryDirectory(prefix="hotbed-") as folder:
        path = Path(folder, "prompt.md")
        path.write_text(text, encoding="utf-8", errors="replace")
        if await run_on_terminal(screen, ["/bin/sh", "-c", f"{editor} {shlex.quote(str(path))}"]):
            raise HotbedError("bad_request", f"`{editor}` failed, so the prompt is as it was.")
        return path.read_text(encoding="utf-8-sig", errors="replace").rstrip("\n")
