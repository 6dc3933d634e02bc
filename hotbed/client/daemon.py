"""The daemon's API as calls."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from typing import BinaryIO

from hotbed.client.connection import Document, NoDaemon, open_reply, quoted, read_events
from hotbed.errors import HotbedError
from hotbed.settings.home import Home

_STREAM = {"Accept": "text/event-stream"}
_TERMINAL = ("run_completed", "run_failed")
RESUME_LIMIT_S = 10.0


def session_path(session_id: str, *rest: str) -> str:
    return "/".join(["/v1/sessions", *map(quoted, (session_id, *rest))])


def query(**values: object) -> str:
    return "?" + "&".join(f"{name}={quoted(value)}" for name, value in values.items() if value is not None)


def caller(settings: Mapping[str, object]) -> Document:
    """What makes the daemon run a turn as this process would."""
    return {"env": dict(os.environ), "settings": {k: v for k, v in settings.items() if v is not None}}


class Daemon:
    def __init__(self, *, autostart: bool = True) -> None:
        self.home = Home.from_environment()
        self._autostart = autostart

    def call(self, method: str, target: str, body: Document | None = None) -> Document:
        with self._open(method, target, body) as reply:
            document: Document = json.load(reply)
        return document

    def run_turn(self, session_id: str, body: Document) -> Iterator[Document]:
        """The turn's events, to its terminal one. A broken stream is resumed, since the turn goes on."""
        body = {"idempotency_key": os.urandom(12).hex(), **body}
        target = session_path(session_id, "turns")
        reply, sequence = self._open("POST", target, body, _STREAM), 0
        resume: tuple[str, str, Document | None] = ("POST", target, body)
        while True:
            try:
                for event in read_events(reply):
                    if not sequence:
                        events = session_path(session_id, "turns", event["input_id"], "events")
                        resume = ("GET", events + query(can_answer=body.get("can_answer")), None)
                    sequence = event["sequence"]
                    yield event
                    if event["event_type"] in _TERMINAL:
                        return
            except ConnectionError:
                pass
            reply = self._reopen(*resume, sequence)

    def is_up(self) -> bool:
        try:
            open_reply(self.home.socket, "GET", "/healthz").close()
        except (HotbedError, ConnectionError) as error:
            return isinstance(error, HotbedError) and error.type not in ("no_daemon", "shutting_down")
        return True

    def _open(
        self, method: str, target: str, body: Document | None, headers: Mapping[str, str] | None = None
    ) -> BinaryIO:
        try:
            return open_reply(self.home.socket, method, target, body, headers)
        except HotbedError as error:
            if not self._autostart or error.type not in ("no_daemon", "shutting_down"):
                raise
        from hotbed.client.autostart import start_daemon

        start_daemon(self.is_up)
        return open_reply(self.home.socket, method, target, body, headers)

    def _reopen(self, method: str, target: str, body: Document | None, sequence: int) -> BinaryIO:
        """Waits for a service manager to restart the daemon, but starts none: someone may have stopped it."""
        deadline = time.monotonic() + RESUME_LIMIT_S
        while time.monotonic() < deadline:
            time.sleep(0.05)
            try:
                return open_reply(
                    self.home.socket, method, target, body, {**_STREAM, "Last-Event-ID": str(sequence)}
                )
            except (NoDaemon, ConnectionError):
                continue
        raise HotbedError(
            "daemon_lost",
            "The daemon went away. When it next starts, it runs this turn if it was still waiting, "
            "and otherwise closes it as interrupted.",
        )
