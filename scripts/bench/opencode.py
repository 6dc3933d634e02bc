"""Drives `opencode serve` over HTTP, with its default tools and persistence."""

import json
import socket
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from scripts.bench.agent import CONTEXT_WINDOW, PROMPT, ResidentProgram, Stopwatch, Turn, end
from scripts.bench.connection import Connection, encode_request
from scripts.bench.errors import require
from scripts.bench.inbox import Inbox
from scripts.bench.install import installed_opencode

_PROMPT_BODY = json.dumps({"parts": [{"type": "text", "text": PROMPT}]}).encode()
_DELTA, _IDLE = b'"message.part.delta"', b'"session.idle"'
_SWITCHED_OFF = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")


def offline_home(folder: Path, model_url: str, **settings: object) -> dict[str, str]:
    """Sets opencode up in that folder to talk to the model and nothing else. Returns its variables."""
    provider = {
        "npm": "@ai-sdk/openai-compatible",  # built in
        "options": {"baseURL": f"{model_url}/v1", "apiKey": "unused"},
        "models": {"bench": {"limit": {"context": CONTEXT_WINDOW, "output": 32_000}}},
    }
    config = {
        "model": "scripted/bench",
        "provider": {"scripted": provider},
        "enabled_providers": ["scripted"],
        "autoupdate": False,
        "share": "disabled",
        "agent": {"title": {"disable": True}},  # no other side spends a request on one
        **settings,
    }
    place = folder / ".config" / "opencode"
    # It installs its plugin SDK into the config folder, unless these say that it is there.
    (place / "node_modules").mkdir(parents=True)
    locked = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    (place / "package-lock.json").write_text(json.dumps(locked))
    (place / "opencode.json").write_text(json.dumps(config))
    return {"HOME": str(folder), "OPENCODE_PURE": "1"} | {f"OPENCODE_DISABLE_{n}": "1" for n in _SWITCHED_OFF}


class Opencode(ResidentProgram):
    def __init__(
        self,
        folder: Path,
        workspace: Path,
        model_url: str,
        variables: Mapping[str, str],
        ca_file: Path | None = None,
        *,
        snapshot: bool = True,
    ) -> None:
        super().__init__(workspace)
        self._open = ExitStack()
        self._stderr = folder / "stderr"
        trust = {"NODE_EXTRA_CA_CERTS": str(ca_file)} if ca_file else {}
        self._variables = {**offline_home(folder, model_url, snapshot=snapshot), **trust, **variables}

    def start(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:  # its own `--port 0` prefers the default port
            self._port: int = free.getsockname()[1]
        with self._stderr.open("ab") as stderr:
            self._process = subprocess.Popen(
                [installed_opencode(), "serve", "--hostname", "127.0.0.1", "--port", str(self._port)],
                cwd=self.workspace,
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )
        self._open.callback(end, self._process)
        assert self._process.stdout
        Inbox(self._process.stdout.fileno(), "opencode").take_through(b"http://127.0.0.1:%d" % self._port)
        events = self._open.enter_context(self._connect())
        events.sendall(encode_request("GET", "/event", accept="text/event-stream"))
        self._events = Inbox(events.fileno(), "opencode")
        self._events.take_through(b'"server.connected"')
        with closing(Connection(self._connect(), "opencode")) as connection:
            self._new_session(connection)

    def stop(self) -> None:
        self._open.close()

    def turn(self, *, in_new_session: bool = False) -> Turn:
        # Connected before the clock starts, and anew each time, since it closes idle connections.
        with closing(Connection(tcp := self._connect(), "opencode")) as connection:
            stopwatch = Stopwatch()
            if in_new_session:
                self._new_session(connection)
            tcp.sendall(encode_request("POST", f"/session/{self._session}/message", _PROMPT_BODY))
            self._events.wait_for(_DELTA, _IDLE)
            first_text_ms = stopwatch.ms()
            streamed = self._events.take_through(_IDLE)
            reply = json.loads(connection.ask(b""))
            total_ms = stopwatch.ms()
        self._prompt_id = reply["info"].get("parentID")
        require(_DELTA in streamed and reply["info"].get("finish") == "stop", f"opencode ended with {reply}")
        return Turn(
            first_text_ms, total_ms, "".join(p["text"] for p in reply["parts"] if p["type"] == "text")
        )

    def revert(self) -> None:
        """Its undo of the latest turn."""
        body = json.dumps({"messageID": self._prompt_id}).encode()
        with closing(Connection(self._connect(), "opencode")) as connection:
            connection.ask(encode_request("POST", f"/session/{self._session}/revert", body))

    def _new_session(self, connection: Connection) -> None:
        self._session = json.loads(connection.ask(encode_request("POST", "/session", b"{}")))["id"]

    def _connect(self) -> socket.socket:
        tcp = socket.create_connection(("127.0.0.1", self._port))
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return tcp
