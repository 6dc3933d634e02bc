"""`hotbed acp`."""

import os
import stat

import click

from hotbed.cli.options import turn_options


@click.command()
@turn_options
def acp(**settings: object) -> None:
    """Be an editor's agent. Speaks the Agent Client Protocol on stdin and stdout."""
    if not (_is_a_stream(0) and _is_a_stream(1)):
        raise click.UsageError(
            "An editor starts this command, with pipes for stdin and stdout and not files."
        )
    import uvloop

    from hotbed.acp.agent import serve

    uvloop.run(serve(settings))


def _is_a_stream(descriptor: int) -> bool:
    """libuv aborts the process, with no message, when it is asked to poll anything else."""
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)
