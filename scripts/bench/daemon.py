"""Drives Hotbed as a user would: `hotbed serve`, its HTTP API, `hotbed run` and the `[ttft]` lines."""

import json
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import chdir, suppress
from pathlib import Path

from hotbed.settings.home import Home
from scripts.bench.agent import (
    CONTEXT_WINDOW,
    PROMPT,
    ResidentProgram,
    Stopwatch,
    Turn,
    exec_to_first_text,
)
from scripts.bench.connection import Connection, encode_request
from scripts.bench.errors import BenchError, require
from scripts.bench.install import BENCH, THIS_BUILD, Build

_TURN_BODY = json.dumps({"text": PROMPT}).encode()


class Daemon(ResidentProgram):
    def __init__(
        self,
        folder: Path,
        workspace: Path,
        model_url: str,
        variables: Mapping[str, str],
        build: Build = THIS_BUILD,
    ) -> None:
        super().__init__(workspace)
        self.folder, self.build = folder, build
        self.home = Home(str(folder / "hotbed"), str(folder / "hotbed"))
        self.session_id = ""
        self.session_fields: dict[str, object] = {}  # for each new session
        self.wrapper: tuple[str, ...] = ()  # a program that execs the daemon
        self._stdout, self._stderr = folder / "stdout", folder / "stderr"
        self._connection: Connection | None = None
        self._variables = {
            "HOME": str(folder),
            "HB_HOME": self.home.state,
            "HB_MODEL": "scripted/bench",
            "HB_CATALOGUE_FILE": str(BENCH / "catalogue.json"),  # a user's is exported once, not at each run
            "HB_CONTEXT_WINDOW": str(CONTEXT_WINDOW),
            "SCRIPTED_BASE_URL": f"{model_url}/v1",
            "OLLAMA_HOST": model_url,
            **variables,
        }

    @property
    def variables(self) -> dict[str, str]:
        return dict(self._variables)

    def start(self) -> None:
        with self._stdout.open("ab") as stdout, self._stderr.open("ab") as stderr:
            self._process = subprocess.Popen(
                [*self.wrapper, self.build.program, "serve"],
                cwd=self.workspace,
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        while self._process.poll() is None:
            with suppress(OSError, BenchError):
                self._connect()
                self.get("/healthz")
                return
            time.sleep(0.01)
        raise BenchError(f"hotbed serve exited: {self._stderr.read_text()[-2000:]}")

    def stop(self) -> None:
        self._disconnect()
        super().stop()

    def get(self, path: str) -> bytes:
        assert self._connection
        return self._connection.ask(encode_request("GET", path))

    def post(self, path: str) -> bytes:
        assert self._connection
        return self._connection.ask(encode_request("POST", path))

    def new_session(self) -> None:
        assert self._connection
        body = json.dumps({"workspace": str(self.workspace), **self.session_fields}).encode()
        created = self._connection.ask(encode_request("POST", "/v1/sessions", body))
        self.session_id = json.loads(created)["session_id"]

    def turn(self, *, in_new_session: bool = False) -> Turn:
        assert self._connection
        stopwatch = Stopwatch()
        if in_new_session or not self.session_id:
            self.new_session()
        request = encode_request(
            "POST", f"/v1/sessions/{self.session_id}/turns", _TURN_BODY, "text/event-stream"
        )
        self._connection.start(request, until=b'"output_delta"')
        first_text_ms = stopwatch.ms()
        stream = self._connection.finish()
        return Turn(first_text_ms, stopwatch.ms(), _text_of_clean_turn(stream))

    def two_turns(self) -> None:
        """The second is queued while the first streams."""
        assert self._connection
        turns = f"/v1/sessions/{self.session_id}/turns"
        self._connection.ask(encode_request("POST", turns, _TURN_BODY))
        _text_of_clean_turn(
            self._connection.ask(encode_request("POST", turns, _TURN_BODY, "text/event-stream"))
        )

    def prewarm(self) -> None:
        self.post(f"/v1/sessions/{self.session_id}/prewarm")

    def type_for(self, seconds: float) -> None:
        """As the chat does at the first key. Its later hints, seconds apart, only renew that one."""
        self.prewarm()
        time.sleep(seconds)

    def run_command(self) -> float:
        return exec_to_first_text([self.build.program, "run", PROMPT], self.workspace, self._variables)

    def run_command_and_stop(self) -> float:
        """With no daemon up, so that the command starts one."""
        try:
            return self.run_command()
        finally:
            subprocess.run([self.build.program, "stop"], env=self._variables, capture_output=True, check=True)

    def ttft_lines(self) -> list[str]:
        return [line for line in self._stdout.read_text().splitlines() if line.startswith("[ttft]")]

    def _connect(self) -> None:
        self._disconnect()
        unix = socket.socket(socket.AF_UNIX)
        self._connection = Connection(unix, "Hotbed")
        with chdir(self.home.state):  # the whole path may be too long for a socket address
            unix.connect(Path(self.home.socket).name)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()


def _text_of_clean_turn(stream: bytes) -> str:
    events = [json.loads(line[5:]) for line in stream.splitlines() if line.startswith(b"data:")]
    require(events and events[-1]["payload"].get("status") == "success", f"Hotbed ended with {events[-1:]}")
    failed = [
        event for event in events if event["event_type"] == "tool_call" and event["payload"].get("error")
    ]
    require(not failed, f"a call failed in Hotbed: {failed[:1]}")
    return "".join(event["payload"]["delta"] for event in events if event["event_type"] == "output_delta")
