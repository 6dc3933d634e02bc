"""A prompt with the files that it mentions, and how a prompt looks in the transcript."""

import ast
import json
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from hotbed.content.images import IMAGE_BYTES, image_type
from hotbed.content.text import quoted_file
from hotbed.errors import HotbedError
from hotbed.ui.chat.blocks import Hanging, ScreenBlock, plain_text
from hotbed.ui.chat.folding import fold_mark
from hotbed.ui.terminal import counted

IMAGE_NAME = re.compile(r"(?i)\.(png|jpe?g|gif|webp)$")
ATTACHED_BYTES = 50_000  # of one text file, which is a page of `read`
_ATTACHED_IN_ALL = 200_000
_SHOWN_LINES, _SHOWN_CHARACTERS = 12, 2000
_WORD = re.compile(r'(?<!\S)\(*(@?)("(?:[^"\\\n]|\\.)+"|\S+)')
_PUNCTUATION = ".,;:!?)'`，。、；：！？）"  # noqa: RUF001
_REPR = re.compile(r"""(['"])(?:(?!\1)[^\\]|\\[\\'nrtxuU])*\1""")
_ATTACHMENT = re.compile(r"\n\n<(file|command) (?:path|line)=([^\n]*)>\n(.*?)\n</\1>(?=\n\n<|\Z)", re.DOTALL)


class Attached(NamedTuple):
    texts: list[str]
    images: list[bytes]
    remarks: list[str]  # for the person, about all but those texts


def mention(path: str) -> str:
    return "@" + (json.dumps(path, ensure_ascii=False) if re.search(r'[\s"]', path) else path)


def attachments(typed: str, workspace: str) -> Attached:
    """Each file after an `@`, and each image whose path is a word of its own. It blocks."""
    attached, room = Attached([], [], []), _ATTACHED_IN_ALL
    for path, name in dict(_mentioned(typed, workspace)).items():
        with open(path, "rb") as file:
            is_image = image_type(file.peek())
            content = file.read((IMAGE_BYTES if is_image else ATTACHED_BYTES) + 1)
        if is_image and len(content) > IMAGE_BYTES:
            raise HotbedError(
                "bad_request", f"{name} is over the limit of {IMAGE_BYTES:,} bytes for an image."
            )
        if is_image:
            attached.images.append(content)
            attached.remarks.append(f"{name} (image)")
        elif len(content) > min(ATTACHED_BYTES, room):
            attached.remarks.append(f"{name} is too long to attach, so the model has only its path")
        elif (text := _text_of(content)) is None:
            attached.remarks.append(f"{name} is not UTF-8 text, so the model has only its path")
        else:
            attached.texts.append(quoted_file(name, text))
            room -= len(content)
    return attached


def quoted_command(command: str, output: str) -> str:
    return f"<command line={command!r}>\nThe user ran this, and it printed:\n{output}\n</command>"


def prompt_block(text: str, remarks: list[str] | None = None) -> ScreenBlock:
    """What was attached takes a line each."""
    listed = [
        f"{_without_quotes(name)} ({counted(len(body.splitlines()), 'line')})"
        if kind == "file"
        else f"the output of {_without_quotes(name)}"
        for kind, name, body in _ATTACHMENT.findall(text)
    ]
    below = [plain_text(f"+ {line}") for line in listed + (remarks or [])]
    whole = _ATTACHMENT.sub("", text)
    start = "\n".join(whole[:_SHOWN_CHARACTERS].split("\n")[:_SHOWN_LINES])
    if start == whole:
        return ScreenBlock(_marked(whole, below))
    left_out = fold_mark(max(1, whole.count("\n") - start.count("\n")))
    return ScreenBlock(_marked(start, [left_out, *below]), lambda: _marked(whole, below))


def _without_quotes(name: str) -> str:
    """A name is attached as its `repr`, but another client's prompt may hold anything there."""
    try:
        return str(ast.literal_eval(name)) if _REPR.fullmatch(name) else name
    except (SyntaxError, ValueError):
        return name


def _marked(text: str, below: list[Text]) -> RenderableType:
    return Hanging(Text.assemble(("> ", "bold cyan")), Group(plain_text(text, "bold"), *below))


def _mentioned(typed: str, workspace: str) -> Iterator[tuple[str, str]]:
    """Each file's path, and its name as typed. Any other word, such as a decorator, is left alone."""
    for at, word in _WORD.findall(typed):
        for name in (_unquoted(word), _unquoted(word.rstrip(_PUNCTUATION))):
            if not (at or IMAGE_NAME.search(name)) or "\0" in name:
                continue
            if os.path.isfile(path := os.path.join(workspace, os.path.expanduser(name))):
                yield os.path.realpath(path), name
                break


def _unquoted(word: str) -> str:
    try:
        return str(json.loads(word)) if word.startswith('"') else word
    except ValueError:
        return word


def _text_of(content: bytes) -> str | None:
    try:
        return None if b"\0" in content else content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        return None
