"""An upgrade in place under steady load, while a long turn runs."""

import asyncio
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import aiohttp

import hotbed
from hotbed.scripted import Reply
from scripts.bench.agent import Stopwatch
from scripts.bench.crowd import Crowd, crowd_at
from scripts.bench.daemon import Daemon
from scripts.bench.errors import BenchError, require
from scripts.bench.instant_model import instant_model
from scripts.bench.rig import Rig, started
from scripts.bench.scoreboard import Line, Row, figure, none_of

_STEPS, _UPGRADE_AT_STEP = 1000, 500
_CLIENTS, _THINKING_S = 4, 0.25
_LONGEST_MS = 2000
_PACKAGES = ("hotbed", "supervisor", "runner", "harness_host", "sidecar_mcp", "cache")


def under_load(rig: Rig) -> Iterator[Line]:
    """The daemon runs from a copy of the code, whose build id changes as it would with `pip install`."""
    installed, marks = rig.folder(), rig.workspace / "marks"
    for package in _PACKAGES:
        shutil.copytree(Path(hotbed.__file__).parents[1] / package, installed / package)
    marks.touch()
    daemon = started(rig.hotbed(PYTHONPATH=str(installed)))
    with instant_model() as own_model:
        commands = (f"echo {step} >> marks; sleep 0.005" for step in range(_STEPS))
        own_model.script([Reply(calls=[("bash", {"command": command})]) for command in commands])
        load = _Load(daemon, installed, marks)
        asyncio.run(load.run(own_model.url))
    longest = max(load.waits_ms)
    yield none_of("Upgrade: refused or lost prompts", load.lost, f"of {len(load.waits_ms)}")
    is_whole = marks.read_text().split() == [str(step) for step in range(_STEPS)]
    yield none_of("Upgrade: long turns not run exactly once", int(not is_whole))
    usual = f"median {figure(median(load.waits_ms))}"
    yield Row(
        "Upgrade: longest wait for an answer", figure(longest), usual, "", "under 2 s", longest < _LONGEST_MS
    )


class _Load:
    def __init__(self, daemon: Daemon, installed: Path, marks: Path) -> None:
        self._daemon, self._installed, self._marks = daemon, installed, marks
        self.waits_ms: list[float] = []
        self.lost = 0

    async def run(self, own_model_url: str) -> None:
        async with crowd_at(self._daemon) as crowd:
            body = {"env": {"SCRIPTED_BASE_URL": f"{own_model_url}/v1"}, "settings": {"max_steps": 0}}
            long_turn = asyncio.create_task(self._turn(crowd, await crowd.session(), body))
            clients = [self._prompt_steadily(crowd, number, long_turn) for number in range(_CLIENTS)]
            await asyncio.gather(*clients, self._upgrade(long_turn))
            require(
                any(event["event_type"] == "run_resumed" for event in await long_turn),
                "it was not handed over",
            )

    async def _upgrade(self, long_turn: asyncio.Task[Any]) -> None:
        while self._marks.read_text().count("\n") < _UPGRADE_AT_STEP and not long_turn.done():
            await asyncio.sleep(0.05)
        os.utime(self._installed / "hotbed/__init__.py")
        daemon = self._daemon
        restart = await asyncio.create_subprocess_exec(
            daemon.build.program, "restart", env=daemon.variables, stderr=asyncio.subprocess.PIPE
        )
        said = (await restart.communicate())[1].decode()
        require(restart.returncode == 0 and "warning" not in said, said)

    async def _prompt_steadily(self, crowd: Crowd, number: int, long_turn: asyncio.Task[Any]) -> None:
        session = await crowd.session()
        await asyncio.sleep(_THINKING_S * number / _CLIENTS)
        while not long_turn.done():
            stopwatch = Stopwatch()
            try:
                await self._turn(crowd, session, {})
            except (BenchError, aiohttp.ClientError):
                self.lost += 1
            self.waits_ms.append(stopwatch.ms())
            await asyncio.sleep(_THINKING_S)

    async def _turn(self, crowd: Crowd, session: str, body: dict[str, Any]) -> list[dict[str, Any]]:
        """As a plain HTTP client: it sends nothing twice, and resumes a stream that ends early."""
        turns = f"/v1/sessions/{session}/turns"
        events = await crowd.events("POST", turns, {"text": "Work.", **body})
        while events and events[-1]["event_type"] not in ("run_completed", "run_failed"):
            last = events[-1]
            events += await crowd.events("GET", f"{turns}/{last['input_id']}/events", after=last["sequence"])
        require(events and events[-1]["payload"].get("status") == "success", json.dumps(events[-1:]))
        return events
