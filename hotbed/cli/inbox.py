"""`hotbed inbox`: what runs, what waits for you and what has finished unseen."""

import json
import sys
import time
from collections.abc import Iterator
from typing import get_args

import click
import msgspec

from hotbed.client.blocking import Client
from hotbed.client.replies import read_reply
from hotbed.client.requests import session_path
from hotbed.client.turn import Decision, PermissionRequest, Remember
from hotbed.errors import HotbedError
from hotbed.protocol.replies import Inbox, SessionSummary, WaitingRequest
from hotbed.ui.asking import answer_with, ask_at_terminal, request_text
from hotbed.ui.terminal import BELL, inert, is_interactive, one_line, report

_WATCH_EVERY_S = 1.0
_HEADINGS = {"waiting": "Waiting for you", "running": "Running", "unseen": "Finished"}
_HINTS = {
    "waiting": "To answer: hotbed inbox allow ID, deny ID, or answer ID TEXT",
    "unseen": "To read one: hotbed sessions show SESSION. To dismiss them: hotbed inbox clear",
}
_OUTCOMES = {"failed": "(failed) ", "limit": "(stopped at a limit) "}
_request_argument = click.argument("target", metavar="ID")
_remember_option = click.option(
    "--remember",
    type=click.Choice(get_args(Remember)),
    help="Answer the like of it the same way from now on.",
)


@click.group(invoke_without_command=True)
@click.option("--watch", "-w", is_flag=True, help="Stay, and ring the bell when something needs you.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, a session to a line.")
@click.pass_context
def inbox(context: click.Context, watch: bool, as_json: bool) -> None:
    """Show the sessions that wait for you, run or have finished unseen. On a terminal, answer them.

    An ID is a request's, or that of a session in which one request waits.
    """
    if context.invoked_subcommand:
        return
    client = Client()
    current = _read(client)
    if not (current.sessions or as_json):
        click.echo("Nothing runs or waits, and nothing has finished unseen.")
    _present(client, current, as_json)
    while watch:
        time.sleep(_WATCH_EVERY_S)
        if client.is_up():  # it starts none, since someone may have stopped it
            earlier, current = current, _read(client)
            news = _news(earlier, current)
            if sys.stderr.isatty() and any(session.state != "running" for session in news.sessions):
                print(BELL, end="", file=sys.stderr, flush=True)
            _present(client, news, as_json)


@inbox.command()
@_request_argument
@_remember_option
def allow(target: str, remember: Remember | None) -> None:
    """Let a waiting call run."""
    client = Client()
    request = _find(client, target)
    if request.question and not request.question.server:
        raise HotbedError("bad_request", f"That is a question. Use `hotbed inbox answer {target} TEXT`.")
    _send(client, request, Decision(True, remember))


@inbox.command()
@_request_argument
@click.option("--message", "-m", help="Tell the agent why, or what to do instead.")
@_remember_option
def deny(target: str, message: str | None, remember: Remember | None) -> None:
    """Refuse a waiting call, or leave a question unanswered."""
    client = Client()
    _send(client, _find(client, target), Decision(False, remember, message))


@inbox.command()
@_request_argument
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
def answer(target: str, words: tuple[str, ...]) -> None:
    """Answer the agent's question, in words or with the number of a choice."""
    client = Client()
    request = _find(client, target)
    if request.question is None:
        raise HotbedError("bad_request", "That is no question. Use `hotbed inbox allow` or `deny`.")
    _send(client, request, answer_with(" ".join(words), request.question.choices))


@inbox.command()
@click.argument("session_id", metavar="SESSION")
def cancel(session_id: str) -> None:
    """End the turn that runs or waits in that session."""
    if not Client().call("POST", session_path(session_id, "cancel"))["cancelled"]:
        raise HotbedError("no_running_turn", f"No turn runs or waits in the session {session_id}.")


@inbox.command()
def clear() -> None:
    """Mark the finished sessions as seen."""
    client = Client()
    for session in _read(client).sessions:
        if session.state == "unseen":
            client.call("PATCH", session_path(session.session_id), {"seen": True})


def _read(client: Client) -> Inbox:
    return read_reply(client.call("GET", "/v1/inbox"), Inbox)


def _news(earlier: Inbox, current: Inbox) -> Inbox:
    known = {request.request_id for request in earlier.approvals}
    requests = [request for request in current.approvals if request.request_id not in known]
    asking = {request.session_id for request in requests}
    before = {(each.session_id, each.state, each.turns) for each in earlier.sessions}
    sessions = [
        each
        for each in current.sessions
        if each.session_id in asking or (each.session_id, each.state, each.turns) not in before
    ]
    return Inbox(sessions, requests)


def _present(client: Client, shown: Inbox, as_json: bool) -> None:
    requests: dict[str, list[WaitingRequest]] = {session.session_id: [] for session in shown.sessions}
    for request in shown.approvals:
        requests[request.session_id].append(request)
    if as_json:
        for session in shown.sessions:
            approvals = msgspec.to_builtins(requests[session.session_id])
            click.echo(json.dumps(msgspec.to_builtins(session) | {"approvals": approvals}))
        return
    asking = is_interactive() and sys.stdout.isatty()
    for line in _lines(shown.sessions, {} if asking else requests):
        click.echo(inert(line))
    for session in shown.sessions if asking else ():
        for request in requests[session.session_id]:
            report(f"\n{_heading(session)}")
            if decision := ask_at_terminal(_as_shown(request), if_empty="leaves it waiting"):
                try:
                    _send(client, request, decision)
                except HotbedError as error:  # the others can still be answered
                    report(error.message)


def _lines(sessions: list[SessionSummary], requests: dict[str, list[WaitingRequest]]) -> Iterator[str]:
    for state, title in _HEADINGS.items():
        if not (in_state := [session for session in sessions if session.state == state]):
            continue
        yield title
        for session in in_state:
            yield f"  {_heading(session)}"
            for request in requests.get(session.session_id, ()):
                yield f"    {request.request_id}  " + request_text(_as_shown(request)).replace(
                    "\n", "\n      "
                )
        if state == "unseen" or (state == "waiting" and requests):
            yield f"  {_HINTS[state]}"


def _heading(session: SessionSummary) -> str:
    outcome = _OUTCOMES.get(session.outcome or "", "")
    return f"{session.session_id:16}  {session.workspace}  {outcome}{one_line(session.title, 60)}"


def _as_shown(request: WaitingRequest) -> PermissionRequest:
    return PermissionRequest._make(map(msgspec.to_builtins(request).get, PermissionRequest._fields))


def _find(client: Client, target: str) -> WaitingRequest:
    waiting = (read_reply(request, WaitingRequest) for request in client.approvals())
    found = [request for request in waiting if target in (request.request_id, request.session_id)]
    if not found:
        raise HotbedError("request_not_found", f"No request {target!r} is waiting. See `hotbed inbox`.")
    if len(found) > 1:
        listed = ", ".join(request.request_id for request in found)
        raise HotbedError("bad_request", f"Several requests wait in that session. Give one of: {listed}.")
    return found[0]


def _send(client: Client, request: WaitingRequest, decision: Decision) -> None:
    client.resume(request.session_id).answer(request.request_id, **decision._asdict())
