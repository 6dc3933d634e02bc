"""Drives pi, resident over its RPC pipes or once with `-p`, with its default tools and persistence."""

import json
import os
import subprocess
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from hotbed.settings.profile import Api
from scripts.bench.agent import (
    CONTEXT_WINDOW,
    PROMPT,
    ResidentProgram,
    Stopwatch,
    Turn,
    exec_to_first_text,
)
from scripts.bench.errors import require
from scripts.bench.inbox import Inbox
from scripts.bench.install import installed_pi

PROVIDER, MODEL = "scripted", "bench"
# pi has a WebSocket only for ChatGPT's own service, so on the Responses API it uploads.
_APIS = {
    "openai": "openai-completions",
    "openai-responses": "openai-responses",
    "anthropic": "anthropic-messages",
}
# What it uses with Anthropic's own address and its newest models.
_AT_ANTHROPIC = {
    "supportsMessageThreads": True,
    "supportsMidConvoSystemMessages": True,
    "supportsMidConvoToolChanges": True,
}
_PROMPT_COMMAND = json.dumps({"type": "prompt", "message": PROMPT}).encode() + b"\n"
_FOLLOW_UP_COMMAND = json.dumps({"type": "follow_up", "message": PROMPT}).encode() + b"\n"
_SETTLED = b'"agent_settled"'


class Pi(ResidentProgram):
    def __init__(
        self,
        folder: Path,
        workspace: Path,
        model_url: str,
        variables: Mapping[str, str],
        api: Api = "openai",
        model: str = MODEL,
    ) -> None:
        super().__init__(workspace)
        self.api = _APIS[api]  # in its own words
        self.session_file = folder / "session.jsonl"  # what `start` resumes
        self.variables = {"HOME": str(folder), "PI_OFFLINE": "1", **variables}
        self.command: list[str | Path] = [*installed_pi(), "--provider", PROVIDER, "--model", model]
        self.mcp_file = folder / ".pi" / "agent" / "mcp.json"
        self.declare_model = partial(
            _declare_model, self.mcp_file.with_name("models.json"), model_url, api, model
        )
        self.declare_model(CONTEXT_WINDOW)

    def give_program(self, program: Path) -> None:
        self.variables["PATH"] += f"{os.pathsep}{program.parent}"

    def start(self) -> None:
        self._process = subprocess.Popen(
            [*self.command, "--mode", "rpc", "--session", self.session_file],
            cwd=self.workspace,
            env=self.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._process.stdin and self._process.stdout
        self._commands = self._process.stdin.fileno()
        self._inbox = Inbox(self._process.stdout.fileno(), "pi")
        self._ask("get_state")

    def turn(self, *, in_new_session: bool = False) -> Turn:
        stopwatch = Stopwatch()
        if in_new_session:
            self._ask("new_session")
        os.write(self._commands, _PROMPT_COMMAND)
        self._inbox.wait_for(b'"text_delta"', _SETTLED, b'"success":false')
        first_text_ms = stopwatch.ms()
        stream = self._take_line_with(_SETTLED)
        return Turn(first_text_ms, stopwatch.ms(), _text_of_clean_turn(stream))

    def two_turns(self) -> None:
        """The second is queued while the first streams."""
        os.write(self._commands, _PROMPT_COMMAND)
        self._inbox.wait_for(b'"text_delta"', _SETTLED, b'"success":false')
        os.write(self._commands, _FOLLOW_UP_COMMAND)
        _text_of_clean_turn(self._take_line_with(_SETTLED))

    def run_command(self) -> float:
        return exec_to_first_text([*self.command, "-p", PROMPT], self.workspace, self.variables)

    def _ask(self, command: str) -> None:
        os.write(self._commands, b'{"type":"%b"}\n' % command.encode())
        self._take_line_with(b'"command":"%b","success":true' % command.encode())

    def _take_line_with(self, marker: bytes) -> bytes:
        """Everything up to the end of the line that holds the marker."""
        taken = self._inbox.take(self._inbox.wait_for(marker, b'"success":false'))
        taken += self._inbox.take_through(b"\n")
        require(marker in taken, f"pi refused: {taken[-500:]!r}")
        return taken


def _declare_model(path: Path, model_url: str, api: Api, name: str, context_window: int) -> None:
    model: dict[str, object] = {"id": name, "contextWindow": context_window}
    if api == "anthropic":
        model["compat"] = _AT_ANTHROPIC
    url = model_url if api == "anthropic" else f"{model_url}/v1"
    provider = {"baseUrl": url, "api": _APIS[api], "apiKey": "unused", "models": [model]}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"providers": {PROVIDER: provider}}))


def _text_of_clean_turn(stream: bytes) -> str:
    events = [json.loads(line) for line in stream.splitlines()]
    last = [event["message"] for event in events if event["type"] == "message_end"][-1]
    require(last.get("stopReason") == "stop", f"pi ended with {last}")
    failed = [event for event in events if event.get("isError")]
    require(not failed, f"a call failed in pi: {failed[:1]}")
    updates = (event["assistantMessageEvent"] for event in events if event["type"] == "message_update")
    return "".join(update["delta"] for update in updates if update["type"] == "text_delta")
