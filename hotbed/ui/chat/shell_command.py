"""Runs one `!COMMAND`, and words its output for the model."""

import asyncio
import os

from hotbed.content.redaction import redact
from hotbed.policy.secret_variables import without_secret_variables
from hotbed.processes.child import ChildProcess
from hotbed.processes.reaper import describe_exit
from hotbed.ui.chat.prompts import quoted_command

SENT_CHARACTERS = 30_000
_SHORTEST_SECRET = 8  # a shorter value may be a common word


async def run(command: str, folder: str, output: int) -> str:
    """Says how it ended, unless it succeeded. Cancelling stops it, and also returns. It closes `output`."""
    with open(output, "wb", 0):
        process = await asyncio.create_subprocess_exec(
            *(os.environ.get("SHELL") or "/bin/sh", "-c", command),
            cwd=folder,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    async with ChildProcess(process.pid, asyncio.create_task(process.wait())) as child:
        try:
            status = await child.wait()
        except asyncio.CancelledError:
            return "[stopped]"
    return f"[{describe_exit(status)}]" if status else ""


def for_the_model(command: str, output: str) -> str:
    """Secrets go first, since one that is cut in two would not be recognised."""
    return quoted_command(_without_secrets(command), _shortened(_without_secrets(output)))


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
