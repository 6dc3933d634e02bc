"""What `hotbed run` does with a plan: asks whether to carry it out, or says how to."""

import shlex
import sys

import click

from hotbed.client.session import acceptance
from hotbed.ui.asking import typed_line
from hotbed.ui.terminal import inert


def next_prompt(session_id: str, *, interactive: bool) -> tuple[str, bool] | None:
    """The prompt that follows a plan, and whether that stays in plan mode. None leaves the plan for later."""
    typed = typed_line("Carry out this plan? [y/N, or say what to change] ") if interactive else ""
    if typed.lower() in ("y", "yes"):
        return acceptance(), False
    if typed.lower() not in ("", "n", "no"):
        return typed, True
    command = f"hotbed run --session {shlex.quote(session_id)} --accept-plan"
    click.echo(inert(f"The session stays read-only until you accept the plan: {command}"), file=sys.stderr)
    return None
