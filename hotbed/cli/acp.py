"""`hotbed acp`."""

import click

from hotbed.cli.options import turn_options


@click.command()
@turn_options
def acp(**settings: object) -> None:
    """Be an editor's agent: speak the Agent Client Protocol on stdin and stdout."""
    import uvloop

    from hotbed.acp.agent import serve

    uvloop.run(serve(settings))
