"""`hotbed run`: one turn in the current folder."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import click

from hotbed.cli.options import (
    configuration_of,
    configuration_options,
    require_one_session,
    session_options,
    turn_options,
)
from hotbed.cli.prompt import as_text, compose, read_limited
from hotbed.client.blocking import Client, Session, Turn
from hotbed.client.connection import Document
from hotbed.client.session import acceptance
from hotbed.client.turn import Decision, Event, PermissionRequest
from hotbed.errors import HotbedError
from hotbed.ui.terminal import AnswerWriter, inert, is_interactive, report, scripted_notice

if TYPE_CHECKING:
    from hotbed.ui.printer import TurnPrinter

_EXIT_CANCELLED = 130
_EXIT_BY_STATUS = {"success": 0, "limit": 3, "cancelled": _EXIT_CANCELLED}
_FILE = click.Path(exists=True, dir_okay=False)


@click.command()
@session_options
@click.option("--json", "as_json", is_flag=True, help="Print the events as NDJSON.")
@turn_options
@configuration_options
@click.option("--attach", "-a", "paths", type=_FILE, multiple=True, help="Add a text file or an image.")
@click.option("--output-schema", type=_FILE, help="Print only JSON that matches this JSON Schema.")
@click.option(
    "--aside", is_flag=True, help="Ask a read-only question that stays out of the session's history."
)
@click.option("--detach", is_flag=True, help="Print the session's id and return. See `hotbed inbox`.")
@click.option("--worktree", is_flag=True, help="Work in a new git worktree, on a branch of its own.")
@click.option(
    "--idempotency-key", "key", metavar="KEY", help="Run it once in its session, however often it is sent."
)
@click.option("--plan", is_flag=True, help="Plan first: the session is read-only until you accept the plan.")
@click.option("--accept-plan", is_flag=True, help="Carry out the session's plan. TEXT is optional.")
@click.argument("words", metavar="TEXT", nargs=-1)
def run(
    session_id: str | None,
    name: str | None,
    latest: bool,
    as_json: bool,
    paths: tuple[str, ...],
    output_schema: str | None,
    aside: bool,
    worktree: bool,
    detach: bool,
    plan: bool,
    accept_plan: bool,
    key: str | None,
    agent: str | None,
    metadata: dict[str, str],
    words: tuple[str, ...],
    **settings: object,
) -> None:
    """Run one turn in the current folder. Starts the daemon if none runs.

    A TEXT of - stands for stdin, as in: git diff | hotbed run "Review this:" -
    """
    require_one_session(session_id, name, latest)
    if not (words or accept_plan):
        raise click.UsageError("Missing argument 'TEXT'.")
    if plan + accept_plan + aside > 1:
        raise click.UsageError("Give only one of --plan, --accept-plan and --aside.")
    if accept_plan:
        words = (acceptance(), *words)
        session_id, name = name if session_id is None else session_id, None
        latest = session_id is None
    if worktree and (latest or session_id is not None):
        raise click.UsageError(
            "--worktree starts a new session, so it cannot go with --session or --continue."
        )
    if detach and aside:
        raise click.UsageError("--detach prints no answer, so it cannot go with --aside.")
    if key is not None and name is None and session_id is None:
        raise click.UsageError(
            "An idempotency key holds within a session. Give one, with --name or --session."
        )
    interactive = is_interactive()
    if detach or interactive:  # so that closing the terminal denies nothing
        settings["approvals"] = "wait"
    driver = TurnDriver(as_json=as_json, with_answer=not output_schema)
    schema = load_schema(output_schema) if output_schema else None
    text, images = compose(words, paths)
    opening = (
        Client().resume if latest or session_id is not None else partial(Client().session, worktree=worktree)
    )
    session = opening(
        name if session_id is None else session_id,
        settings=settings,
        on_permission=driver.ask if interactive else None,
        **configuration_of(agent, metadata),
    )
    if accept_plan and not session.info()["plan"]:
        raise HotbedError("bad_request", f"The session {session.id} is not in plan mode, so it has no plan.")
    driver.plan = False if accept_plan else plan or None
    if worktree:
        _announce_worktree(session)
    if detach:
        with _removed_if_refused(session):
            input_id = session.submit(
                text, plan=driver.plan, images=images, idempotency_key=key, output_schema=schema
            )
        click.echo(json.dumps({"session_id": session.id, "input_id": input_id}) if as_json else session.id)
        return
    turn = driver.run(session, text, images, aside=aside, key=key, schema=schema)
    if (code := exit_code(turn)) == 0 and schema is not None and not as_json:
        answer = json.dumps(turn.output(), ensure_ascii=False)
        click.echo(inert(answer) if sys.stdout.isatty() else answer)
    sys.exit(code)


@contextlib.contextmanager
def _removed_if_refused(session: Session) -> Iterator[None]:
    try:
        yield
    except HotbedError as error:
        with contextlib.suppress(HotbedError, OSError):
            session.remove_if_unused()
        if error.type == "bad_schema":
            raise click.UsageError(inert(error.message)) from None
        raise


def _announce_worktree(session: Session) -> None:
    ending = f"`hotbed worktree merge {session.id}` brings its work back, and `discard` drops it"
    click.echo(inert(f"Working in {session.info()['workspace']}, from the last commit. {ending}."), err=True)


def _announce_jobs(session: Session) -> None:
    with contextlib.suppress(HotbedError, OSError):
        for job in session.jobs(autostart=False):
            if job["running"]:
                from hotbed.ui.jobs import left_running

                click.echo(inert(left_running(job)), err=True)


def exit_code(turn: Turn) -> int:
    try:
        return _EXIT_BY_STATUS[turn.wait().status]
    except HotbedError:  # it has been shown
        return 1


class TurnDriver:
    """Runs turns for a person at a shell. The first Ctrl-C cancels the turn and waits for its end.
    A second one exits at once."""

    def __init__(self, *, as_json: bool = False, with_answer: bool = True) -> None:
        self._as_json, self._with_answer = as_json, with_answer
        self.plan: bool | None = None  # whether the next turn enters plan mode or leaves it
        self._turn: Turn | None = None
        self._under_way = self._asking = self._interrupted = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)

    def run(
        self,
        session: Session,
        text: str,
        images: Sequence[bytes] = (),
        *,
        aside: bool = False,
        key: str | None = None,
        schema: Document | None = None,
    ) -> Turn:
        """Returns the turn once it has ended."""
        self._turn, self._under_way = None, True
        with _removed_if_refused(session):
            self._turn = turn = session.send(
                text, images=images, aside=aside, plan=self.plan, idempotency_key=key, output_schema=schema
            )
        if self._interrupted:
            turn.cancel()
        printer = _LazyPrinter(AnswerWriter(enabled=self._with_answer))
        show = _print_json if self._as_json else printer.show
        used_tools = proposed_plan = False
        for event in turn:
            used_tools |= event.event_type == "tool_call"
            proposed_plan |= event.event_type == "plan_proposed"
            try:
                show(event)
            except BrokenPipeError:  # as in `hotbed run … | head`
                turn.cancel()
                os._exit(128 + signal.SIGPIPE)
        if self._as_json and exit_code(turn) == _EXIT_BY_STATUS["limit"]:
            printer.show(event)
        self._under_way = False
        if used_tools and not aside:
            _announce_jobs(session)
        return self._after_plan(session, turn) if proposed_plan and self._with_answer else turn

    def _after_plan(self, session: Session, turn: Turn) -> Turn:
        from hotbed.cli.plan import next_prompt

        if not (following := next_prompt(session.id, interactive=is_interactive())):
            return turn
        text, self.plan = following
        return self.run(session, text)

    def ask(self, request: PermissionRequest) -> Decision:
        from hotbed.ui.asking import ask_at_terminal

        try:
            self._asking = True
            return (not self._interrupted and ask_at_terminal(request)) or Decision(False)
        except click.Abort:
            return Decision(False)
        finally:
            self._asking = False

    def _on_signal(self, *_: object) -> None:
        if self._interrupted or not self._under_way:
            sys.exit(_EXIT_CANCELLED)
        self._interrupted = True
        if self._turn:
            self._turn.cancel()
        if self._asking:
            raise click.Abort


class _LazyPrinter:
    """The typed events take a quarter as long to import as all the rest of this command, so they load
    only once there is more to show than an answer."""

    def __init__(self, answer: AnswerWriter) -> None:
        self._answer = answer
        self._printer: TurnPrinter | None = None

    def show(self, event: Event) -> None:
        if self._printer:
            self._printer.show(event)
            return
        match event.event_type, event.payload:
            case "run_claimed" | "input_stored" | "thinking_delta" | "model_usage", _:
                pass
            case "run_started", {"scripted": False}:
                pass
            case "run_started", {"model": str(model)}:
                report(scripted_notice(model))
            case "output_delta", {"delta": str(text)}:
                self._answer.write(text)
            case "run_completed", {"status": "success"}:
                self._answer.end_line()
            case _:
                from hotbed.ui.printer import TurnPrinter

                self._printer = TurnPrinter(self._answer)
                self._printer.show(event)


def load_schema(path: str) -> Document:
    from hotbed.content.text import load_foreign_json

    with open(path, "rb") as file:
        text = as_text(read_limited(file, path), path)
    try:
        schema = load_foreign_json(text)
    except ValueError as error:
        raise click.UsageError(f"{path} is not a JSON Schema: {error}") from None
    if not isinstance(schema, dict):
        raise click.UsageError(f"{path} is not a JSON Schema: it must be a JSON object")
    return schema


def _print_json(event: Event) -> None:
    print(json.dumps(event._asdict(), separators=(",", ":")), flush=True)
