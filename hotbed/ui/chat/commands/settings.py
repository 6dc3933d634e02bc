"""`/model`, `/thinking`, `/mode`, `/plan`, `/login` and the mode key."""

from collections.abc import Sequence
from typing import get_args

from hotbed.client.replies import read_reply
from hotbed.client.requests import caller
from hotbed.errors import HotbedError
from hotbed.processes.programs import command
from hotbed.protocol.models import UsableModels
from hotbed.settings.declared import ThinkingLevel
from hotbed.ui.chat.footer import PLAN
from hotbed.ui.chat.menu import Choice
from hotbed.ui.chat.programs import run_on_terminal
from hotbed.ui.chat.session import ChatSession
from hotbed.ui.models import summary

_MODES = {
    "read-only": "Changes nothing",
    "ask": "Asks before each change and command",
    "workspace": "Works in this folder, and asks for anything more",
    "full": "Has no sandbox, and asks nothing",
    PLAN: "Changes nothing until you accept its plan",
}
_ALWAYS_CYCLED = ("ask", "workspace")


async def models(chat: ChatSession) -> list[Choice]:
    own_keys = {} if chat.client.url else caller({})  # a remote daemon never gets the environment
    body = own_keys | {"workspace": chat.workspace}
    usable = read_reply(await chat.client.call("POST", "/v1/models", body), UsableModels)
    return [Choice(each.model, each.model, summary(each)) for each in usable.models]


async def model(chat: ChatSession, name: str) -> None:
    async def listed() -> list[Choice]:
        current = chat.status.model
        return _marked(sorted(await models(chat), key=lambda each: each.value != current), current)

    if picked := name or await chat.editor.pick("Pick a model", listed, search=_as_typed):
        await chat.change(model=picked)
        await chat.store_choices()
        chat.tell(f"The model is {chat.status.model}.")


async def _as_typed(name: str) -> list[Choice]:
    """A server may have more models than it lists."""
    return [Choice(name, name, "not listed")] if "/" in name and " " not in name else []


async def levels(_: ChatSession) -> list[Choice]:
    return [Choice(level, level) for level in get_args(ThinkingLevel)]


async def thinking(chat: ChatSession, level: str) -> None:
    choices = await levels(chat)
    if picked := level or await _pick(
        chat, "How hard should the model reason?", choices, chat.status.thinking
    ):
        _require_one_of(choices, picked, "levels")
        await chat.change(thinking=picked)
        chat.tell(f"Thinking is {picked} from the next turn.")


async def modes(_: ChatSession) -> list[Choice]:
    return [Choice(name, name, meaning) for name, meaning in _MODES.items()]


async def mode(chat: ChatSession, name: str) -> None:
    choices = await modes(chat)
    if not (picked := name or await _pick(chat, "Pick a mode", choices, _current_mode(chat))):
        return
    _require_one_of(choices, picked, "modes")
    if picked == PLAN:
        await plan(chat, "")
        return
    await _enter_mode(chat, picked)
    await chat.note_mode_used()
    limit = (await chat.detail()).max_permission_mode
    later = "" if limit == picked else f" The session will resume in {limit} mode."
    chat.tell(f"The permission mode is {picked} from the next turn.{later}")


async def next_mode(chat: ChatSession) -> None:
    """The key never leads to `full`, or to `read-only`, in a chat that has not been in that mode."""
    current = _current_mode(chat)
    cycled = {*_ALWAYS_CYCLED, *chat.used_modes, current, *([PLAN] if chat.status.can_plan else [])}
    cycle = [name for name in _MODES if name in cycled]
    await _enter_mode(chat, cycle[(cycle.index(current) + 1) % len(cycle)] if current else PLAN)
    if chat.turns.holds_session:
        chat.tell(f"The mode is {_current_mode(chat)} from the next turn.")


async def plan(chat: ChatSession, task: str) -> None:
    await _enter_mode(chat, PLAN)
    if task:
        await chat.say(task)
    else:
        chat.tell("From the next turn, the agent changes nothing until you accept its plan.")


async def accept_plan(chat: ChatSession) -> None:
    chat.turns.add(await chat.session.accept_plan())
    chat.tell(f"The plan is accepted, and goes ahead in {chat.status.mode} mode.")
    await chat.read_settings()


async def login(chat: ChatSession, provider: str) -> None:
    if not await run_on_terminal(chat.screen, command("hotbed", "login", *provider.split())):
        await chat.store_choices()
        chat.tell(f"The model is {chat.status.model}. /model picks another.")


async def offer_login(chat: ChatSession) -> None:
    choices = (
        Choice("login", "Pick a provider or a local server"),
        Choice("", "Not now", "/login does it later"),
    )
    draft, chat.editor.text = chat.editor.text, ""
    try:
        if await chat.editor.pick("There is no model to use yet.", choices):
            await login(chat, "")
    finally:
        chat.editor.restore(draft)


async def _enter_mode(chat: ChatSession, name: str) -> None:
    """A plan is carried out in the mode that was last used, and not in one that the key passed on its way."""
    is_plan = name == PLAN
    if is_plan != chat.status.is_planning:
        await chat.session.keep(plan=is_plan)
    wanted = (chat.used_modes or [""])[-1] if is_plan else name
    if wanted and wanted != chat.status.mode:
        await chat.change(permission_mode=wanted)
    else:
        await chat.read_settings()


def _current_mode(chat: ChatSession) -> str:
    return PLAN if chat.status.is_planning else chat.status.mode


async def _pick(chat: ChatSession, title: str, choices: Sequence[Choice], current: str) -> str | None:
    return await chat.editor.pick(title, _marked(choices, current), selected=current)


def _marked(choices: Sequence[Choice], current: str) -> list[Choice]:
    return [
        each._replace(detail=" · ".join(filter(None, ("current", each.detail))))
        if each.value == current
        else each
        for each in choices
    ]


def _require_one_of(choices: Sequence[Choice], value: str, what: str) -> None:
    if value not in (values := [choice.value for choice in choices]):
        raise HotbedError("bad_request", f"Give one of these {what}: {', '.join(values)}.")
