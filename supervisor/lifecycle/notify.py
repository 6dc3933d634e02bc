"""systemd's notify protocol: readiness, the watchdog, reloading, stopping and the descriptor store."""

import asyncio
import os
import socket
from collections.abc import Callable, Sequence

import structlog

from supervisor.lifecycle.inheritance import Descriptors, Role

log = structlog.get_logger()
_WARM_LIMIT_S, _POLL_S = 5.0, 0.01  # turns that keep taking the blank standby must not hold readiness up
_SEND_LIMIT_S = 0.1  # systemd may queue as few as ten messages
_DESCRIPTORS_AT_ONCE = 250  # Linux takes 253


class Notifier:
    """Takes its variables out of the environment, so that no child speaks for the daemon."""

    def __init__(self, *, heeded: bool) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        period_us, pid = os.environ.pop("WATCHDOG_USEC", ""), os.environ.pop("WATCHDOG_PID", "")
        self._address = ("\0" + address[1:] if address.startswith("@") else address) if heeded else ""
        self.has_store = bool(self._address and os.environ.get("INVOCATION_ID"))  # it runs as a unit
        watched = period_us.isdecimal() and pid in ("", str(os.getpid()))
        self._ping_s = int(period_us) / 3e6 if watched else 0
        self._reporting: asyncio.Task[None] | None = None
        self._stopping = False

    def begin(self, is_warm: Callable[[], bool], problem: Callable[[], str]) -> None:
        """Once the sockets are served. The watchdog goes unfed for as long as there is a `problem`."""
        if self._address:
            self._reporting = asyncio.create_task(self._report(is_warm, problem))

    def stopping(self, limit_ms: int) -> None:
        """The grace period may have been raised since the unit's stop timeout was written."""
        self._stopping = True
        self.send("STOPPING=1", f"EXTEND_TIMEOUT_USEC={limit_ms * 1000}", "STATUS=Letting turns finish")

    def store(self, descriptors: Descriptors) -> None:
        """systemd keeps them during a restart, and closes them after a stop."""
        for role, numbers in descriptors.items():
            for start in range(0, len(numbers) if role is not Role.ACTIVATED else 0, _DESCRIPTORS_AT_ONCE):
                batch = numbers[start : start + _DESCRIPTORS_AT_ONCE]
                self.send("FDSTORE=1", f"FDNAME={role}", descriptors=batch)

    def empty_store(self) -> None:
        """Or its copies would keep connections and addresses open that this daemon has closed."""
        for role in Role if self.has_store else ():
            self.send("FDSTOREREMOVE=1", f"FDNAME={role}")

    def send(self, *fields: str, descriptors: Sequence[int] = ()) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
                sock.settimeout(_SEND_LIMIT_S)
                sock.connect(self._address)
                socket.send_fds(sock, ["\n".join(fields).encode(errors="replace")], descriptors)
        except OSError as error:
            log.warning("systemd_not_notified", error=str(error))

    async def _report(self, is_warm: Callable[[], bool], problem: Callable[[], str]) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _WARM_LIMIT_S
        while not (is_warm() or self._stopping) and loop.time() < deadline:
            await asyncio.sleep(_POLL_S)
        if not self._stopping:
            self.send("READY=1", "STATUS=Serving")
        earlier = ""
        while self._ping_s:  # from the event loop, so that a stuck one is noticed
            if found := "" if self._stopping else problem():
                self.send(f"STATUS={found}")
            elif earlier and not self._stopping:
                self.send("WATCHDOG=1", "STATUS=Serving")
            else:
                self.send("WATCHDOG=1")
            earlier = found
            await asyncio.sleep(self._ping_s)
