"""`hotbed worktree`."""

import json

import click
import msgspec

from hotbed.cli.options import json_option
from hotbed.client.blocking import Client
from hotbed.client.replies import read_reply
from hotbed.client.requests import session_path
from hotbed.errors import HotbedError
from hotbed.protocol.worktrees import Worktree, WorktreeClosed, WorktreeList
from hotbed.sandbox.paths import is_within
from hotbed.ui.terminal import counted, inert


@click.group()
def worktree() -> None:
    """List, merge and discard the worktrees of `hotbed run --worktree`."""


@worktree.command("list")
@json_option
def list_worktrees(as_json: bool) -> None:
    """List each one's session, branch and folder."""
    for each in _worktrees():
        line = inert(f"{each.session_id:16}  {each.branch}  {each.path}")
        click.echo(json.dumps(msgspec.to_builtins(each)) if as_json else line)


@worktree.command()
@click.argument("session_id", metavar="[ID]", required=False)
def merge(session_id: str | None) -> None:
    """Commit a session's work, merge it into the checkout that it came from, and remove its worktree."""
    target = session_path(session_id or _only_one_here(), "worktree") + "/merge"
    closed = read_reply(Client().call("POST", target), WorktreeClosed)
    click.echo(
        inert(
            "\n".join(
                [f"Merged {counted(len(closed.merged), 'file')} into {closed.workspace}", *closed.merged]
            )
        )
    )


@worktree.command()
@click.argument("session_id", metavar="[ID]", required=False)
def discard(session_id: str | None) -> None:
    """Remove a session's worktree and its branch, with all their work."""
    target = session_path(session_id or _only_one_here(), "worktree")
    closed = read_reply(Client().call("DELETE", target), WorktreeClosed)
    click.echo(inert(f"Discarded. The session goes on in {closed.workspace}"))


def _worktrees() -> list[Worktree]:
    return read_reply(Client().call("GET", "/v1/worktrees"), WorktreeList).worktrees


def _only_one_here() -> str:
    folder = Client().workspace()
    here = [
        each.session_id
        for each in _worktrees()
        if is_within(folder, each.origin) or is_within(folder, each.path)
    ]
    if not here:
        raise HotbedError("worktree_not_found", f"No session has a worktree of {folder}.")
    if len(here) > 1:
        raise click.UsageError(f"Name one of the sessions with a worktree of this folder: {', '.join(here)}.")
    return here[0]
