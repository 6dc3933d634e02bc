"""`hotbed run`: one turn in the current folder."""

import json
import os
import signal
import sys
from collections.abc import Callable

import click

from hotbed.cli.progress import Progress
from hotbed.cli.terminal import inert
from hotbed.client.connection import Document
from hotbed.client.daemon import Daemon, caller, query, session_path
from hotbed.errors import HotbedError

_EXIT_CANCELLED = 130


@click.command()
@click.option(
    "--session", "session_id", metavar="ID", help="Go on with this session, or start it under this id."
)
@click.option("--continue", "-c", "latest", is_flag=True, help="Go on with this folder's latest session.")
@click.option("--json", "as_json", is_flag=True, help="Print the events as NDJSON.")
@click.option("--model", "-m", metavar="PROVIDER/NAME")
@click.option("--permission-mode", type=click.Choice(["read-only", "ask", "workspace", "full"]))
@click.option(
    "--aside", is_flag=True, help="Ask a read-only question that stays out of the session's history."
)
@click.argument("text", nargs=-1, required=True)
def run(
    session_id: str | None,
    latest: bool,
    as_json: bool,
    aside: bool,
    text: tuple[str, ...],
    **settings: object,
) -> None:
    """Run one turn in the current folder, starting the daemon if none runs."""
    if session_id is not None and latest:
        raise click.UsageError("Give --session or --continue, not both.")
    if not "".join(text).strip():
        raise click.UsageError("The prompt is empty.")
    daemon, brought = Daemon(), caller(settings)
    session_id = _latest_session(daemon) if latest else _open_session(daemon, session_id, brought)
    body = {**brought, "text": " ".join(text), "aside": aside, "can_answer": _has_a_person()}
    sys.exit(run_turn(daemon, session_id, body, _print_json if as_json else Progress().show))


def run_turn(daemon: Daemon, session_id: str, body: Document, show: Callable[[Document], None]) -> int:
    """Returns the exit code."""
    canceller = _Canceller(daemon, session_id)
    for event in daemon.run_turn(session_id, body):
        canceller.aim_at(event["input_id"])
        try:
            show(event)
        except BrokenPipeError:  # as in `hotbed run … | head`
            canceller.cancel()
            os._exit(128 + signal.SIGPIPE)
        if event["event_type"] == "permission_request" and body.get("can_answer"):
            _ask(daemon, session_id, event["payload"], canceller)
    return {"success": 0, "cancelled": _EXIT_CANCELLED}.get(event["payload"].get("status"), 1)


class _Canceller:
    """The first Ctrl-C cancels the turn and waits for its end. A second one just leaves."""

    def __init__(self, daemon: Daemon, session_id: str) -> None:
        self.asking = False
        self._daemon, self._session_id = daemon, session_id
        self._input_id = ""
        self._wanted = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)

    def aim_at(self, input_id: str) -> None:
        if not self._input_id:
            self._input_id = input_id
            if self._wanted:
                self.cancel()

    def cancel(self) -> None:
        if self._input_id:
            target = session_path(self._session_id, "cancel")
            Daemon(autostart=False).call("POST", target, {"input_id": self._input_id})

    def _on_signal(self, *_: object) -> None:
        if self._wanted:
            sys.exit(_EXIT_CANCELLED)
        self._wanted = True
        self.cancel()
        if self.asking:
            raise click.Abort


def _has_a_person() -> bool:
    try:
        return (
            sys.stdin is not None and sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
        )
    except OSError:
        return False


def _ask(daemon: Daemon, session_id: str, request: Document, canceller: _Canceller) -> None:
    import termios

    arguments = json.dumps(request["tool_args"], indent=2, ensure_ascii=False)
    click.echo(inert(f"{request['tool_name']} {arguments}\n{request['reason']}"), err=True)
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed earlier is no answer to this
    canceller.asking = True
    try:
        allow = click.confirm("Allow?", err=True)
    except click.Abort:
        allow = False
    finally:
        canceller.asking = False
    try:
        daemon.call("POST", session_path(session_id, "permissions", request["request_id"]), {"allow": allow})
    except HotbedError as error:
        if error.type != "request_not_found":  # another client was quicker
            raise


def _print_json(event: Document) -> None:
    print(json.dumps(event, separators=(",", ":")), flush=True)


def _open_session(daemon: Daemon, session_id: str | None, brought: Document) -> str:
    try:
        body = {**brought, "workspace": os.getcwd(), "session_id": session_id}
        return str(daemon.call("POST", "/v1/sessions", body)["session_id"])
    except HotbedError as error:
        if error.type != "session_exists" or session_id is None:
            raise
        return session_id


def _latest_session(daemon: Daemon) -> str:
    sessions = daemon.call("GET", "/v1/sessions" + query(workspace=os.getcwd(), limit=20))["sessions"]
    if not sessions:
        raise HotbedError("session_not_found", f"There is no session to continue in {os.getcwd()}.")
    return str(next((session for session in sessions if session["turns"]), sessions[0])["session_id"])
