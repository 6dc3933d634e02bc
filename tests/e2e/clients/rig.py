"""A terminal to type at, and a relay that can break connections."""

import contextlib
import itertools
import os
import select
import socket
import subprocess
import sys
import termios
import threading

import pyte

from hotbed.client.turn import Event
from hotbed.processes.unix_socket import at_short_path
from hotbed.scripted import Reply
from tests.support.daemon import HOTBED, eventually
from tests.support.pictures import picture

PNG = picture()
WRITE = Reply(calls=[("write", {"path": "a.txt", "content": "new line\n"})])
HANGING = Reply(
    calls=[("bash", {"command": "for n in 1 2 3; do echo printed $n; done; touch begun; sleep 60"})]
)
_sequence = itertools.count(1)
_ON_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


def event(event_type, **payload):
    return Event("session", "input", next(_sequence), event_type, "", payload)


def held(*parts):
    """A reply that pauses after its first part."""
    return Reply(parts, hold=threading.Event())


@contextlib.contextmanager
def hanging_up_once(home):
    """Stands in for a daemon that exits with a request unanswered."""

    def hang_up():
        with listener.accept()[0] as client:
            client.recv(1)
            listener.close()

    home.mkdir(mode=0o700, exist_ok=True)
    (home / "hotbed.sock").unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        at_short_path(str(home / "hotbed.sock"), listener.bind)
        listener.listen()
        threading.Thread(target=hang_up, daemon=True).start()
        yield
        assert listener.fileno() == -1


class Terminal:
    def __init__(self, daemon, arguments, columns=100):
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (100, columns))
        self.raw, self._screen = b"", pyte.Screen(columns, 100)
        self._stream = pyte.ByteStream(self._screen)
        argv = [sys.executable, "-S", "-c", _ON_TERMINAL, *HOTBED, *arguments]
        env = daemon.env | {"TERM": "xterm"}
        self.process = subprocess.Popen(argv, env=env, cwd=daemon.workspace, stdin=slave)
        self._slave = slave

    @property
    def text(self):
        while select.select([self._master], [], [], 0)[0] and (data := os.read(self._master, 65536)):
            self.raw += data
            self._stream.feed(data)
        return "\n".join(line.rstrip() for line in self._screen.display).rstrip()

    def type(self, keys):
        os.write(self._master, keys.encode())
        return self

    def sees(self, text, times=1):
        try:
            eventually(lambda: self.text.count(text) >= times)
        except AssertionError:
            raise AssertionError(f"{text!r} is not on the screen:\n{self.text}") from None
        return self

    def hang_up(self):
        """As closing its window does."""
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), self._master)
        return self

    def exit_code(self):
        eventually(lambda: self.text is not None and self.process.poll() is not None)
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self._slave)


class Relay:
    """A home whose socket leads to the daemon's. It records requests, and can lose a reply."""

    def __init__(self, home, target):
        home.mkdir()
        self.home, self.sent, self.connections, self.lose_reply = home, b"", 0, False
        self._target, self._open = str(target / "hotbed.sock"), []
        self._listener = socket.socket(socket.AF_UNIX)
        at_short_path(str(home / "hotbed.sock"), self._listener.bind)
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._open:
            with contextlib.suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self._open.append(self._listener)
        self.cut()
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                self.connections += 1
                self._open.append(client)
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client):
        with client, socket.socket(socket.AF_UNIX) as daemon, contextlib.suppress(OSError):
            at_short_path(self._target, daemon.connect)
            while data := (source := select.select([client, daemon], [], [])[0][0]).recv(65536):
                if source is client:
                    self.sent += data
                elif self.lose_reply:
                    self.lose_reply = False
                    return
                (daemon if source is client else client).sendall(data)
