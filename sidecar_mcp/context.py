"""What every part of the sidecar draws on: the way up to the supervisor, the cache and the log."""

import asyncio
import contextvars
import logging
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from mcp.client.oauth import Challenge

from cache.catalogue import Catalogues
from hotbed.content.redaction import SHORTEST_SECRET, redact
from hotbed.content.text import well_formed
from hotbed.processes.reaper import Reaper
from hotbed.protocol.frames import ChannelFrame, Log
from hotbed.protocol.sidecar import COUNTERS
from hotbed.settings.home import Home
from hotbed.settings.sources import Source

T = TypeVar("T")
_LINES_A_MINUTE = 100
_LINE_CHARACTERS = 1_000


class SidecarContext:
    def __init__(
        self, home: Home, send: Callable[[ChannelFrame], None], on_change: Callable[[], None]
    ) -> None:
        self.home, self.send, self.on_change = home, send, on_change
        self.cache = Catalogues(home.catalogues)
        self.reaper = Reaper()
        self.counters = Counter(dict.fromkeys(COUNTERS, 0))
        self.challenges: dict[str, Challenge] = {}  # by URL: the further scopes that its next login asks for
        self._secrets: set[str] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._lines, self._minute = Counter[str](), 0
        logging.basicConfig(handlers=[_LibraryLogHandler(self)], level=logging.WARNING)

    def conceal(self, sources: Iterable[Source]) -> None:
        """Stricter than a turn is with results: a short secret counts, and so does a whole URL."""
        found = (text for source in sources for text in (*source.secrets, source.address.url))
        self._secrets = {text for text in found if len(text) >= SHORTEST_SECRET}

    def redact(self, text: str) -> str:
        return well_formed(redact(text, self._secrets)[:_LINE_CHARACTERS])

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = f" ({error.__cause__})" if error.__cause__ and str(error.__cause__) not in str(error) else ""
        return self.redact(f"{str(error) or type(error).__name__}{cause}")

    def log(self, event: str, server: str, text: str) -> None:
        """At a bounded rate for each kind of line from each server."""
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._lines, self._minute = Counter(), minute
        self._lines[stream := f"{event} {server}"] += 1
        if (count := self._lines[stream]) <= _LINES_A_MINUTE:
            text = self.redact(text) if count < _LINES_A_MINUTE else "(more is skipped for a minute)"
            self.send(
                Log("info" if event == "mcp_stderr" else "warning", event, {"server": server, "text": text})
            )

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that outlives whoever waits for it, and may fail with nobody waiting."""
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()


class _LibraryLogHandler(logging.Handler):
    def __init__(self, context: SidecarContext) -> None:
        super().__init__()
        self._context, self._loop = context, asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        self._loop.call_soon_threadsafe(self._context.log, "mcp_library", record.name, record.getMessage())
