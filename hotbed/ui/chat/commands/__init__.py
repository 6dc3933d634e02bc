"""The slash commands. To add one, write `async def NAME(chat: ChatSession, argument: str)` and list it here.

`/help`, the completion and the refusal of an unwanted argument all follow from its row.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from hotbed.errors import HotbedError
from hotbed.ui.chat.commands import checkpoints, conversation, jobs, sessions, settings
from hotbed.ui.chat.menu import Choice
from hotbed.ui.chat.session import ChatSession


class SlashCommand(NamedTuple):
    argument: str  # as `/help` shows it: in brackets if it is optional, and empty if none is taken
    summary: str
    run: Callable[[ChatSession, str], Awaitable[None]]
    choices: Callable[[ChatSession], Awaitable[Sequence[Choice]]] | None = None  # complete the argument


async def _help(chat: ChatSession, _: str) -> None:
    own = {f"{name} {command.argument}": command.summary for name, command in COMMANDS.items()}
    await conversation.show_help(chat, own)


COMMANDS = {
    "/help": SlashCommand("", "Show commands and keys", _help),
    "/model": SlashCommand("[NAME]", "Pick the model", settings.model, settings.models),
    "/thinking": SlashCommand(
        "[LEVEL]", "Set how hard the model reasons", settings.thinking, settings.levels
    ),
    "/mode": SlashCommand("[MODE]", "Change the permission mode", settings.mode, settings.modes),
    "/plan": SlashCommand("[TASK]", "Plan first, and change nothing until you accept", settings.plan),
    "/diff": SlashCommand("[N]", "Show what a turn did to files", checkpoints.diff, checkpoints.prompts),
    "/undo": SlashCommand("", "Take back the latest turn and its changes", checkpoints.undo),
    "/redo": SlashCommand("", "Put back what was taken back", checkpoints.redo),
    "/rewind": SlashCommand("[N]", "Go back to before a prompt", checkpoints.rewind, checkpoints.prompts),
    "/resume": SlashCommand("[ID|WORDS]", "Pick an earlier session", sessions.resume, sessions.others),
    "/new": SlashCommand("", "Start a new session", sessions.new),
    "/clear": SlashCommand("", "Clear the window, and start a new session", sessions.clear),
    "/fork": SlashCommand("", "Go on in a copy of this session", sessions.fork),
    "/compact": SlashCommand("[INSTRUCTIONS]", "Shorten the context now", conversation.compact),
    "/btw": SlashCommand("QUESTION", "Ask on the side, outside the history", conversation.btw),
    "/todos": SlashCommand("", "Show the agent's to-do list", conversation.todos),
    "/ps": SlashCommand(
        "[logs|stop JOB]", "List background jobs, or show or stop one", jobs.ps, jobs.actions
    ),
    "/login": SlashCommand("[PROVIDER]", "Set up a provider or a local server", settings.login),
    "/exit": SlashCommand("", "Leave", sessions.leave),
    "/quit": SlashCommand("", "Leave", sessions.leave),
}


async def run_command(chat: ChatSession, name: str, argument: str) -> None:
    command = COMMANDS[name]
    if argument and not command.argument:
        raise HotbedError("bad_request", f"{name} takes no argument, so nothing was done.")
    if not argument and needs_argument(command.argument):
        raise HotbedError("bad_request", f"Use it so: {name} {command.argument}")
    await command.run(chat, argument)


def needs_argument(usage: str) -> bool:
    return bool(usage) and not usage.startswith("[")
