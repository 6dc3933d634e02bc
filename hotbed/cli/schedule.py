"""`hotbed schedule`: prompts that the daemon runs at set times."""

import json
from datetime import datetime
from typing import Any

import click

from hotbed.cli.options import json_option, metadata_option, turn_options
from hotbed.cli.prompt import compose
from hotbed.cli.run import load_schema
from hotbed.client.blocking import Client
from hotbed.client.replies import read_reply
from hotbed.install.control import installed
from hotbed.protocol.schedules import AddedSchedule, ScheduleInfo
from hotbed.ui.terminal import inert, one_line, report

_NO_SERVICE = (
    "Schedules run only while the daemon does, and nothing starts it after `hotbed stop` or a reboot. "
    "`hotbed service install` has it start by itself."
)
_name_argument = click.argument("name")


@click.group()
def schedule() -> None:
    """Run prompts at set times. Each run is a new session, which lands in `hotbed inbox`."""


@schedule.command()
@click.option("--name", metavar="NAME", help="Instead of a random one.")
@click.option("--time-zone", "--tz", metavar="ZONE", help="Such as Europe/Berlin. Default: this machine's.")
@click.option("--folder", default=".", metavar="FOLDER", help="Work there, and not in the current folder.")
@click.option("--worktree", is_flag=True, help="Give each run a new git worktree.")
@click.option("--agent", metavar="NAME", help="Use this agent. See `hotbed agents`.")
@metadata_option("Store this with each run's session.")
@turn_options
@click.option("--output-schema", metavar="FILE", help="A JSON Schema that each answer must match.")
@json_option
@click.argument("cron")
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
def add(
    cron: str, words: tuple[str, ...], folder: str, output_schema: str | None, as_json: bool, **options: Any
) -> None:
    """Store a prompt, and print the schedule's name. A TEXT of - stands for stdin.

    CRON is minute, hour, day of month, month and day of week, in quotes:

    hotbed schedule add "30 9 * * mon-fri" "Summarise yesterday's commits."
    """
    client, schema = Client(), load_schema(output_schema) if output_schema else None
    reply = client.add_schedule(
        cron, compose(words, ())[0], workspace=folder, output_schema=schema, **options
    )
    added = read_reply(reply, AddedSchedule)
    click.echo(json.dumps(reply) if as_json else added.name)
    report(inert(f"Its first run is {_next_run(added)}, in {added.workspace}."))
    for warning in added.warnings + ([] if client.url or installed(client.home) else [_NO_SERVICE]):
        report(inert(f"warning: {warning}"))


@schedule.command("list")
@json_option
def listing(as_json: bool) -> None:
    """List the schedules, each with its next run and how its last one went."""
    found = Client().schedules()
    if not (found or as_json):
        click.echo("There are no schedules. `hotbed schedule add` stores one.")
    for each in found:
        click.echo(json.dumps(each) if as_json else inert(_described(read_reply(each, ScheduleInfo))))


@schedule.command()
@json_option
@_name_argument
def run(name: str, as_json: bool) -> None:
    """Start a run now, and print its session's id."""
    started = Client().run_schedule(name)
    click.echo(json.dumps(started) if as_json else started["session_id"])
    if started["error"]:
        report(inert(f"hotbed: {started['error']}"))
        raise SystemExit(1)


@schedule.command()
@_name_argument
def pause(name: str) -> None:
    """Start no runs until it is resumed."""
    Client().pause_schedule(name)
    click.echo(f"The schedule {name} is paused.")


@schedule.command()
@_name_argument
def resume(name: str) -> None:
    """Go on from its next time."""
    resumed = read_reply(Client().resume_schedule(name), ScheduleInfo)
    click.echo(inert(f"The next run of {name} is {_next_run(resumed)}."))


@schedule.command("rm")
@_name_argument
def remove(name: str) -> None:
    """Remove a schedule. Its sessions stay, and a run that has begun goes on."""
    Client().remove_schedule(name)
    click.echo(f"The schedule {name} is removed.")


def _next_run(info: ScheduleInfo) -> str:
    if info.next_run_at is None:
        return "not set, since it is paused" if info.paused else "never"
    moment = datetime.fromisoformat(info.next_run_at)
    is_late = moment < datetime.now(moment.tzinfo)
    if is_late and info.last_run and info.last_run.state in ("running", "waiting"):
        return "as soon as the last one ends"
    return f"on {moment:%a %Y-%m-%d at %H:%M} ({info.time_zone})"


def _described(info: ScheduleInfo) -> str:
    lines = [
        f"{info.name}  {info.cron}  {info.workspace}",
        f"  Prompt    {one_line(info.text, 100)}",
        f"  Next run  {_next_run(info)}",
    ]
    if last := info.last_run:
        lines.append(f"  Last run  {last.session_id}: {last.state}")
        lines += [f"            {one_line(last.error, 400)}"] if last.error else []
    return "\n".join(lines)
