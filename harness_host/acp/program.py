"""The agent's process, and JSON-RPC over its pipes."""

import asyncio
import os
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from harness_host.acp.confinement import open_harness_sandbox, sandboxed_env
from harness_host.acp.json_rpc import AUTH_REQUIRED, Envelope, RpcError
from harness_host.processes import ToolProcesses
from harness_host.supervisor_client import SupervisorClient
from harness_host.tools.base import ToolContext
from hotbed.content.text import load_foreign_json
from hotbed.errors import HotbedError
from hotbed.processes.child import ChildProcess, StdioPipes, stdio_pipes
from hotbed.processes.reaper import describe_exit
from hotbed.protocol.frames import Log, TurnConfig
from hotbed.protocol.pending import PendingRequests
from hotbed.sandbox.sandbox import Sandbox
from hotbed.settings.harnesses import AcpCommand
from hotbed.settings.start_folder import StartFolder, start_folder

T = TypeVar("T")
LINE_LIMIT = 64 << 20
NOISE_LIMIT = 200  # lines in a row
_STDERR_KEPT, _QUOTED = 8192, 500
_LAST_OUTPUT_S = 0.25  # between its output ending and its exit, in either order
_EXIT_WAIT_S = 0.5  # after the end of its input, and again after SIGTERM


class RpcFailure(HotbedError):
    """The agent answered a request with an error."""


