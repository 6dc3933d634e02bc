"""The `hotbed` command. Each subcommand's module is imported only when it is the one being run."""

import importlib
import itertools
import os
import sys
import warnings

import click

import hotbed
from hotbed.errors import HotbedError
from hotbed.processes.collector import long_lived
from hotbed.ui.terminal import inert

_COMMANDS = {
    "run": "run",
    "chat": "chat",
    "acp": "chat",
    "completion": "completion",
    "demo": "demo",
    "inbox": "inbox",
    "schedule": "schedule",
    "webhook": "webhook",
    "events": "events",
    "ps": "ps",
    "sessions": "sessions",
    "diff": "checkpoints",
    "undo": "checkpoints",
    "redo": "checkpoints",
    "rewind": "checkpoints",
    "worktree": "worktree",
    "batch": "batch",
    "worker": "worker",
    "login": "models",
    "logout": "models",
    "models": "models",
    "agents": "agents",
    "trust": "trust",
    "token": "token",
    "rules": "rules",
    "mcp": "mcp",
    "integrations": "mcp",
    "serve": "daemon",
    "status": "daemon",
    "reload": "daemon",
    "restart": "daemon",
    "stop": "daemon",
    "logs": "daemon",
    "backup": "backup",
    "restore": "backup",
    "doctor": "doctor",
    "service": "service",
    "usage": "usage",
    "ttft": "ttft",
}
# The others act on this machine's files or daemon, or send its environment.
_WITH_URL = {
    *("run", "chat", "inbox", "events", "ps", "sessions", "diff", "undo", "redo", "rewind", "worktree"),
    *("rules", "schedule", "webhook", "usage", "token", "models", "agents"),
    *("status", "reload", "serve", "completion"),
}
_USAGE_ERRORS = ("bad_setting", "bad_request")


def _command_among(args: list[str]) -> str | None:
    """The first that is not the value of one of the chat's options."""
    from hotbed.cli.chat import chat

    options = (each for each in chat.params if isinstance(each, click.Option) and not each.is_flag)
    with_value = {name for option in options for name in option.opts}
    words = (word for before, word in itertools.pairwise(args) if before not in with_value)
    return next((word for word in words if word in _COMMANDS), None)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        with long_lived():
            module = importlib.import_module(f"hotbed.cli.{_COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """On a terminal, no command means the chat, which also gets any options that are not Hotbed's own."""
        own = {name for parameter in self.get_params(ctx) for name in parameter.opts} | {"--"}
        names_no_command = not args or (args[0].startswith("-") and args[0] not in own)
        if names_no_command and not ctx.resilient_parsing and os.isatty(0) and os.isatty(1):
            if misplaced := _command_among(args):
                raise click.UsageError(
                    f"Options go after the command: `hotbed {misplaced} {args[0]} ...`.", ctx
                )
            args = ["chat", *args]
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in _COMMANDS and args[0] not in _WITH_URL and os.environ.get("HB_URL", "").strip():
            raise click.UsageError(
                f"`hotbed {args[0]}` is not for a remote daemon. Unset HB_URL for it.", ctx
            )
        if args[0] in _COMMANDS or args[0].startswith("-") or ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        import difflib

        close = difflib.get_close_matches(args[0], _COMMANDS, n=1)
        hint = f"Did you mean `hotbed {close[0]}`?" if close else "A prompt goes after `hotbed run`."
        raise click.UsageError(f"No such command {args[0]!r}. {hint}", ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(hotbed.__version__, prog_name="hotbed")
def _hotbed() -> None:
    """Run AI agent turns, each in its own process.

    With no command, it opens the chat. For one prompt, use `hotbed run "fix the failing test"`.
    """


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {inert(str(message))}", err=True)
    try:
        _hotbed(prog_name="hotbed")
    except HotbedError as error:
        click.echo(f"hotbed: {inert(error.message)}", err=True)
        sys.exit(2 if error.type in _USAGE_ERRORS else 1)
    except OSError as error:
        click.echo(f"hotbed: {inert(_explained(error))}", err=True)
        sys.exit(1)


def _explained(error: OSError) -> str:
    if error.filename:
        return f"{error.filename}: {error.strerror}"
    try:
        os.getcwd()
    except FileNotFoundError:
        return "The current folder no longer exists. Change to another."
    return error.strerror or str(error)
