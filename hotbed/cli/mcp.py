"""`hotbed mcp` and `hotbed integrations`."""

import json
import os
import sys
import threading

import click

from hotbed.client.blocking import Client
from hotbed.client.connection import Document
from hotbed.client.replies import read_reply
from hotbed.client.requests import caller
from hotbed.content.text import well_formed
from hotbed.errors import HotbedError
from hotbed.protocol.replies import CheckedServers, IntegrationProgress, LoginProgress
from hotbed.protocol.sidecar import LIST_TIMEOUT_S, START_TIMEOUT_S, Health
from hotbed.settings.config import CONFIG_LIMIT
from hotbed.settings.fingerprints import FileFingerprints
from hotbed.settings.home import Home
from hotbed.settings.mcp_file import McpFile, parse_entry, parse_oauth, workspace_mcp_file
from hotbed.settings.user_files import write_edited
from hotbed.ui.terminal import counted, one_line

_PROJECT = click.option("--project", is_flag=True, help="In this folder's .mcp.json, not your own mcp.json.")
_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_BROWSER = click.option("--browser/--no-browser", default=True, help="Open the address as well as print it.")


@click.group()
def mcp() -> None:
    """MCP servers, whose tools the model can call."""


@mcp.command("list")
@_JSON
def list_servers(as_json: bool) -> None:
    """Start the servers that apply in this folder, and show how each one is."""
    document = _post("/v1/mcp/check")
    if as_json:
        click.echo(json.dumps(document))
    else:
        servers = read_reply(document, CheckedServers).servers
        click.echo("\n".join(map(_described, servers)) or "No servers. `hotbed mcp add` adds one.")


@mcp.command()
@click.argument("name")
@click.argument("target", nargs=-1, required=True, metavar="URL | -- COMMAND [ARG]...")
@click.option(
    "-e", "--env", multiple=True, metavar="NAME=VALUE", help="NAME alone passes on your own variable."
)
@click.option("-H", "--header", multiple=True, metavar="'NAME: VALUE'", help="Sent with each request.")
@click.option("--required", is_flag=True, help="Turns wait longer for its tools.")
@click.option("--client-id", metavar="ID", help="Of an OAuth client that you have registered.")
@click.option(
    "--client-secret", metavar="SECRET", help="That client's. '${VARIABLE}' keeps it out of the file."
)
@click.option(
    "--callback-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Of http://localhost:PORT/callback.",
)
@click.option("--check/--no-check", default=True, help="Add it only if it works now.")
@_PROJECT
def add(
    name: str,
    target: tuple[str, ...],
    env: tuple[str, ...],
    header: tuple[str, ...],
    required: bool,
    client_id: str | None,
    client_secret: str | None,
    callback_port: int | None,
    check: bool,
    project: bool,
) -> None:
    """Add a server, and check that it works. A value may hold ${VARIABLE}."""
    entry = _entry(target, env, header) | ({"required": True} if required else {})
    given = {"clientId": client_id, "clientSecret": client_secret, "callbackPort": callback_port}
    if oauth := {key: value for key, value in given.items() if value}:
        if "url" not in entry:
            raise click.UsageError("OAuth is for a server with a URL.")
        entry["oauth"] = oauth
    try:
        parse_entry(name, entry).transport  # noqa: B018
        parse_oauth(oauth)
    except ValueError as error:
        raise HotbedError("bad_request", f"{name!r} cannot be added: {error}.") from None
    file = _open(project)
    if name in file.entries:
        raise HotbedError("bad_request", f"{file.path} already has {name!r}. `hotbed mcp remove` removes it.")
    file.tables[-1][name] = entry
    _save(file)
    try:
        outcome = _checked(name) if check and not project else []
    except (HotbedError, KeyboardInterrupt):
        _remove(name, project)
        raise
    _report(f"Added {name} to {file.path}.", project)
    for server in outcome:
        click.echo(_described(server))


def _checked(name: str) -> list[Health]:
    """One that only needs a login has passed. Raises HotbedError."""
    document = _post("/v1/mcp/check", name=name, wait_s=START_TIMEOUT_S + LIST_TIMEOUT_S)
    servers = read_reply(document, CheckedServers).servers
    for server in servers:
        if server.state not in ("ready", "disabled") and not server.needs_login:
            cause = one_line(server.error.rstrip(".") or server.state, 1500)
            raise HotbedError("mcp_failed", f"{name} was not added: {cause}. `--no-check` adds it anyway.")
    return servers


@mcp.command()
@click.argument("name")
@_PROJECT
def remove(name: str, project: bool) -> None:
    """Remove a server."""
    _report(f"Removed {name} from {_remove(name, project)}.", project)


