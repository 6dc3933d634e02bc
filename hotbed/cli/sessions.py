"""`hotbed sessions`."""

import json
import os
import sys
from collections.abc import Iterator
from datetime import datetime

import click
import msgspec

from cache.verify import Report
from hotbed.cli.options import json_option, metadata_option
from hotbed.client.blocking import Client
from hotbed.client.replies import read_reply
from hotbed.client.requests import query, session_filters, session_path
from hotbed.errors import HotbedError
from hotbed.protocol.replies import SessionDetail, SessionPage, SessionSummary
from hotbed.settings.home import Home
from hotbed.ui.history import HistoryReducer
from hotbed.ui.printer import history_text
from hotbed.ui.terminal import counted, inert, one_line

_PAGE = 500
_limit_option = click.option(
    "--limit", "-n", type=click.IntRange(min=0), default=50, show_default=True, help="0 lists all."
)
_here_option = click.option("--here", is_flag=True, help="Only those of the current folder.")


@click.group()
def sessions() -> None:
    """List, search, read, fork, export, check and remove sessions."""


@sessions.command("list")
@_limit_option
@_here_option
@click.option("--agent", metavar="NAME", help="Only those of this agent.")
@metadata_option("Only those that have this metadata.")
@json_option
def list_sessions(limit: int, here: bool, agent: str | None, metadata: dict[str, str], as_json: bool) -> None:
    """List sessions, most recently used first."""
    _print_sessions(session_filters(agent, metadata), limit, here, as_json)


@sessions.command()
@_limit_option
@_here_option
@json_option
@click.argument("words", nargs=-1, required=True)
def search(limit: int, here: bool, as_json: bool, words: tuple[str, ...]) -> None:
    """List the sessions in which all those words were said, in any language."""
    if not (text := " ".join(words).strip()):
        raise click.UsageError("Give a word to search for.")
    if not _print_sessions({"q": text}, limit, here, as_json):
        click.echo("No session has those words.", err=True)


def _print_sessions(filters: dict[str, object], limit: int, here: bool, as_json: bool) -> int:
    """Returns how many there were."""
    rows, count = (
        _all_sessions(filters, Client().workspace() if here else None, min(limit or _PAGE, _PAGE)),
        0,
    )
    for count, row in enumerate(rows, 1):
        if limit and count > limit:
            click.echo("There are more: `--limit 0` lists all.", err=True)
            break
        used = (
            f"{datetime.fromisoformat(row.updated_at).astimezone():%Y-%m-%d %H:%M}" if row.updated_at else "?"
        )
        turns, state = counted(row.turns, "turn"), "" if row.state == "idle" else row.state
        line = (
            f"{row.session_id:16}  {used}  {turns:9}  {state:7}  {row.workspace}  {one_line(row.title, 60)}"
        )
        if row.snippet:
            line += f"\n    {row.snippet}"
        click.echo(json.dumps(msgspec.to_builtins(row)) if as_json else inert(line))
    return count


def _all_sessions(
    filters: dict[str, object], workspace: str | None, page_size: int
) -> Iterator[SessionSummary]:
    daemon, cursor = Client(), None
    while True:
        target = "/v1/sessions" + query(workspace=workspace, limit=page_size, cursor=cursor, **filters)
        page = read_reply(daemon.call("GET", target), SessionPage)
        yield from page.sessions
        if not (cursor := page.next):
            return


@sessions.command()
@click.argument("session_id")
@json_option
def show(session_id: str, as_json: bool) -> None:
    """Print a session's conversation."""
    session, history = Client().resume(session_id), HistoryReducer()
    if not as_json:
        click.echo(inert(f"Session {session.id} in {read_reply(session.info(), SessionDetail).workspace}"))
    for record in session.history():
        if as_json:
            click.echo(json.dumps(record))
        elif text := "\n".join(filter(None, map(history_text, history.reduce(record)))):
            click.echo(inert(text))


@sessions.command()
@click.argument("session_id")
@click.option("--before", metavar="INPUT_ID", help="Leave out this turn and the later ones.")
@click.option("--as", "new_id", metavar="ID", help="The new session's id.")
def fork(session_id: str, before: str | None, new_id: str | None) -> None:
    """Copy a session, and print the copy's id."""
    body = {"before": before, "session_id": new_id}
    click.echo(
        read_reply(Client().call("POST", session_path(session_id, "fork"), body), SessionSummary).session_id
    )


@sessions.command()
@click.argument("session_id")
@click.argument("folder", type=click.Path(file_okay=False), default=".")
def move(session_id: str, folder: str) -> None:
    """Have a session follow its workspace to FOLDER, or to the current folder."""
    client = Client()
    client.resume(session_id).move(client.workspace(folder))


def _log_of(target: str) -> str:
    for path in (Home.from_environment().session_log(target), target):
        if os.path.isfile(path):
            return path
    raise HotbedError("session_not_found", f"{target!r} is neither a file nor a session that has had a turn.")


@sessions.command()
@click.argument("target", metavar="ID|FILE")
def export(target: str) -> None:
    """Print a session's log, or any file of zstd frames of JSON lines. Needs no daemon."""
    from cache.frames import read_lines
    from cache.log import LogError

    try:
        sys.stdout.buffer.writelines(line + b"\n" for line in read_lines(_log_of(target)))
    except LogError as error:
        raise HotbedError("session_damaged", f"{error}. Nothing after that point was printed.") from None
    finally:
        sys.stdout.flush()


@sessions.command()
@click.argument("session_id")
@click.option("--repair", is_flag=True, help="Rewrite the log with every whole record, keeping the original.")
@json_option
def verify(session_id: str, repair: bool, as_json: bool) -> None:
    """Check every byte of a session's log. Exits with 1 if damage remains."""
    document = Client().call("POST", session_path(session_id, "verify"), {"repair": repair})
    report = read_reply(document, Report)
    click.echo(json.dumps(document) if as_json else inert("\n".join(_findings(session_id, report, repair))))
    sys.exit(0 if report.ok or repair else 1)


def _findings(session_id: str, report: Report, repaired: bool) -> Iterator[str]:
    yield f"{session_id}: {'ok' if report.ok else 'damaged'}, {report.records} whole records"
    for damage in filter(None, [*report.damaged, report.torn_tail]):
        yield f"  bytes {damage.start} to {damage.end}: {damage.cause}"
    for missing in report.missing:
        yield f"  records {missing.first} to {missing.last} are missing"
    for seq in report.out_of_order:
        yield f"  record {seq} is out of order"
    if report.original:
        yield f"Repaired. The original is kept as {report.original}"
    elif not report.ok and not repaired:
        yield f"`hotbed sessions verify {session_id} --repair` recovers the whole records and keeps the original."


@sessions.command()
@click.argument("session_id", metavar="ID")
@click.argument("title")
def rename(session_id: str, title: str) -> None:
    """Give a session a title."""
    Client().resume(session_id).rename(title)


@sessions.command()
@click.argument("session_ids", metavar="ID...", nargs=-1, required=True)
def rm(session_ids: tuple[str, ...]) -> None:
    """Remove sessions, with their logs and spilled output."""
    for session_id in session_ids:
        Client().call("DELETE", session_path(session_id))
