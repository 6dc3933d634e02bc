"""Reads a command's output in bounded memory, keeping the head and the tail of what a terminal would show."""

import asyncio
import codecs
import errno
import os

from hotbed.processes.terminal import Terminal

KEPT_BYTES = 512 * 1024  # of each end
_RECENT_BYTES = 32 * 1024
_READ_BYTES = 1024 * 1024  # Linux's largest pipe by default, so one read empties it


class OutputCapture:
    """Owns a pipe's reading end, and reads until EOF so that no background writer blocks or gets SIGPIPE."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = self._kept_lines = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._terminal = Terminal()
        self._loop = asyncio.get_running_loop()
        self.closed = False
        os.set_blocking(pipe, False)
        self._listen()

    def take(self) -> str:
        """What has been written since the last call."""
        for _ in ("the rest", "EOF"):
            if not self.closed:
                self._read()
        self._keep(self._terminal.take())
        gap = f"\n[{self._dropped} bytes of output dropped]\n".encode() if self._dropped else b""
        text = (self._head + gap + self._tail).decode(errors="replace")
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0
        return text

    def recent(self) -> tuple[int, str]:
        """The number of lines that it leaves out, and the end of the output so far. Nothing is taken.

        It ends where the next output will go, so that the start of a secret can be held back.
        """
        kept = (self._head[-_RECENT_BYTES:] + self._tail[-_RECENT_BYTES:])[-_RECENT_BYTES:]
        return self._kept_lines - kept.count(b"\n"), kept.decode(errors="replace") + self._terminal.written

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.remove_reader(self._pipe)
            os.close(self._pipe)

    def _listen(self) -> None:
        if not self.closed:
            self._loop.add_reader(self._pipe, self._on_readable)

    def _on_readable(self) -> None:
        self._read()

    def _read(self) -> bool:
        """Returns whether there was anything."""
        try:
            chunk = os.read(self._pipe, _READ_BYTES)
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno != errno.EIO:  # a terminal's EOF
                raise
            chunk = b""
        self._keep(self._terminal.feed(self._decoder.decode(chunk, final=not chunk)))
        if not chunk:
            self.close()
        return bool(chunk)

    def _keep(self, text: str) -> None:
        chunk = text.encode(errors="surrogateescape")
        self._kept_lines += chunk.count(b"\n")
        room = KEPT_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        self._dropped += max(0, len(self._tail) - KEPT_BYTES)
        del self._tail[:-KEPT_BYTES]
