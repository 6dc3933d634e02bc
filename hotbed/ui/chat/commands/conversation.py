"""`/btw`, `/compact`, `/todos`, `/help`, and the saved prompts and skills that the daemon expands."""

from rich.console import Group
from rich.text import Text

from hotbed.client.connection import Document
from hotbed.client.replies import read_reply
from hotbed.errors import HotbedError
from hotbed.protocol.events import Todo
from hotbed.ui.chat.blocks import Hanging, plain_text
from hotbed.ui.chat.calls import todo_list
from hotbed.ui.chat.editor import KEYS
from hotbed.ui.chat.prompts import attachments
from hotbed.ui.chat.session import ChatSession
from hotbed.ui.terminal import one_line

_NAME_COLUMNS = 25


async def btw(chat: ChatSession, question: str) -> None:
    attached = attachments(question, chat.folder)
    turn = await chat.session.send(
        "\n\n".join([question, *attached.texts]), images=attached.images, aside=True
    )
    chat.turns.add_aside(turn, one_line(question))


async def compact(chat: ChatSession, instructions: str) -> None:
    chat.turns.add(await chat.session.compact(instructions), "compacting", if_silent="Nothing to compact.")


async def todos(chat: ChatSession, _: str) -> None:
    listed = [read_reply(todo, Todo) for todo in await chat.session.todos()]
    chat.screen.show(todo_list(listed) if listed else plain_text("The agent has no to-do list."))


async def saved(chat: ChatSession) -> dict[str, Document]:
    """Saved prompts, skills and MCP servers' prompts, by what is typed to start one."""
    return {f"/{each['name']}": each for each in await chat.session.commands()}


async def start_saved(chat: ChatSession, name: str, text: str, typed: str) -> None:
    if name.lower() not in map(str.lower, await saved(chat)):
        raise HotbedError("bad_request", f"There is no command or skill {name}. /help lists them.")
    await chat.say(text, typed)


async def show_help(chat: ChatSession, commands: dict[str, str]) -> None:
    prompts = {
        f"{name} {each['argument_hint']}": one_line(each["description"], 70)
        for name, each in (await saved(chat)).items()
    }
    for rows in filter(None, (commands, prompts, KEYS)):
        marks = (Text.assemble((f"{one_line(name, 40):{_NAME_COLUMNS - 2}}  ", "cyan")) for name in rows)
        chat.screen.show(Group(*map(Hanging, marks, (plain_text(text, "") for text in rows.values()))))
