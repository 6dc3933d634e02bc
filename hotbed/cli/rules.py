"""`hotbed rules`."""

import json
import os
from collections.abc import Callable
from typing import get_args
from urllib.parse import quote

import click
import msgspec

from hotbed.cli.options import json_option
from hotbed.client.blocking import Client
from hotbed.client.replies import read_reply
from hotbed.client.requests import query
from hotbed.protocol.events import Rule, RuleKind
from hotbed.protocol.replies import RuleList, StoredRule
from hotbed.ui.rules import in_words
from hotbed.ui.terminal import inert


@click.group(invoke_without_command=True)
@click.pass_context
def rules(context: click.Context) -> None:
    """List, add and revoke remembered answers to permission requests."""
    if context.invoked_subcommand is None:
        context.invoke(list_rules)


@rules.command("list")
@click.option("--here", is_flag=True, help="Only those that a new session in the current folder would have.")
@json_option
def list_rules(here: bool, as_json: bool) -> None:
    """List rules, with the id that revokes each."""
    target = "/v1/rules" + query(workspace=Client().workspace() if here else None)
    found = read_reply(Client().call("GET", target), RuleList).rules
    for rule in found:
        click.echo(json.dumps(msgspec.to_builtins(rule)) if as_json else _line(rule))
    if not found and not as_json:
        click.echo("There are no rules.", err=True)


def _rule_parameters(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("--always", is_flag=True, help="For every project, not only this one.")(command)
    command = click.option("--exact", is_flag=True, help="Not as a prefix or a folder.")(command)
    return click.argument("kind", type=click.Choice(get_args(RuleKind)))(click.argument("value")(command))


@rules.command()
@_rule_parameters
def allow(kind: RuleKind, value: str, exact: bool, always: bool) -> None:
    """Allow something without asking, as in: hotbed rules allow command "git status"."""
    _add(Rule(kind, value, exact), allow=True, always=always)


@rules.command()
@_rule_parameters
def deny(kind: RuleKind, value: str, exact: bool, always: bool) -> None:
    """Say no to something whenever it would ask."""
    _add(Rule(kind, value, exact), allow=False, always=always)


@rules.command()
@click.argument("rule_ids", metavar="ID...", nargs=-1, required=True)
def revoke(rule_ids: tuple[str, ...]) -> None:
    """Forget rules, so that what they covered asks again."""
    client = Client()
    for rule_id in rule_ids:
        revoked = client.call("DELETE", f"/v1/rules/{quote(os.fsencode(rule_id), safe='')}")
        click.echo(f"Revoked {_line(read_reply(revoked, StoredRule))}")


def _add(rule: Rule, *, allow: bool, always: bool) -> None:
    client = Client()
    body = msgspec.to_builtins(rule) | {"allow": allow, "scope": "always" if always else "project"}
    if rule.kind in ("read", "write"):
        body["value"] = (
            client.folder(rule.value) if client.url else os.path.abspath(os.path.expanduser(rule.value))
        )
    added = client.call("POST", "/v1/rules", body | {"workspace": client.workspace()})
    click.echo(_line(read_reply(added, StoredRule)))


def _line(rule: StoredRule) -> str:
    where = "always" if rule.scope == "always" else f"in the {rule.scope} {rule.owner}"
    what = in_words(Rule(rule.kind, rule.value, rule.exact))
    return inert(f"{rule.rule_id}  {'allow' if rule.allow else 'deny '}  {what}  ({where})").replace(
        "\n", "\\n"
    )
