"""`/diff`, `/undo`, `/redo` and `/rewind`."""

from rich.console import RenderableType
from rich.text import Text

from hotbed.client.connection import Document
from hotbed.client.replies import read_reply
from hotbed.errors import HotbedError
from hotbed.protocol.checkpoints import ChangedFile, Prompt, Rewound, TurnDiff
from hotbed.ui.changes import chosen_prompt, diff_remarks, rewind_report
from hotbed.ui.chat import diffs
from hotbed.ui.chat.blocks import plain_text, under
from hotbed.ui.chat.menu import Choice
from hotbed.ui.chat.session import ChatSession
from hotbed.ui.terminal import inert

_PARTS = (
    Choice("both", "The files and the conversation"),
    Choice("files", "Only the files"),
    Choice("conversation", "Only the conversation"),
)


async def diff(chat: ChatSession, choice: str) -> None:
    input_id = chosen_prompt(await _prompts(chat), choice) if choice else None
    changes = read_reply(await chat.session.diff(input_id), TurnDiff)
    for file in changes.files:
        chat.screen.show(_file_diff(file))
    chat.tell("\n".join(diff_remarks(changes)))


async def undo(chat: ChatSession, _: str) -> None:
    _report(chat, await chat.session.rewind())


async def redo(chat: ChatSession, _: str) -> None:
    _report(chat, await chat.session.redo())


async def rewind(chat: ChatSession, argument: str) -> None:
    listed = await _prompts(chat)
    if not listed:
        raise HotbedError("bad_request", "The session has no turn.")
    match argument.split() or await _pick(chat, listed):
        case None:
            return
        case [choice, *only] if only in ([], ["both"], ["files"], ["conversation"]):
            files, conversation = only != ["conversation"], only != ["files"]
            before = chosen_prompt(listed, choice)
            _report(chat, await chat.session.rewind(before, files=files, conversation=conversation))
        case _:
            raise HotbedError(
                "bad_request", "Give a prompt's number, and after it `files` or `conversation` for only that."
            )


async def prompts(chat: ChatSession) -> list[Choice]:
    return _choices(await _prompts(chat))


async def _pick(chat: ChatSession, listed: list[Prompt]) -> list[str] | None:
    number = await chat.editor.pick("Go back to before which prompt?", _choices(listed))
    part = number and await chat.editor.pick("Take back what?", _PARTS)
    return [number, part] if number and part else None


def _choices(listed: list[Prompt]) -> list[Choice]:
    return [Choice(str(number), f"{number}. {prompt.text}") for number, prompt in enumerate(listed, 1)][::-1]


async def _prompts(chat: ChatSession) -> list[Prompt]:
    return [read_reply(prompt, Prompt) for prompt in await chat.session.prompts()]


def _file_diff(file: ChangedFile) -> RenderableType:
    """What a patch says besides its lines, such as a new mode or that the file is binary, is shown as it is."""
    hunks = diffs.hunks_of_patch(file.patch)
    signs = [line[0] for hunk in hunks for line in hunk.lines]
    size = diffs.counts(signs.count("+"), signs.count("-"))
    title = Text.assemble((f"{file.status} ", "dim"), (inert(file.path), "bold"), size)
    header = file.patch.partition("\n@@")[0].splitlines()
    remarks = [plain_text(line) for line in header if line.startswith(("old mode", "new mode", "Binary"))]
    return under(title, [*remarks, *diffs.diff_lines(hunks)])


def _report(chat: ChatSession, document: Document) -> None:
    chat.status.has_plan = False
    chat.tell("\n".join(rewind_report(read_reply(document, Rewound))))
