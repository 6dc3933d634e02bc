"""`hotbed trust`."""

import os

import click

from hotbed.cli.terminal import inert
from hotbed.client.daemon import Daemon
from hotbed.settings.config import CONFIG_LIMIT, config_digest, parse_config, workspace_config_file
from hotbed.settings.inputs import Inputs


@click.command()
@click.option("--revoke", is_flag=True, help="Withdraw trust from this folder.")
def trust(revoke: bool) -> None:
    """Accept the current folder's own config as it is now, and let git run there."""
    workspace = os.getcwd()
    if revoke:
        Daemon().call("POST", "/v1/trust", {"workspace": workspace, "digest": None})
        click.echo(inert(f"{workspace} is no longer trusted."))
        return
    path = workspace_config_file(workspace)
    content = Inputs().read(path, CONFIG_LIMIT + 1)
    parse_config(content, path)
    Daemon().call("POST", "/v1/trust", {"workspace": workspace, "digest": config_digest(content)})
    if content:
        click.echo(inert(f"{path}:\n\n{content.decode('utf-8-sig').strip()}\n"))
    click.echo(
        inert(f"{workspace} is trusted until its config changes. `hotbed trust --revoke` undoes this.")
    )
