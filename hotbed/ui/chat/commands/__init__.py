"""The slash commands. To add one, write `async def NAME(chat: ChatSession, argument: str)` and list it here.

`/help`, the completion and the refusal of an unwanted argument all follow from its row.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from hotbed.errors import HotbedError
from hotbed.ui.chat.commands import checkpoints, conversation, jobs, sessions, settings
from hotbed.ui.chat.menu import Choice
from hotbed.ui.chat.session import ChatSession


class ChatCommand(NamedTuple):
    argument: str  # as `/help` shows it: in brackets if it is optional, and empty if none is taken
    summary: str
    run: Callable[[ChatSession, str], Awaitable[None]]
    choices: Callable[[ChatSession], Awaitable[Sequence[Choice]]] | None = None  # complete the argument


async def _help(chat: ChatSession, _: str) -> None:
    own = {f"{name} {command.argument}": command.summary for name, command in COMMANDS.items()}
    await conversation.show_help(chat, own)


COMMANDS = {
    "/help": ChatCommand("", "Show commands and keys", _help),
    "/model": ChatCommand("[NAME]", "Pick the model", settings.model, settings.models),
    "/thinking": ChatCommand("[LEVEL]", "Set how hard the model reasons", settings.thinking, settings.levels),
    "/mode": ChatCommand("[MODE]", "Change the permission mode", settings.mode, settings.modes),
    "/plan": ChatCommand("[TASK]", "Plan first, and change nothing until you accept", settings.plan),
    "/diff": ChatCommand("[N]", "Show what a turn did to files", checkpoints.diff, checkpoints.prompts),
    "/undo": ChatCommand("", "Take back the latest turn and its changes", checkpoints.undo),
    "/redo": ChatCommand("", "Put back what was taken back", checkpoints.redo),
    "/rewind": ChatCommand("[N]", "Go back to before a prompt", checkpoints.rewind, checkpoints.prompts),
    "/resume": ChatCommand("[ID|WORDS]", "Pick an earlier session", sessions.resume, sessions.others),
    "/new": ChatCommand("", "Start a new session", sessions.new),
    "/clear": ChatCommand("", "Clear the window, and start a new session", sessions.clear),
    "/fork": ChatCommand("", "Go on in a copy of this session", sessions.fork),
    "/compact": ChatCommand("[INSTRUCTIONS]", "Shorten the context now", conversation.compact),
    "/btw": ChatCommand("QUESTION", "Ask on the side, outside the history", conversation.btw),
    "/todos": ChatCommand("", "Show the agent's to-do list", conversation.todos),
    "/ps": ChatCommand("[logs|stop JOB]", "List background jobs, or show or stop one", jobs.ps, jobs.actions),
    "/login": ChatCommand("[PROVIDER]", "Set up a provider or a local server", settings.login),
    "/exit": ChatCommand("", "Leave", sessions.leave),
    "/quit": ChatCommand("", "Leave", sessions.leave),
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