def _remove(name: str, project: bool) -> str:
    """Returns the file's path."""
    file = _open(project)
    if name not in file.entries:
        raise HotbedError("bad_request", f"{file.path} has no server named {name!r}.")
    for table in file.tables:
        table.pop(name, None)
    _save(file)
    if Client().is_up():
        _post("/v1/mcp/check", name=name, wait_s=0)  # so that it stops now, and not at the next turn
    return file.path


@mcp.command()
@click.argument("name")
@_BROWSER
def login(name: str, browser: bool) -> None:
    """Log in to a remote server with OAuth."""
    _visit(read_reply(_post("/v1/mcp/login", name=name), LoginProgress).url or None, browser)
    click.echo(_outcome(_post("/v1/mcp/login", name=name, step="finish")))


@click.group()
def integrations() -> None:
    """Accounts connected through Composio. The model can call their tools."""


@integrations.command("list")
@_JSON
def list_accounts(as_json: bool) -> None:
    """Show the connected toolkits."""
    document = _post("/v1/integrations")
    accounts = read_reply(document, IntegrationProgress).accounts or []
    lines = [one_line(f"{each.toolkit}: {each.status.lower()}") for each in accounts]
    nothing = "Nothing is connected. `hotbed integrations connect TOOLKIT` connects an account."
    click.echo(json.dumps(document) if as_json else "\n".join(lines) or nothing)


@integrations.command()
@click.argument("toolkit", type=str.lower)
@_BROWSER
def connect(toolkit: str, browser: bool) -> None:
    """Connect an account for a toolkit, such as github or gmail."""
    _visit(
        read_reply(_post("/v1/integrations", step="connect", toolkit=toolkit), LoginProgress).url or None,
        browser,
    )
    outcome = _outcome(_post("/v1/integrations", step="finish", toolkit=toolkit))
    click.echo(f"Connected {toolkit}.\n{outcome}")


@integrations.command()
@click.argument("toolkit", type=str.lower)
def disconnect(toolkit: str) -> None:
    """Delete your connected accounts for a toolkit."""
    outcome = _outcome(_post("/v1/integrations", step="disconnect", toolkit=toolkit))
    click.echo(f"Disconnected {toolkit}.\n{outcome}")


def _post(route: str, **fields: object) -> Document:
    return Client().call("POST", route, {**caller({}), "workspace": os.getcwd(), **fields})


def _outcome(document: Document) -> str:
    server = read_reply(document, LoginProgress).server
    return _described(server) if server else ""


def _described(server: Health) -> str:
    tools = "" if server.tools is None else counted(server.tools, "tool")
    facts = ", ".join(filter(None, (server.state, tools, server.transport)))
    return one_line(f"{server.name}: {facts}" + (f": {server.error}" if server.error else ""), 1500)


def _entry(target: tuple[str, ...], env: tuple[str, ...], headers: tuple[str, ...]) -> Document:
    remote = target[0].startswith(("http://", "https://"))
    if remote and (env or target[1:]):
        raise click.UsageError("A URL takes --header, but no --env and no arguments.")
    if headers and not (remote and all(":" in header for header in headers)):
        raise click.UsageError("--header takes 'NAME: VALUE', and is for a server with a URL.")
    if remote:
        fields = {name.strip(): value.strip() for name, _, value in (each.partition(":") for each in headers)}
        return {"url": target[0]} | ({"headers": fields} if fields else {})
    variables = {
        name: value if sign else f"${{{name}}}" for name, sign, value in (e.partition("=") for e in env)
    }
    # A server starts in each turn's workspace, where a relative path would name some other program.
    command = os.path.abspath(target[0]) if target[0].startswith(("./", "../")) else target[0]
    return {"command": command, "args": list(target[1:])} | ({"env": variables} if variables else {})


def _open(project: bool) -> McpFile:
    path = workspace_mcp_file(os.getcwd()) if project else Home.from_environment().mcp_file
    file = McpFile(FileFingerprints().read(path, CONFIG_LIMIT + 1), path)
    if file.has_comments:
        raise HotbedError("bad_request", f"{path} has comments, which would be lost. Edit it by hand.")
    return file


def _save(file: McpFile) -> None:
    write_edited(file.path, well_formed(json.dumps(file.document, indent=2, ensure_ascii=False)) + "\n")


def _report(change: str, project: bool) -> None:
    click.echo(one_line(change, 1500) + (" Run `hotbed trust` to accept it." if project else ""))


def _visit(url: str | None, browser: bool) -> None:
    if url is None:
        return
    click.echo(f"Open this address to go on:\n{one_line(url, 8000)}")
    if browser and sys.stdout.isatty() and url.startswith(("http://", "https://")):
        import webbrowser

        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