class Program:
    def __init__(
        self,
        harness: AcpCommand,
        config: TurnConfig,
        supervisor: SupervisorClient,
        on_message: Callable[[Envelope], None],
    ) -> None:
        self.name = harness.name
        self.pid = 0
        self.sandbox: Sandbox | None = None
        self._on_message = on_message  # requests and notifications
        self.noise = ""  # the last line on its stdout that was not JSON-RPC
        self._harness, self._config, self._supervisor = harness, config, supervisor
        self._loop = asyncio.get_running_loop()
        self.broken: asyncio.Future[HotbedError] = self._loop.create_future()
        self._pending = PendingRequests[Envelope]()
        self._child: ChildProcess | None = None
        self._stderr = b""
        self._stdin: asyncio.WriteTransport | None = None
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self, processes: ToolProcesses, context: ToolContext) -> None:
        private = os.path.join(self._config.state_folder, "harnesses", self.name)
        folder = start_folder(self._config.workspace, private, trusted=self._config.profile.trusted)
        if self._harness.harness.sandbox and not context.policy.is_unrestricted:
            self.sandbox = await open_harness_sandbox(self._harness, context, folder)
        with stdio_pipes() as (ours, theirs):
            child = self._child = self._start_child(context, folder, theirs)
        self.pid = child.pid
        self._stdin, _ = await self._loop.connect_write_pipe(asyncio.Protocol, ours.stdin)
        messages, stderr = await self._reader_of(ours.stdout), await self._reader_of(ours.stderr)
        reading = asyncio.create_task(self._read_messages(messages))
        self._tasks = [reading, asyncio.create_task(self._keep_stderr(stderr))]
        self._tasks.append(asyncio.create_task(self._notice_end(child, reading)))
        await processes.announced(self.pid)

    async def request(self, method: str, params: object, returns: type[T]) -> T:
        number, answered = self._pending.add()
        self.send(id=number, method=method, params=params)
        either: list[asyncio.Future[Any]] = [answered, self.broken]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not answered.done():
            raise self.broken.result()
        if error := answered.result().error:
            raise self._rpc_failure(method, error)
        try:
            return msgspec.convert(answered.result().result, returns)
        except msgspec.ValidationError as mismatch:
            problem = f"gave an answer to {method} that is not ACP: {mismatch}."
            raise self.failure("harness_protocol", problem) from None

    def send(self, **fields: object) -> None:
        if self._stdin is not None and not self._stdin.is_closing():
            self._stdin.write(msgspec.json.encode({"jsonrpc": "2.0", **fields}) + b"\n")

    def failure(self, kind: str, what: str) -> HotbedError:
        """With what it last printed, which is usually the cause."""
        printed = {"stdout, which is not ACP": self.noise, "stderr": self._stderr_text()[-_QUOTED:]}
        quotes = [f" Its {where}: {text!r}" for where, text in printed.items() if text]
        return HotbedError(kind, f"The harness {self.name} {what}{''.join(quotes)}")

    async def close(self) -> None:
        """Give it time to save its session, since the next turn's agent starts as soon as this one ends."""
        if self._stdin is not None:
            self._stdin.close()
        if self._child is not None:
            await self._child.stop(_EXIT_WAIT_S, after_s=_EXIT_WAIT_S)
        if self._stderr:
            self._supervisor.send(Log("info", "harness_stderr", {"output": self._stderr_text()}))
        self.kill()

    def kill(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._child is not None:
            self._child.kill()
        if self.sandbox is not None:
            self.sandbox.close()

    def _start_child(self, context: ToolContext, place: StartFolder, pipes: StdioPipes) -> ChildProcess:
        program, *arguments = self._harness.harness.command
        start = self.sandbox.start if self.sandbox else context.processes.start
        try:
            folder = place.prepare()
            env = (sandboxed_env(self._harness, context) if self.sandbox else self._harness.env) | {
                "PWD": folder
            }
            found = self._harness.program()
            if found is None:
                raise FileNotFoundError("it is not on the caller's PATH")
            return start([found, *arguments], cwd=folder, env=env, **pipes._asdict())
        except (OSError, ValueError) as error:
            advice = self._harness.install_advice()
            raise self.failure("harness_not_started", f"cannot run {program!r}: {error}. {advice}") from None

    async def _reader_of(self, pipe: object) -> asyncio.StreamReader:
        reader = asyncio.StreamReader(LINE_LIMIT)
        await self._loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
        return reader

    async def _read_messages(self, reader: asyncio.StreamReader) -> None:
        noisy = 0
        while noisy <= NOISE_LIMIT:
            try:
                line = await reader.readline()
            except ValueError:
                return self._break("harness_protocol", f"sent a line of over {LINE_LIMIT} bytes.")
            if not line:
                return None
            noisy = 0 if self.receive_line(line) else noisy + 1
            if self._supervisor.channel.blocked:
                await self._supervisor.channel.drained()
        return self._break("harness_protocol", f"printed over {NOISE_LIMIT} lines that are not ACP.")

    def receive_line(self, line: bytes) -> bool:
        """Returns whether the line was a message."""
        text = line.decode("utf-8-sig", "replace")
        try:
            message = msgspec.convert(load_foreign_json(text), Envelope)
        except (ValueError, msgspec.ValidationError):
            self.noise = self._config.profile.redact(text).strip()[:_QUOTED] or self.noise
            return False
        if message.method:
            try:
                self._on_message(message)
            except (msgspec.ValidationError, HotbedError) as error:
                self._break("harness_protocol", f"sent a {message.method!r} that cannot be used: {error}.")
        else:
            self._pending.answer(message.id, message)
        return True

    async def _keep_stderr(self, reader: asyncio.StreamReader) -> None:
        while output := await reader.read(1 << 16):
            self._stderr = (self._stderr + output)[-_STDERR_KEPT:]

    def _stderr_text(self) -> str:
        text = self._stderr.decode(errors="replace")
        if len(self._stderr) == _STDERR_KEPT:  # the cut may have gone through a key
            text = text.partition("\n")[2] or text[-_QUOTED * 4 :]
        return self._config.profile.redact(text).strip()

    async def _notice_end(self, child: ChildProcess, reading: asyncio.Task[None]) -> None:
        both: list[asyncio.Future[Any]] = [reading, child.exited]
        await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([*both, self._tasks[1]], timeout=_LAST_OUTPUT_S)
        if reading.done() and (error := reading.exception()):
            self._supervisor.log_error("harness_crashed", error)
        how = "closed its output" if child.status is None else describe_exit(child.status)
        self._break("harness_died", f"{how} before it had answered.")

    def _break(self, kind: str, what: str) -> None:
        if not self.broken.done():
            self.broken.set_result(self.failure(kind, what))

    def _rpc_failure(self, method: str, error: RpcError) -> RpcFailure:
        detail = f" {msgspec.json.encode(error.data).decode()}" if error.data else ""
        said = self._config.profile.redact(error.message + detail)[: _QUOTED * 4]
        problem = f"The harness {self.name} refused {method}: {said}"
        if error.code == AUTH_REQUIRED:
            return RpcFailure("harness_login", f"{problem}. Log in with its own command, or export its key.")
        return RpcFailure("harness_refused", problem)
