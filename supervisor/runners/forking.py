"""The supervisor's end of the fork server, which it keeps running."""

import asyncio
import contextlib
import socket
from collections import deque
from collections.abc import Callable, Sequence

import msgspec
import structlog

from hotbed.backoff import Backoff
from hotbed.processes.child import ChildProcess
from hotbed.processes.reaper import describe_exit
from hotbed.protocol.frames import Exited, Forked, Launch, Ready
from supervisor.processes.children import Children

log = structlog.get_logger()
_decode = msgspec.json.Decoder(Ready | Forked | Exited).decode
OnStart = Callable[[ChildProcess], None]
_FORK_LIMIT_S, _START_LIMIT_S = 2.0, 30.0


class ForkServer:
    def __init__(self, children: Children) -> None:
        self._process: ChildProcess | None = None
        self.ready = False
        self.restarts = 0
        self.on_ready: Callable[[], None] = lambda: None
        self._children = children
        self._loop = asyncio.get_running_loop()
        self._control: socket.socket | None = None
        self._asked: deque[OnStart] = deque()
        self._backoff = Backoff()
        self._closed = False

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> None:
        if self._control is not None or self._closed or self._backoff.remaining() > 0.002:
            return
        try:
            self._control = self._spawn()
        except OSError as error:  # such as being out of descriptors or processes
            log.warning("fork_server_not_started", error=str(error))
            self._loop.call_later(self._backoff.failed(), self.start)
            return
        self._control.setblocking(False)
        self._loop.add_reader(self._control.fileno(), self._read)

    def _spawn(self) -> socket.socket:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours)
            self._process = self._children.start("runner.fork_server", descriptors=[theirs.fileno()])
            on_failure.pop_all()
        self._process.exited.add_done_callback(self._on_exit)
        return ours

    def fork(self, launch: Launch, descriptors: Sequence[int], on_start: OnStart) -> bool:
        """False if the fork server is down or swamped. A request made while it starts waits in its socket."""
        self.start()
        if self._control is None:
            return False
        try:
            socket.send_fds(self._control, [msgspec.json.encode(launch)], descriptors)
        except OSError:
            return False
        self._asked.append(on_start)
        if len(self._asked) == 1:
            self._await_answer()
        return True

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()

    async def close(self) -> None:
        self._closed = True
        if self._process is not None:
            await self._process.stop(0)

    def _await_answer(self) -> None:
        """Only the oldest request is timed, since a burst on a busy machine takes seconds to work through."""
        if self._asked:
            limit_s = _FORK_LIMIT_S if self.ready else _START_LIMIT_S
            self._loop.call_later(limit_s, self._require_answer, self._asked[0])

    def _require_answer(self, on_start: OnStart) -> None:
        """Ending a silent fork server sends the turns that wait for it to other runners."""
        if on_start in self._asked:
            self._read()
        if on_start in self._asked:
            log.warning("fork_server_silent", pid=self.pid)
            self.kill()

    def _read(self) -> None:
        assert self._control is not None
        with contextlib.suppress(BlockingIOError):
            with contextlib.suppress(ConnectionError):
                while message := self._control.recv(256):
                    self._receive(_decode(message))
            self._loop.remove_reader(self._control.fileno())

    def _receive(self, frame: Ready | Forked | Exited) -> None:
        if isinstance(frame, Forked):
            on_start = self._asked.popleft()
            self._await_answer()
            on_start(self._children.adopt(frame.pid))
        elif isinstance(frame, Exited):
            self._children.reaper.report(frame.pid, frame.status)
        else:
            self.ready = True
            self.on_ready()

    def _on_exit(self, exited: asyncio.Future[int]) -> None:
        assert self._control is not None
        self._read()
        self._loop.remove_reader(self._control.fileno())
        self._control.close()  # which closes the channels of unanswered requests, so their turns notice
        self._control, self._process, self.ready = None, None, False
        self._asked.clear()
        if not self._closed:
            self.restarts += 1
            delay = self._backoff.failed()
            log.warning("fork_server_died", how=describe_exit(exited.result()), restart_in_s=round(delay, 2))
            self._loop.call_later(delay, self.start)
