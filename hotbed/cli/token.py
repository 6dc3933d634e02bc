"""`hotbed token`: who may use the daemon, and for what."""

import json
import re
from typing import get_args

import click

from hotbed.cli.options import json_option
from hotbed.client.blocking import Client
from hotbed.client.replies import read_reply
from hotbed.client.requests import token_path
from hotbed.protocol.access import TOKEN_NAME, Scope, TokenInfo
from hotbed.ui.terminal import inert


@click.group()
def token() -> None:
    """Issue, list and revoke tokens for the API."""


@token.command()
@click.argument("name")
@click.option("--scope", "scopes", type=click.Choice(get_args(Scope)), multiple=True, required=True)
@click.option("--folder", "folders", metavar="FOLDER", multiple=True, help="Only sessions in or below it.")
@click.option(
    "--mode", type=click.Choice(["read-only", "ask", "workspace"]), help="The widest. Default: workspace."
)
@click.option(
    "--host", "hosts", metavar="HOST", multiple=True, help="Its tools can be allowed to reach this."
)
@click.option("--readable", metavar="FOLDER", multiple=True, help="Its tools may read this too.")
@click.option("--mcp-server", "servers", metavar="NAME", multiple=True, help="Its turns get this server.")
@json_option
def create(
    name: str,
    scopes: tuple[str, ...],
    folders: tuple[str, ...],
    mode: str | None,
    hosts: tuple[str, ...],
    readable: tuple[str, ...],
    servers: tuple[str, ...],
    as_json: bool,
) -> None:
    """Print a new token, which cannot be shown again. All options but --mode can be repeated."""
    if not re.fullmatch(TOKEN_NAME, name):
        raise click.UsageError(
            "A name is up to 64 letters, digits and `_.@-`, and starts with a letter or a digit."
        )
    if not folders and ("run" in scopes or mode or hosts or readable or servers):
        raise click.UsageError("Name the folders that it may work in, with --folder.")
    client = Client()
    ceiling = {
        "folders": list(map(client.folder, folders)),
        "mode": mode or "workspace",
        "hosts": hosts,
        "readable": list(map(client.folder, readable)),
        "mcp_servers": servers,
    }
    issued = client.call(
        "POST", "/v1/tokens", {"name": name, "scopes": scopes, "ceiling": ceiling if folders else None}
    )
    click.echo(json.dumps(issued) if as_json else issued["token"])


@token.command("list")
@json_option
def listing(as_json: bool) -> None:
    """List the tokens, with what each allows."""
    for each in Client().call("GET", "/v1/tokens")["tokens"]:
        click.echo(json.dumps(each) if as_json else inert(_line(read_reply(each, TokenInfo))))


@token.command()
@click.argument("name")
def revoke(name: str) -> None:
    """End a token, its open streams and its schedules. Turns that it has sent go on."""
    Client().call("DELETE", token_path(name))
    click.echo(inert(f"The token {name} is revoked."))


def _line(info: TokenInfo) -> str:
    line = f"{info.name:16}  {','.join(info.scopes):12}  {info.created_at[:10]}"
    if (ceiling := info.ceiling) is None:
        return line
    lists = {"hosts": ceiling.hosts, "reads": ceiling.readable, "MCP": ceiling.mcp_servers}
    further = "".join(f"; {label} {', '.join(names)}" for label, names in lists.items() if names)
    mode = f"{ceiling.mode} " if "run" in info.scopes else ""
    return f"{line}  {mode}in {', '.join(ceiling.folders)}{further}"
