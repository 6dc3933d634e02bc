"""The daemon's API as plain calls, for commands that run no turn."""

import functools
import os
from collections.abc import Mapping

from hotbed.client.connection import Document, encoded, quoted
from hotbed.client.link import Link
from hotbed.client.waiting import Blocking, finish
from hotbed.settings.home import Home


@functools.lru_cache(64)
def session_path(session_id: str, *rest: str) -> str:
    return "/".join(["/v1/sessions", *map(quoted, (session_id, *rest))])


def query(**values: object) -> str:
    return "?" + "&".join(f"{name}={quoted(value)}" for name, value in values.items() if value is not None)


def caller(settings: Mapping[str, object], env: Mapping[str, str] = os.environ) -> Document:
    """What makes the daemon run a turn as this process would."""
    return {"env": dict(env), "settings": {k: v for k, v in settings.items() if v is not None}}


class Daemon:
    def __init__(self, *, autostart: bool = True) -> None:
        self.home = Home.from_environment()
        self._link = Link(self.home, Blocking(), autostart=autostart)

    def call(self, method: str, target: str, body: Document | None = None) -> Document:
        return finish(self._link.call(method, target, encoded(body)))

    def is_up(self) -> bool:
        return self._link.is_up()
