"""An agent with its session open: everything that can be done before the prompt arrives."""

import asyncio
from time import monotonic_ns
from typing import Protocol

import msgspec

import hotbed
from harness_host.acp import messages
from harness_host.acp.confinement import context_of
from harness_host.acp.json_rpc import METHOD_NOT_FOUND, Envelope
from harness_host.acp.messages import OfferedCapabilities, PermissionParams, UpdateParams
from harness_host.acp.program import Program, RpcFailure
from harness_host.processes import ToolProcesses
from harness_host.supervisor_client import SupervisorClient
from hotbed.errors import HotbedError
from hotbed.protocol.frames import LoadHarness

CANCELLED = {"outcome": {"outcome": "cancelled"}}
_GREETING = {
    "protocolVersion": messages.VERSION,
    "clientCapabilities": {"session": {"tokenUsage": {}, "notices": {}}},
    "clientInfo": {"name": "hotbed", "version": hotbed.__version__},
}


class PromptListener(Protocol):
    """Either may raise ValidationError or HotbedError, which ends the connection to the agent."""

    def on_update(self, update: dict[str, object]) -> None: ...

    def on_permission(self, request_id: int | str, request: PermissionParams) -> None: ...


class AcpSession:
    def __init__(
        self,
        load: LoadHarness,
        supervisor: SupervisorClient,
        processes: ToolProcesses,
        *,
        aside: bool,
    ) -> None:
        assert load.config.profile.harness is not None
        self.load, self._harness = load, load.config.profile.harness
        self.context = context_of(load.config, processes)
        self.program = Program(self._harness, load.config, supervisor, self._on_message)
        self._banner = ""  # pi's, which can arrive after the prompt has gone
        self.id = ""
        self.resumed = False
        self.warnings: list[str] = []
        self.capabilities = OfferedCapabilities()
        self.initialized_ns = 0
        self._listener: PromptListener | None = None  # before a prompt, updates only replay old turns
        # A fork's log names the session of its source, which must not hear of the fork. Nor may an aside.
        earlier = load.context.agent_session
        own = earlier and earlier.owner == load.config.session_id and not aside
        self._earlier_id = earlier.id if earlier and own else ""
        self.opening = asyncio.create_task(self._open(processes))

    @property
    def failed(self) -> bool:
        return self.program.broken.done() or (self.opening.done() and self.opening.result() is not None)

    async def prompt(self, blocks: list[dict[str, str]], listener: PromptListener) -> messages.Stopped:
        self._listener = listener
        request = {"sessionId": self.id, "prompt": blocks}
        return await self.program.request("session/prompt", request, messages.Stopped)

    def stop_listening(self) -> None:
        self._listener = None

    def discard(self) -> None:
        self.opening.cancel()
        self.program.kill()

    async def _open(self, processes: ToolProcesses) -> HotbedError | None:
        limit_s = self._harness.harness.start_timeout_s
        try:
            async with asyncio.timeout(limit_s):
                await self.program.start(processes, self.context)
                await self._initialize()
                self.resumed = await self._resume()
                self.id = self._earlier_id if self.resumed else await self._create()
                await self._configure()
            return None
        except TimeoutError:
            step = "open a session" if self.initialized_ns else "answer `initialize`"
            advice = "Check that its command starts an ACP agent, or raise `start_timeout_s`."
            failure = self.program.failure("harness_timeout", f"did not {step} in {limit_s:g} s. {advice}")
        except HotbedError as error:
            failure = error
        self.program.kill()
        return failure

    async def _initialize(self) -> None:
        answer = await self.program.request("initialize", _GREETING, messages.Initialized)
        if answer.protocol_version != messages.VERSION:
            problem = f"speaks ACP version {answer.protocol_version}, and Hotbed speaks {messages.VERSION}."
            raise self.program.failure("harness_protocol", problem)
        self.capabilities, self.initialized_ns = (
            answer.agent_capabilities or OfferedCapabilities(),
            monotonic_ns(),
        )

    async def _resume(self) -> bool:
        # `resume` is the quicker of the two, since `load` replays the whole conversation.
        resumes = (self.capabilities.session_capabilities or {}).get("resume") is not None
        if not self._earlier_id or not (resumes or self.capabilities.load_session):
            return False
        method = "session/resume" if resumes else "session/load"
        try:
            await self.program.request(method, {"sessionId": self._earlier_id, **self._place()}, object)
        except RpcFailure as failure:
            if failure.type == "harness_login":
                raise
            self.warnings.append(f"{failure.message}. It goes on in a new session, from a transcript.")
            return False
        return True

    async def _create(self) -> str:
        opened = await self.program.request("session/new", self._place(), messages.Opened)
        match opened.meta:
            case {"piAcp": {"startupInfo": str(banner)}}:
                self._banner = banner
        return opened.session_id

    async def _configure(self) -> None:
        harness, named = self._harness.harness, {"sessionId": self.id}
        for option, value in harness.options.items():
            chosen = {**named, "configId": option, "value": value}
            await self.program.request("session/set_config_option", chosen, object)
        known, ours = self._harness.known, self.load.config.profile.settings.permission_mode
        usual = (self.program.sandbox and known.sandboxed_mode) or known.modes.get(ours)
        if mode := harness.modes.get(ours, usual):
            await self.program.request("session/set_mode", {**named, "modeId": mode}, object)

    def _place(self) -> dict[str, object]:
        place: dict[str, object] = {"cwd": self.load.config.workspace, "mcpServers": []}
        takes_more = (self.capabilities.session_capabilities or {}).get("additionalDirectories") is not None
        if takes_more and (folders := self.load.config.profile.settings.additional_directories):
            place["additionalDirectories"] = folders
        return place

    def _is_banner(self, update: dict[str, object]) -> bool:
        return bool(self._banner) and update.get("content") == {"type": "text", "text": self._banner}

    def _on_message(self, message: Envelope) -> None:
        if message.id is None:
            if message.method == "session/update" and self._listener:
                notice = msgspec.convert(message.params, UpdateParams)
                if notice.session_id == self.id and not self._is_banner(notice.update):
                    self._listener.on_update(notice.update)
        elif message.method != "session/request_permission":
            error = {"code": METHOD_NOT_FOUND, "message": "Method not found"}
            self.program.send(id=message.id, error=error)
        elif self._listener:
            self._listener.on_permission(message.id, msgspec.convert(message.params, PermissionParams))
        else:
            self.program.send(id=message.id, result=CANCELLED)
