"""One runner process, as the supervisor holds it."""

import asyncio
import os
from collections.abc import Callable

import msgspec
import structlog

from hotbed.processes.child import ChildProcess
from hotbed.protocol.channel import Channel
from hotbed.protocol.frames import (
    EventFrame,
    FromRunner,
    Launch,
    Log,
    PrefillEnded,
    Reaped,
    RequestResult,
    Spawned,
    ToRunner,
    TurnCompleted,
    TurnFailed,
)
from supervisor.processes.children import Children, child_pipes
from supervisor.runners.forking import ForkServer

_decode = msgspec.json.Decoder(FromRunner).decode
_SETTLE_S = 0.25  # between its channel closing and its exit status arriving, in either order


class Runner:
    on_frame: Callable[[FromRunner], None]

    def __init__(self, launch: Launch, children: Children, fork_server: ForkServer | None) -> None:
        self.launch = launch
        self._process: ChildProcess | None = None  # until the fork server has answered
        self.has_tools = False
        self.killed = False
        self.serves: dict[str, str] = {}  # the ids of its session and its turn, for the log
        self._children = children
        self._loop = asyncio.get_running_loop()
        self.gone: asyncio.Future[int | None] = self._loop.create_future()  # its exit status, if known
        self.prefill_ended: asyncio.Future[PrefillEnded] | None = None  # before its turn, or during it
        self._status: int | None = None
        self._ended_turn = self._settled = False
        with child_pipes() as ends:
            self._lifeline = ends.lifeline
            descriptors = (ends.child_channel, ends.child_lifeline)
            self.forked = fork_server is not None and fork_server.fork(launch, descriptors, self._on_start)
            if not self.forked:
                argument = msgspec.json.encode(launch).decode()
                self._on_start(children.start("runner", argument, descriptors=descriptors))
        self.channel = Channel(ends.channel, self._receive, self._on_channel_closed)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def log(self) -> structlog.typing.FilteringBoundLogger:
        bound: structlog.typing.FilteringBoundLogger = structlog.get_logger(**self.serves)
        return bound

    def send(self, frame: ToRunner) -> None:
        self.channel.send(frame, at_once=True)

    def kill(self) -> None:
        self.killed = True
        if self._process is not None and self._status is None and not self._settled:
            self._process.kill()  # its group holds a child host too
        self.channel.close()

    async def is_awaited_by_next_build(self) -> bool:
        """For one that has exited as another build: whether a daemon of that build takes over."""
        return bool(self._children.on_other_build and await self._children.on_other_build())

    def _on_start(self, process: ChildProcess) -> None:
        self._process = process
        process.exited.add_done_callback(self._on_exit)
        self._children.output.runners[process.pid] = self
        if self.killed:
            self.kill()

    def _receive(self, line: bytes) -> None:
        try:
            frame = _decode(line)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            self.log.error("bad_frame_skipped", error=str(error))
            return
        match frame:
            case EventFrame():  # first, since nearly every frame is one
                self.on_frame(frame)
            case TurnCompleted() | TurnFailed():
                self._ended_turn = True
                self.on_frame(frame)
            case Spawned():
                self.has_tools = True
                self._children.registry.add(frame.pid, owner=self)
                if frame.request_id:
                    self.send(RequestResult(frame.request_id))
            case Reaped():
                self._children.registry.forget(frame.pid, owner=self)
            case PrefillEnded() if self.prefill_ended and not self.prefill_ended.done():
                self.prefill_ended.set_result(frame)
            case Log():
                getattr(self.log, frame.level)(frame.event, **frame.fields)
            case _:
                self.on_frame(frame)

    def _on_channel_closed(self) -> None:
        self._settle_soon(at_once=self._status is not None)

    def _on_exit(self, exited: asyncio.Future[int]) -> None:
        self._status = exited.result()
        # A clean exit has nothing to hurry for, and its last frames may still be waiting to be read.
        if self._status != 0 or self.channel.closed:
            self._settle_soon(at_once=self.channel.closed)

    def _settle_soon(self, *, at_once: bool) -> None:
        self._loop.call_later(0 if at_once else _SETTLE_S, self._settle)

    def _settle(self) -> None:
        if self._settled:
            return
        asked = self.killed
        self.kill()
        self.killed, self._settled = asked, True
        os.close(self._lifeline)
        orphans = self.has_tools and not (self._ended_turn and self._status == 0)
        if orphans or self._children.registry.has_processes(self):
            swept = self._children.sweeper.sweep(self, orphans=orphans)
            swept.add_done_callback(lambda _: self._announce_gone())
        else:
            self._announce_gone()

    def _announce_gone(self) -> None:
        if not self.gone.done():
            self.gone.set_result(self._status)
