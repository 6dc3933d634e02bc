"""One case's surroundings: a model, a workspace and fresh homes, all removed afterwards."""

import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TypeVar

from hotbed.settings.profile import Api
from scripts.bench.agent import Agent, Stopwatch
from scripts.bench.codex import Codex
from scripts.bench.connection import Connection, encode_request
from scripts.bench.daemon import Daemon
from scripts.bench.install import BENCH, THIS_BUILD, Build
from scripts.bench.instant_model import MARK, instant_model
from scripts.bench.opencode import Opencode
from scripts.bench.pi import MODEL, Pi

AnyAgent = TypeVar("AnyAgent", bound=Agent)
_INHERITED = ("PATH", "LANG", "TMPDIR")  # no keys, proxies or settings of the caller's


class Rig:
    def __init__(self, turns: int, baseline: Build | None, stack: ExitStack) -> None:
        self.turns, self.baseline = turns, baseline
        self._stack = stack
        self._variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        BENCH.mkdir(exist_ok=True)
        # State stays on the checkout's disk, since a sync costs nothing where the temp folder is in memory.
        self._state = stack.enter_context(tempfile.TemporaryDirectory(prefix="run-", dir=BENCH))
        # The workspace stays out of the checkout, whose git state and instructions both sides would read.
        self.workspace = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        self.model = stack.enter_context(instant_model())

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="", dir=self._state))

    def hotbed(self, **settings: str) -> Daemon:
        return self.hotbed_of(THIS_BUILD, settings)

    def hotbed_on(
        self, api: Api, model_url: str = "", ca_file: Path | None = None, **settings: str
    ) -> Daemon:
        """As it is with that API's own vendor."""
        url = model_url or self.model.url
        trust = {"SSL_CERT_FILE": str(ca_file)} if ca_file else {}
        daemon = self.hotbed(SCRIPTED_BASE_URL=f"{url}/v1", **trust, **settings)
        config = Path(daemon.home.config_file)
        config.parent.mkdir(mode=0o700, exist_ok=True)
        continuation = "" if api == "openai" else "continuation = true"
        compress = 'compress = "gzip"' if api == "anthropic" else ""
        config.write_text(f'[providers.scripted]\napi = "{api}"\n{continuation}\n{compress}\n')
        return daemon

    def hotbed_of(self, build: Build, settings: Mapping[str, str]) -> Daemon:
        variables = {**self._variables, **settings}
        return self._owned(Daemon(self.folder(), self.workspace, self.model.url, variables, build))

    def pi(
        self, model_url: str = "", ca_file: Path | None = None, api: Api = "openai", model: str = MODEL
    ) -> Pi:
        variables = self._variables | ({"NODE_EXTRA_CA_CERTS": str(ca_file)} if ca_file else {})
        return self._owned(
            Pi(self.folder(), self.workspace, model_url or self.model.url, variables, api, model)
        )

    def codex(self, model_url: str = "", ca_file: Path | None = None) -> Codex:
        url = model_url or self.model.url
        return self._owned(Codex(self.folder(), self.workspace, url, self._variables, ca_file))

    def opencode(
        self, model_url: str = "", ca_file: Path | None = None, *, snapshot: bool = True
    ) -> Opencode:
        url = model_url or self.model.url
        return self._owned(
            Opencode(self.folder(), self.workspace, url, self._variables, ca_file, snapshot=snapshot)
        )

    def floor(self, request_bytes: int) -> Callable[[], float]:
        """Times bare HTTP to the model, which no agent can beat."""
        tcp = socket.create_connection(("127.0.0.1", self.model.port))
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = self._stack.enter_context(closing(Connection(tcp, "the model")))
        request = encode_request("POST", "/v1/chat/completions", b" " * request_bytes)

        def first_text_ms() -> float:
            stopwatch = Stopwatch()
            connection.start(request, until=MARK.encode())
            elapsed = stopwatch.ms()
            connection.finish()
            return elapsed

        return first_text_ms

    def _owned(self, agent: AnyAgent) -> AnyAgent:
        self._stack.callback(agent.stop)
        return agent


@contextmanager
def open_rig(turns: int, baseline: Build | None) -> Iterator[Rig]:
    with ExitStack() as stack:
        yield Rig(turns, baseline, stack)


def started(agent: AnyAgent) -> AnyAgent:
    agent.start()
    return agent
