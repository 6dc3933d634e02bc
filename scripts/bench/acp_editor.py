"""Drives an ACP agent as an editor would. JSON-RPC by hand, so that no side pays for a client library."""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scripts.bench.agent import end
from scripts.bench.errors import require
from scripts.bench.inbox import Inbox


class AcpEditor:
    def __init__(self, requests: int, inbox: Inbox) -> None:
        self._requests, self.inbox = requests, inbox
        self.updates = 0  # that have come since the last request

    def ask(self, method: str, **params: object) -> dict[str, Any]:
        self.send(encoded_request(method, **params))
        return self.result()

    def send(self, request: bytes) -> None:
        self.updates = 0
        os.write(self._requests, request)

    def result(self) -> dict[str, Any]:
        while "id" not in (message := json.loads(self.inbox.take_through(b"\n"))):
            self.updates += 1
        require("result" in message, f"the agent refused: {message}")
        return dict(message["result"] or {})


@contextmanager
def editor_of(command: Sequence[str | Path], variables: Mapping[str, str]) -> Iterator[AcpEditor]:
    """Starts the agent, and returns once it has answered `initialize`."""
    agent = subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        assert agent.stdin and agent.stdout
        editor = AcpEditor(agent.stdin.fileno(), Inbox(agent.stdout.fileno(), "the agent"))
        editor.ask("initialize", protocolVersion=1)
        yield editor
    finally:
        end(agent)


def encoded_request(method: str, **params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
