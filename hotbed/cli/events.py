"""`hotbed events`: follow what happens in every session."""

import json
import os
import signal
import sys
from datetime import datetime

import click

from hotbed.cli.options import json_option
from hotbed.client.blocking import Client
from hotbed.client.turn import Event
from hotbed.ui.terminal import inert, one_line

_TELLING = ("state", "status", "type", "phase", "tool_name", "allowed", "model", "workspace", "title")
_TEXTS = ("reason", "message", "delta")


@click.command()
@click.option("--session", "sessions", metavar="ID", multiple=True, help="Only this session's. Repeatable.")
@click.option("--workspace", metavar="FOLDER", help="Only those of sessions in or below this folder.")
@click.option("--type", "types", metavar="EVENT_TYPE", multiple=True, help="Only this type. Repeatable.")
@click.option("--deltas", is_flag=True, help="Also the pieces of the model's answers.")
@click.option(
    "--after",
    type=click.IntRange(0),
    metavar="POSITION",
    help="Go on from there; 0 is the oldest that is kept.",
)
@json_option
def events(
    sessions: tuple[str, ...],
    workspace: str | None,
    types: tuple[str, ...],
    deltas: bool,
    after: int | None,
    as_json: bool,
) -> None:
    """Follow every session's events and changes of state, through restarts of the daemon, until Ctrl-C."""
    feed = Client().events(
        sessions=sessions, workspace=workspace, types=types, deltas=deltas or bool(types), after=after
    )
    try:
        for event in feed:
            line = json.dumps({"position": feed.position, **event._asdict()}) if as_json else _line(event)
            print(line, flush=True)
    except BrokenPipeError:  # as in `hotbed events | head`
        os._exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        click.echo(f"To go on from here, add --after {feed.position}", err=True)
        sys.exit(128 + signal.SIGINT)


def _line(event: Event) -> str:
    time = datetime.fromisoformat(event.timestamp).astimezone().strftime("%H:%M:%S")
    values = (event.payload.get(name) for name in (*_TELLING, *_TEXTS))
    about = one_line(" ".join(str(value) for value in values if value not in (None, "")), 100)
    return inert(f"{time}  {event.session_id:16}  {event.event_type:20}  {about}".rstrip())
