"""`hotbed trust`."""

import os
from pathlib import Path

import click

from hotbed.client.blocking import Client
from hotbed.instructions.agents import find_agents
from hotbed.instructions.reader import Reader
from hotbed.settings.config import CONFIG_LIMIT, config_digest, parse_config, workspace_config_file
from hotbed.settings.fingerprints import FileFingerprints
from hotbed.settings.home import Home
from hotbed.settings.mcp_file import workspace_mcp_file
from hotbed.ui.terminal import inert


@click.command()
@click.option("--revoke", is_flag=True, help="Withdraw trust from this folder.")
def trust(revoke: bool) -> None:
    """Accept the current folder's own config as it is now. Git may then run there too."""
    workspace = os.getcwd()
    if revoke:
        Client().call("POST", "/v1/trust", {"workspace": workspace, "digest": None})
        click.echo(inert(f"{workspace} is no longer trusted."))
        return
    path = workspace_config_file(workspace)
    own = path == Home.from_environment().config_file  # the user's, which needs no trust
    content = None if own else FileFingerprints().read(path, CONFIG_LIMIT + 1)
    parse_config(content, path)
    servers = FileFingerprints().read(servers_path := workspace_mcp_file(workspace), CONFIG_LIMIT + 1)
    found = find_agents(Reader(Path(workspace), Home.from_environment(), trusted=True))
    agents = [agent for agent in found.values() if agent.needs_trust]
    digest = " ".join([config_digest(content, servers), *(agent.digest for agent in agents)])
    Client().call("POST", "/v1/trust", {"workspace": workspace, "digest": digest})
    for agent in agents:
        model, mode = agent.definition.model, agent.definition.permission_mode
        granted = " and ".join(filter(None, (model and f"the model {model}", mode and f"{mode} mode")))
        click.echo(inert(f"{agent.path}: the agent {agent.name} gets {granted}, until that file changes.\n"))
    for name, text in ((path, content), (servers_path, servers)):
        if text:
            click.echo(inert(f"{name}:\n\n{text.decode('utf-8-sig', 'replace').strip()}\n"))
    click.echo(
        inert(f"{workspace} is trusted until its config changes. `hotbed trust --revoke` undoes this.")
    )
