"""Drives codex's `app-server` over its pipes, with its default tools and persistence."""

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scripts.bench.agent import CONTEXT_WINDOW, PROMPT, ResidentProgram, Stopwatch, Turn
from scripts.bench.errors import require
from scripts.bench.inbox import Inbox
from scripts.bench.install import installed_codex

_DELTA, _COMPLETED, _REFUSED = b'"item/agentMessage/delta"', b'"turn/completed"', b'"error":{"code"'
# Everything that would reach a server other than the model is off.
_CONFIG = """model = "bench"
model_provider = "scripted"
model_context_window = {window}
tool_output_token_limit = 12_000  # as much as the others keep
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
sandbox_mode = "danger-full-access"  # its quickest, and the benchmark only has it run `cat`

[features]
apps = false
plugins = false
remote_plugin = false
daemon_auto_start = false
daemon_updates = false
in_app_updates = false
api_key_model_discovery = false
model_catalog_lookup = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
supports_websockets = true
"""


class Codex(ResidentProgram):
    def __init__(
        self,
        folder: Path,
        workspace: Path,
        model_url: str,
        variables: Mapping[str, str],
        ca_file: Path | None = None,
    ) -> None:
        super().__init__(workspace)
        self._stderr = folder / "stderr"
        trust = {"CODEX_CA_CERTIFICATE": str(ca_file)} if ca_file else {}
        self._variables = {"HOME": str(folder), **trust, **variables}
        self.command_ms = 0.0  # that the last turn's commands ran for, by its own count
        self._requests = 0
        self._thread = ""
        (folder / ".codex").mkdir()
        (folder / ".codex" / "config.toml").write_text(_CONFIG.format(window=CONTEXT_WINDOW, url=model_url))

    def start(self) -> None:
        with self._stderr.open("ab") as stderr:
            self._process = subprocess.Popen(
                [installed_codex(), "app-server"],
                cwd=self.workspace,
                env=self._variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )
        assert self._process.stdin and self._process.stdout
        self._commands = self._process.stdin.fileno()
        self._inbox = Inbox(self._process.stdout.fileno(), "codex")
        self._ask("initialize", {"clientInfo": {"name": "bench", "version": "1"}})
        os.write(self._commands, b'{"method":"initialized"}\n')
        if self._thread:
            self._ask("thread/resume", {"threadId": self._thread})
        else:
            self._new_thread()

    def turn(self, *, in_new_session: bool = False) -> Turn:
        stopwatch = Stopwatch()
        if in_new_session:
            self._new_thread()
        self._send("turn/start", {"threadId": self._thread, "input": [{"type": "text", "text": PROMPT}]})
        self._inbox.wait_for(_DELTA, _COMPLETED, _REFUSED)
        first_text_ms = stopwatch.ms()
        stream = self._inbox.take(self._inbox.wait_for(_COMPLETED, _REFUSED)) + self._inbox.take_through(
            b"\n"
        )
        total_ms, messages = stopwatch.ms(), [json.loads(line) for line in stream.splitlines()]
        self.command_ms = _command_ms(messages)
        return Turn(first_text_ms, total_ms, _text_of_clean_turn(messages))

    def _new_thread(self) -> None:
        self._thread = self._ask("thread/start", {"cwd": str(self.workspace)})["thread"]["id"]

    def _send(self, method: str, params: object) -> None:
        self._requests += 1
        request = {"id": self._requests, "method": method, "params": params}
        os.write(self._commands, json.dumps(request).encode() + b"\n")

    def _ask(self, method: str, params: object) -> Any:
        self._send(method, params)
        while (reply := json.loads(self._inbox.take_through(b"\n"))).get("id") != self._requests:
            pass
        require("result" in reply, f"codex refused: {reply}")
        return reply["result"]


def _command_ms(messages: list[Any]) -> float:
    items = (message["params"]["item"] for message in messages if message.get("method") == "item/completed")
    commands = [item for item in items if item["type"] == "commandExecution"]
    failed = [command for command in commands if command["exitCode"] != 0]
    require(not failed, f"a command failed in codex: {failed[:1]}")
    return float(sum(command["durationMs"] or 0 for command in commands))


def _text_of_clean_turn(messages: list[Any]) -> str:
    status = messages[-1].get("params", {}).get("turn", {}).get("status")
    require(status == "completed", f"codex ended with {messages[-1]}")
    return "".join(m["params"]["delta"] for m in messages if m.get("method") == "item/agentMessage/delta")
