"""NDJSON over a socket. Frames sent in one pass of the event loop leave in one write."""

import asyncio
import contextlib
import socket
from collections import deque
from collections.abc import Callable, Iterator

import msgspec

from hotbed.errors import HotbedError

FRAME_LIMIT = 256 << 20
_READ_SIZE = 1 << 16  # small enough that malloc does not map and unmap it for each read
_CORK_S = 0.003
_encoder = msgspec.json.Encoder()


class Channel:
    """Not an asyncio transport, because it must be usable in the call that creates it."""

    def __init__(
        self, sock: socket.socket, on_line: Callable[[bytes], None], on_close: Callable[[], None]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._socket = sock
        self._on_line = on_line
        self._on_close = on_close
        self._partial: list[bytes] = []
        self._lines: deque[bytes] = deque()  # read, and not yet delivered
        self._deferring = False
        self._outbox = bytearray()
        self._corked = False
        self._emptied: asyncio.Future[None] | None = None  # set while the peer's buffer is full
        self.closed = False
        sock.setblocking(False)
        self.resume_reading()

    def send(self, frame: msgspec.Struct, *, at_once: bool = False) -> None:
        self.send_line(_encoder.encode(frame), at_once)

    def send_line(self, line: bytes, at_once: bool = False) -> None:
        if len(line) > FRAME_LIMIT:
            raise HotbedError(
                "too_large", f"A message of {len(line)} bytes is over the limit of {FRAME_LIMIT}."
            )
        if not (self._outbox or at_once):
            self._loop.call_soon(self._flush_unless_corked)
        self._outbox += line
        self._outbox += b"\n"
        if at_once:
            self.flush()

    def flush(self) -> None:
        if not self._outbox:
            return
        try:
            del self._outbox[: self._socket.send(self._outbox)]
        except BlockingIOError:
            pass
        except OSError:
            self._outbox.clear()  # the peer is gone; the reader reports it, after the peer's last words
        if not self._outbox:
            self._unblock()
        elif self._emptied is None:
            self._emptied = self._loop.create_future()
            self._loop.add_writer(self._socket.fileno(), self.flush)

    @contextlib.contextmanager
    def corked(self) -> Iterator[None]:
        """Frames wait for the block to end, if it does so soon. Their reader then takes no CPU from its work."""
        limit = self._loop.call_later(_CORK_S, self._uncork)
        self._corked = True
        try:
            yield
        finally:
            limit.cancel()
            self._corked = False
            self._loop.call_soon(self._flush_unless_corked)

    @property
    def flushed(self) -> bool:
        return not self._outbox

    @property
    def blocked(self) -> bool:
        return self._emptied is not None

    async def drained(self) -> None:
        self.flush()
        if self._emptied is not None:
            await asyncio.shield(self._emptied)

    def defer_rest(self) -> None:
        """For `on_line`: the tasks that this line has woken run before the lines that were read with it."""
        self._deferring = True

    def pause_reading(self) -> None:
        if not self.closed:
            self._loop.remove_reader(self._socket.fileno())

    def resume_reading(self) -> None:
        if not self.closed:
            self._loop.add_reader(self._socket.fileno(), self._read)

    def close(self) -> None:
        if not self.closed:
            self.pause_reading()
            self._unblock()
            self.closed = True
            self._socket.close()
            self._on_close()

    def _flush_unless_corked(self) -> None:
        if not self._corked:
            self.flush()

    def _uncork(self) -> None:
        self._corked = False
        self.flush()

    def _unblock(self) -> None:
        if self._emptied is not None:
            self._loop.remove_writer(self._socket.fileno())
            self._emptied.set_result(None)
            self._emptied = None

    def _read(self) -> None:
        try:
            data = self._socket.recv(_READ_SIZE)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            while self._lines and not self.closed:  # nothing can be deferred now
                self._deliver()
            self.close()
            return
        if self._partial and b"\n" not in data:  # much quicker than `split` in the middle of a long frame
            self._partial.append(data)
            return
        *lines, rest = data.split(b"\n")
        if lines and self._partial:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
        if rest:
            self._partial.append(rest)
        self._lines += lines
        self._deliver()

    def _deliver(self) -> None:
        self._deferring = False
        while self._lines and not self.closed:
            self._on_line(self._lines.popleft())
            if self._deferring:
                self._loop.call_soon(self._deliver)
                return
