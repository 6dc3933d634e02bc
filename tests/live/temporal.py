"""A real Temporal server, workers with homes of their own, and a relay that can cut one off.

`python -m tests.live.temporal` installs the server into `.live/`.
"""

import contextlib
import socket
import subprocess
import threading

from tests.live.servers import free_port, install_package, program
from tests.support.daemon import eventually


@contextlib.contextmanager
def temporal_server(folder):
    """Gives its address."""
    address = f"127.0.0.1:{(port := free_port())}"
    env, temporal = {"HOME": str(folder)}, program("temporal")
    command = [temporal, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    probe = [temporal, "operator", "namespace", "describe", "--namespace", "default", "--address", address]
    with (
        open(folder / "temporal.log", "wb") as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log) as server,
    ):
        try:
            eventually(lambda: subprocess.run(probe, env=env, capture_output=True).returncode == 0, 60)
            yield address
        finally:
            server.kill()


class Relay:
    """While `is_open` is clear it passes nothing on, and closes nothing, like a network that has failed."""

    def __init__(self, address):
        host, _, port = address.partition(":")
        self._target = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.is_open = threading.Event()
        self.is_open.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.is_open.set()
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(self._target)
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._pass_on, args=pair, daemon=True).start()

    def _pass_on(self, source, sink):
        with contextlib.suppress(OSError), sink:
            while data := source.recv(1 << 16):
                self.is_open.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    install_package("temporal")
