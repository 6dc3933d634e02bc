"""Many clients of one daemon at once."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, chdir
from pathlib import Path
from typing import Any

import aiohttp

from scripts.bench.agent import Stopwatch
from scripts.bench.daemon import Daemon
from scripts.bench.errors import require

_STREAM = {"Accept": "text/event-stream"}
_PROBE_EVERY_S = 0.05


class Crowd:
    def __init__(self, http: aiohttp.ClientSession, workspace: Path) -> None:
        self._http, self._workspace = http, workspace
        self.health_ms: list[float] = []
        self.unhealthy = 0

    async def session(self) -> str:
        async with self._http.post("/v1/sessions", json={"workspace": str(self._workspace)}) as reply:
            require(reply.status == 201, await reply.text())
            return str((await reply.json())["session_id"])

    async def turn(self, session: str, text: str) -> str | None:
        """The answer, or None if the turn did not succeed."""
        async with self._http.post(
            f"/v1/sessions/{session}/turns", json={"text": text}, headers=_STREAM
        ) as reply:
            return _answer(await reply.read())

    async def events(
        self, method: str, path: str, body: object = None, after: int = 0
    ) -> list[dict[str, Any]]:
        """Until the stream ends."""
        headers = _STREAM | {"Last-Event-ID": str(after)}
        async with self._http.request(method, path, json=body, headers=headers) as reply:
            require(reply.status == 200, f"a stream was refused with {reply.status}")
            return _events_in(await reply.read())

    async def submit(self, session: str, text: str, **fields: object) -> aiohttp.ClientResponse:
        async with self._http.post(f"/v1/sessions/{session}/turns", json={"text": text, **fields}) as reply:
            await reply.read()
            return reply

    async def wait_until_done(self) -> None:
        while True:
            async with self._http.get("/v1/status") as reply:
                if not any((await reply.json())["queue"].values()):
                    return
            await asyncio.sleep(0.5)

    async def probe_health(self) -> None:
        while True:
            stopwatch = Stopwatch()
            async with self._http.get("/healthz") as reply:
                self.unhealthy += reply.status != 200
            self.health_ms.append(stopwatch.ms())
            await asyncio.sleep(_PROBE_EVERY_S)


@asynccontextmanager
async def crowd_at(daemon: Daemon) -> AsyncIterator[Crowd]:
    with chdir(daemon.home.state):  # the whole path may be too long for a socket address
        connector = aiohttp.UnixConnector(Path(daemon.home.socket).name, limit=0)
        async with aiohttp.ClientSession("http://hotbed", connector=connector) as http:
            yield Crowd(http, daemon.workspace)


def _events_in(stream: bytes) -> list[dict[str, Any]]:
    return [json.loads(line[5:]) for line in stream.splitlines() if line.startswith(b"data:")]


def _answer(stream: bytes) -> str | None:
    events = _events_in(stream)
    if not events or events[-1]["payload"].get("status") != "success":
        return None
    return "".join(event["payload"]["delta"] for event in events if event["event_type"] == "output_delta")
