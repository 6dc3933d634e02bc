"""`hotbed webhook`: where the daemon reports the turns that end or wait for a person."""

import json
import sys

import click

from hotbed.cli.options import json_option
from hotbed.cli.prompt import as_text, read_limited
from hotbed.client.blocking import Client
from hotbed.client.replies import read_reply
from hotbed.client.requests import webhook_path
from hotbed.errors import HotbedError
from hotbed.protocol.webhooks import MESSAGE_TYPES, WebhookInfo
from hotbed.ui.terminal import counted, inert, report


@click.group()
def webhook() -> None:
    """Send a signed request to a URL whenever a turn ends or waits for a person."""


@webhook.command()
@click.argument("name")
@click.argument("url")
@click.option(
    "--type", "types", type=click.Choice(MESSAGE_TYPES), multiple=True, help="Only these. Repeat it for more."
)
@click.option("--secret-stdin", is_flag=True, help="Read its secret from standard input.")
@json_option
def add(name: str, url: str, types: tuple[str, ...], secret_stdin: bool, as_json: bool) -> None:
    """Add a webhook, and print its new secret, which is not shown again."""
    secret = as_text(read_limited(sys.stdin.buffer, "stdin"), "stdin").strip() if secret_stdin else None
    body = {"name": name, "url": url, "types": types or MESSAGE_TYPES, "secret": secret}
    added = Client().call("POST", "/v1/webhooks", body)
    if as_json:
        click.echo(json.dumps(added))
    elif not secret_stdin:
        click.echo(added["secret"])
    report(f"Once the receiver has the secret, try it with `hotbed webhook test {name}`.")


@webhook.command("list")
@json_option
def listing(as_json: bool) -> None:
    """List the webhooks, with the messages that have not arrived and why."""
    found = Client().call("GET", "/v1/webhooks")["webhooks"]
    if not (found or as_json):
        click.echo("There are no webhooks. `hotbed webhook add` adds one.")
    for each in found:
        click.echo(json.dumps(each) if as_json else inert(_described(read_reply(each, WebhookInfo))))


@webhook.command()
@click.argument("name")
def test(name: str) -> None:
    """Send a test message. If it arrives, the messages that wait are sent at once."""
    outcome = Client().call("POST", webhook_path(name, "test"))
    if not outcome["delivered"]:
        raise HotbedError("webhook_failed", f"The test message did not arrive. {outcome['error']}")
    click.echo("The test message has arrived.")


@webhook.command("rm")
@click.argument("name")
def remove(name: str) -> None:
    """Remove a webhook, with the messages that wait for it."""
    Client().call("DELETE", webhook_path(name))
    click.echo(f"The webhook {name} is removed.")


def _described(info: WebhookInfo) -> str:
    types = "" if set(info.types) == set(MESSAGE_TYPES) else f"  ({', '.join(info.types)})"
    counts = f"{info.delivered} delivered, {info.pending} waiting, {info.failed} given up"
    lines = [f"{info.name}  {info.origin}{types}  {counts}"]
    for failure in info.failures:
        outlook = f"next at {failure.retry_at[11:19]} UTC" if failure.retry_at else "given up"
        lines.append(f"  {failure.type}, {counted(failure.attempts, 'attempt')}, {outlook}: {failure.error}")
    return "\n".join(lines)
