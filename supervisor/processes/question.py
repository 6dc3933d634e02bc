"""One question to a short-lived program, for work that the supervisor must not import the code for."""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Callable
from typing import TypeVar

import msgspec

from hotbed.processes.lifetime import require_build
from supervisor.processes.children import Children

Question = TypeVar("Question")
Answer = TypeVar("Answer")


async def ask_program(
    children: Children, module: str, question: object, shape: type[Answer], timeout_s: float
) -> Answer:
    """Raises OSError, also at the timeout, or msgspec.DecodeError if the program ends without an answer."""
    ours, theirs = socket.socketpair()
    with theirs, contextlib.ExitStack() as on_failure:
        on_failure.enter_context(ours)
        child = children.start(module, descriptors=[theirs.fileno()])
        on_failure.pop_all()
    async with child, asyncio.timeout(timeout_s):
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        with contextlib.closing(writer):
            writer.write(msgspec.json.encode(question) + b"\n")
            return msgspec.json.decode(await reader.read(), type=shape)


def answer_question(shape: type[Question], answer: Callable[[Question], object]) -> None:
    """The program's side."""
    build, descriptor = sys.argv[1:]
    require_build(build)
    with socket.socket(fileno=int(descriptor)) as channel, channel.makefile("rb") as lines:
        channel.set_inheritable(False)
        question = msgspec.json.decode(lines.readline(), type=shape)
        channel.sendall(msgspec.json.encode(answer(question)))
