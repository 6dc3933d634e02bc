"""`hotbed chat` and `hotbed acp`, which hold a conversation in a terminal or in an editor."""

import contextlib
import os
import stat
import sys
import threading

import click

from hotbed.cli.options import (
    configuration_of,
    configuration_options,
    require_one_session,
    session_options,
    turn_options,
)
from hotbed.client.blocking import Client
from hotbed.errors import HotbedError


@click.command()
@session_options
@turn_options
@configuration_options
@click.argument("words", nargs=-1, metavar="[PROMPT]...")
def chat(
    words: tuple[str, ...],
    session_id: str | None,
    name: str | None,
    latest: bool,
    agent: str | None,
    metadata: dict[str, str],
    **settings: object,
) -> None:
    """Hold a conversation in the current folder, starting with the prompt if one is given.

    With a session whose turn is running, attach to it. Plain `hotbed` is short for this command.
    """
    require_one_session(session_id, name, latest)
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise click.UsageError("`hotbed chat` needs a terminal. In a script, use `hotbed run`.")
    import asyncio

    from hotbed.content.text import well_formed
    from hotbed.ui.chat.start import run_chat

    resuming = latest or session_id is not None
    prompt, configuration = well_formed(" ".join(words)).strip(), configuration_of(agent, metadata)
    asyncio.run(run_chat(session_id if resuming else name, resuming, settings, prompt, configuration))


@click.command()
@turn_options
@click.option("--agent", metavar="NAME", help="For each new session. See `hotbed agents`.")
@click.option("--login", is_flag=True, help="Do what `hotbed login` does. An editor adds this.")
def acp(login: bool, agent: str | None, **settings: object) -> None:
    """Be an editor's agent. Speaks the Agent Client Protocol on stdin and stdout."""
    if login:
        from hotbed.ui.login import log_in

        log_in(Client())
        return
    if not (_is_a_stream(0) and _is_a_stream(1)):
        raise click.UsageError(
            "An editor starts this command, with pipes for stdin and stdout and not files."
        )
    threading.Thread(target=_start_daemon, daemon=True).start()  # meanwhile, the protocol's SDK is imported
    import uvloop

    from hotbed.acp.server import serve

    uvloop.run(serve(settings, agent))


def _start_daemon() -> None:
    with contextlib.suppress(HotbedError, OSError), Client() as client:  # a request will say what is wrong
        client.call("GET", "/healthz")


def _is_a_stream(descriptor: int) -> bool:
    """libuv aborts the process, with no message, when it is asked to poll anything else."""
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)
