"""`hotbed backup` and `hotbed restore`."""

from pathlib import Path

import click

from hotbed import backup as backups
from hotbed.settings.home import Home
from hotbed.ui.terminal import inert

_folder = click.argument("folder", type=click.Path(path_type=Path))


@click.command()
@_folder
@click.option(
    "--credentials", is_flag=True, help="Also copy keys.env, the TCP token, webhooks and MCP logins."
)
def backup(folder: Path, credentials: bool) -> None:
    """Copy sessions, checkpoints, memory, rules and config into a new FOLDER. The daemon goes on meanwhile."""
    manifest = backups.back_up(Home.from_environment(), folder, credentials=credentials)
    _say(f"Backed up {manifest.sessions} session(s) to {folder}.")
    if not credentials:
        _say("keys.env, the TCP token, webhooks and MCP logins are left out. `--credentials` includes them.")


@click.command()
@_folder
def restore(folder: Path) -> None:
    """Copy the backup in FOLDER into a home that has no sessions yet."""
    home = Home.from_environment()
    manifest, kept = backups.restore(folder, home)
    _say(f"Restored {manifest.sessions} session(s) from {manifest.created_at[:19]} UTC to {home.state}.")
    if kept:
        _say(f"{home.config} keeps its own {', '.join(kept)}.")
    if not manifest.credentials:
        _say("The backup has no keys.env, TCP token, webhooks or MCP logins.")


def _say(text: str) -> None:
    click.echo(inert(text), err=True)
