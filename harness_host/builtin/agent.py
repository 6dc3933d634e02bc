"""What an agent is, and everything for running it that can be made before its prompt arrives."""

import asyncio
from dataclasses import dataclass

from msgspec.structs import replace

from harness_host.builtin.budget import Meter
from harness_host.builtin.context.conversation import Conversation
from harness_host.builtin.context.mcp_references import referenced
from harness_host.builtin.context.notes import ask_git, ask_git_ahead, compose_note
from harness_host.builtin.prefill import Prefill
from harness_host.model.types import Model, ToolDefinition
from harness_host.reporter import Reporter
from harness_host.supervisor_client import SupervisorClient
from harness_host.tools.base import Tool, ToolContext
from harness_host.tools.mcp.on_demand import directory
from harness_host.tools.mcp.toolset import McpTools
from harness_host.tools.shell import Shell
from harness_host.tools.source import ToolSource
from hotbed.instructions.reader import Reader
from hotbed.protocol.frames import LoadHarness, PromptCompiled
from hotbed.protocol.records import AssistantMessage, Content


@dataclass(frozen=True)
class Agent:
    prompt: str
    tools: tuple[ToolSource, ...]
    model: Model
    fallback_model: Model | None = None  # for when the model is overloaded


class AgentRuntime:
    def __init__(
        self,
        agent: Agent,
        load: LoadHarness,
        tool_context: ToolContext,
        shell: Shell,
        supervisor: SupervisorClient,
        meter: Meter,
    ) -> None:
        self.agent, self.load = agent, load
        self.config, self.profile = load.config, load.config.profile
        self.workspace_prompt = load.workspace_prompt
        self.tool_context, self.shell = tool_context, shell
        self.supervisor, self.meter = supervisor, meter
        self.tools: dict[str, Tool] = {}
        self._mcp = next((source for source in agent.tools if isinstance(source, McpTools)), None)
        tools = self._gather_tools()
        self.conversation = Conversation(
            load.context, agent.model, self.profile.settings, self._system(), tools
        )
        self.prefill = Prefill(self.conversation, supervisor, self._next_note)
        self._connecting: asyncio.Task[None] | None = None
        self._asking_git: asyncio.Task[None] | None = None

    @property
    def arrived_tools(self) -> str:
        """A directory of the tools that came too late for the request's definitions, and their instructions."""
        if not (self._mcp and self._mcp.unlisted):
            return ""
        return f"{directory(self._mcp.arrived(), ())}\n{self._mcp.instructions(late=True)}".strip()

    def with_servers(self, reply: AssistantMessage) -> AssistantMessage:
        """Says how its request offered MCP servers, so that later turns can keep the same definitions."""
        if self._mcp is None:
            return reply
        return replace(reply, late_servers=self._mcp.unlisted, known_servers=self._mcp.known)

    def prime(self) -> None:
        """Start what a prompt would otherwise wait for. One that comes meanwhile joins in."""
        self._connecting = asyncio.create_task(self.conversation.client.connect())
        if self.workspace_prompt.git is None:
            self.learn_git(ahead=True)

    def learn_git(self, *, ahead: bool = False) -> asyncio.Task[None]:
        """`ahead` says that no turn has begun."""
        if self._asking_git is None:
            self._asking_git = asyncio.create_task(self._learn_git(ahead))
        return self._asking_git

    async def discover_tools(self, reporter: Reporter) -> None:
        found = [await source.discover(reporter) for source in self.agent.tools]
        if any(found):
            self.prefill.stop()  # it has other tools
            self.conversation.offer(self._gather_tools(), self._system())

    def reader(self) -> Reader:
        """For instructions that only some turns need, under the same rules as those in the system prompt."""
        context, ceiling = self.tool_context, self.profile.ceiling
        within = ceiling.folders if ceiling else ()
        return Reader(context.workspace, context.home, trusted=self.profile.trusted, within=within)

    def note(self) -> str:
        """What goes ahead of a prompt now."""
        return compose_note(self.workspace_prompt, self.profile.settings, self.arrived_tools)

    async def referenced(self, prompt: Content, reporter: Reporter) -> Content:
        """The MCP prompt and resources that a person's text names. Raises HotbedError."""
        if self._mcp is None:
            return ()
        return await referenced(self._mcp, prompt, self.tool_context, self.conversation.window, reporter)

    def refresh_tools(self) -> None:
        for source in self.agent.tools:
            source.refresh()

    def close(self) -> None:
        self.prefill.stop()
        for task in (self._connecting, self._asking_git):
            if task is not None:
                task.cancel()
        self.conversation.client.close()
        for source in self.agent.tools:
            source.close()

    def _system(self) -> str:
        """For the tools that were last gathered."""
        instructions = self._mcp and self._mcp.instructions()
        return f"{self.agent.prompt}\n\n{instructions}" if instructions else self.agent.prompt

    def _gather_tools(self) -> list[ToolDefinition]:
        tools = [tool for source in self.agent.tools for tool in source.tools()]
        by_name = {tool.definition.name: tool for tool in tools}  # a caller's wins over a newer built-in one
        self.tools = {name: tool for name, tool in by_name.items() if self.profile.offers(name)}
        definitions = [tool.definition for tool in self.tools.values()]
        if self._mcp:  # the model is told their names, and may call them by those
            self.tools |= {tool.name: tool for tool in self._mcp.arrived()}
        return definitions

    async def _next_note(self) -> str:
        if self.workspace_prompt.git is None:
            await asyncio.shield(self.learn_git(ahead=True))
        return self.note()

    async def _learn_git(self, ahead: bool) -> None:
        asking = ask_git_ahead(self.tool_context) if ahead else ask_git(self.shell)
        self.workspace_prompt.git = await asking
        self.supervisor.send(PromptCompiled(self.workspace_prompt))
