"""`hotbed agents`."""

import json

import click

from hotbed.cli.options import json_option
from hotbed.client.blocking import Client
from hotbed.client.requests import query
from hotbed.ui.terminal import inert, one_line


@click.command()
@json_option
def agents(as_json: bool) -> None:
    """List the agents that `--agent` and `task` can name in the current folder."""
    client = Client()
    found = client.call("GET", "/v1/agents" + query(workspace=client.workspace()))
    for agent in found["agents"]:
        line = f"{agent['name']:24}  {one_line(agent['description'], 80)}\n    {agent['path']}"
        click.echo(json.dumps(agent) if as_json else inert(line))
    for warning in found["warnings"]:
        click.echo(inert(warning), err=True)
    if not found["agents"]:
        click.echo("There are no agents here. Write one as .agents/agents/NAME.md.", err=True)
