"""A turn's MCP tools: which go into the prompt, and the wait for catalogues that were not cached."""

import asyncio
from itertools import chain
from time import monotonic_ns

from harness_host.reporter import Reporter
from harness_host.tools.base import Tool, ToolContext
from harness_host.tools.mcp.instructions import instructions_text
from harness_host.tools.mcp.link import SidecarLink
from harness_host.tools.mcp.on_demand import Describe, Relay, Search, directory
from harness_host.tools.mcp.resources import RESOURCES, Resources
from harness_host.tools.mcp.servers import Ask, Servers
from harness_host.tools.mcp.tool import McpTool, alias, matches
from hotbed.protocol.events import McpServerUnavailable
from hotbed.protocol.frames import LoadHarness
from hotbed.protocol.records import AssistantMessage, Content, Exchange
from hotbed.protocol.sidecar import Fetch, Listed, Unavailable
from hotbed.protocol.tokens import bytes_in
from hotbed.settings.home import Home
from hotbed.settings.sources import McpAccess, SourceRules

_SIDECAR_START_S = 4.0  # on top of a wait, which counts from when the server is started
_INSTRUCTIONS_CHARACTERS = 12_000  # of all servers together
_INLINE_TOOLS = 100  # OpenAI takes 128 in all


class McpTools:
    def __init__(
        self, load: LoadHarness, access: McpAccess, context_window: int, context: ToolContext, ask: Ask
    ) -> None:
        """Catalogues that arrive late are added to `load.tool_lists`, where sub-agents find them."""
        config = load.config
        self.unlisted: tuple[
            str, ...
        ] = ()  # the servers that the latest `tools` offered only through a search
        self.known: tuple[str, ...] = ()  # the servers that it was made from, if it had a search
        self._unnamed: tuple[str, ...] = ()  # the unlisted servers that its definitions do not even name
        self._lists, self._context = load.tool_lists, load.context
        # At most a tenth of a small window.
        self._budget = min(config.profile.settings.mcp_inline_bytes, bytes_in(context_window) // 10)
        self._instructions_room = min(_INSTRUCTIONS_CHARACTERS, bytes_in(context_window) // 20)
        self._sources, self._profile = access.sources, config.profile
        self._link = SidecarLink(Home(config.state_folder, config.config_folder).sidecar_socket, access.token)
        self._servers = Servers(self._link, context, ask)
        self._resources = Resources(self._servers, self._with_resources)
        self._tools: dict[str, McpTool] = {}
        for source in self._sources:
            self._add(source)

    @property
    def _late(self) -> list[SourceRules]:
        return [source for source in self._sources if source.name not in self._lists]

    def _last_reply(self) -> AssistantMessage | None:
        """Since the latest compaction, which loses the provider's cache anyway."""
        steps = chain(reversed(self._context.kept), reversed(self._context.carried))
        last = next((step.reply for step in steps if isinstance(step, Exchange) and step.reply.model), None)
        return last if last and last.boundary == self._context.boundary else None

    def _added(self) -> tuple[str, ...]:
        """The servers that are new to a conversation whose search can reach them with no change of definitions."""
        last = self._last_reply()
        known = set(last.known_servers if last else ())
        added = [source for source in self._sources if source.name not in known]
        removed = known - {source.name for source in self._sources}
        if not known or removed or any(source.pinned for source in added):
            return ()
        return tuple(source.name for source in added)

    def _to_leave_unlisted(self) -> tuple[str, ...]:
        """A server that was late stays so until a compaction, since other tools would lose the provider's cache."""
        last = self._last_reply()
        were_late = (*last.late_servers, *self._added()) if last else ()
        return tuple(
            source.name
            for source in self._sources
            if source.name not in self._lists or (source.name in were_late and not source.pinned)
        )

    def arrived(self) -> list[McpTool]:
        """The tools of the unlisted servers, as far as they are known by now."""
        tools = (tool for tool in self._tools.values() if tool.rules.name in self.unlisted)
        return sorted(tools, key=lambda tool: tool.name)

    def tools(self) -> list[Tool]:
        """The same for the same catalogues and conversation, whichever way and in whichever order they arrived."""
        self.unlisted, self._unnamed = self._to_leave_unlisted(), self._added()
        late = [name for name in self.unlisted if name not in self._unnamed]
        listed = (tool for tool in self._tools.values() if tool.rules.name not in self.unlisted)
        tools = sorted(listed, key=lambda tool: tool.name)
        inline = [tool for tool in tools if tool.spec.portable]
        size = sum(len(tool.name) + len(tool.spec.description) + len(tool.spec.schema) for tool in inline)
        room = _INLINE_TOOLS - len(self._profile.caller_tools)
        if size > self._budget or len(inline) > room:
            inline = [t for t in inline if t.rules.pinned and matches(t.spec.name, t.rules.pinned)]
        shown = set(inline := inline[:room])
        deferred = [tool for tool in tools if tool not in shown]
        # Whether a late server turns out to have resources must not change the tools.
        may_have = (
            each
            for each in self._sources
            if each.name in late or (each.name in self._lists and self._has_resources(each))
        )
        resources = [self._resources] if any(map(self._offers_resources, may_have)) else []
        if not deferred and not self.unlisted:
            self.known = ()
            return [*inline, *resources]
        self.known = tuple(source.name for source in self._sources if source.name not in self._unnamed)
        search = Search(self._tools, self._gather, directory(deferred, late))
        return [*inline, search, Describe(self._tools), Relay(self._tools), *resources]

    def instructions(self, *, late: bool = False) -> str:
        """Of the servers that the latest `tools` listed, or else of those that came too late for that."""
        in_use = {tool.rules.name for tool in self._tools.values()} | {s.name for s in self._with_resources()}
        given = {
            name: catalogue.instructions
            for name, catalogue in self._lists.items()
            if name in in_use and (name in self.unlisted) == late
        }
        return self._profile.redact(instructions_text(given, self._instructions_room))

    def may_be_referenced(self, text: str) -> bool:
        """Quick, since it comes before every first token."""
        has_sign = "@" in text or text.lstrip().startswith("/")
        return has_sign and any(f"{source.name.split()[-1]}:" in text for source in self._sources)

    async def referenced(self, text: str, reporter: Reporter) -> list[Content]:
        """The server's prompt and the resources that a person's text names. Raises ToolError."""
        from harness_host.tools.mcp import references  # few turns need it

        named = references.named_servers(text, self._sources)
        await asyncio.gather(*(self._fetch(source, patient=True) for source in named if source in self._late))
        prompt = await references.fetch_prompt(text, named, self._lists, self._link)
        readable = [source for source in named if not matches(RESOURCES, source.disabled)]
        resources = await references.fetch_resources(text, readable, self._link, reporter.warn)
        return [prompt, *resources] if prompt else resources

    def _with_resources(self) -> list[SourceRules]:
        return [each for each in self._sources if self._has_resources(each) and self._offers_resources(each)]

    def _has_resources(self, source: SourceRules) -> bool:
        """A late server may have some."""
        return source.name not in self._lists or self._lists[source.name].has_resources

    def _offers_resources(self, source: SourceRules) -> bool:
        return self._profile.offers(alias(source.name, RESOURCES)) and not matches(RESOURCES, source.disabled)

    async def discover(self, reporter: Reporter) -> bool:
        if not self._late:
            return self._is_outdated()  # the context may have grown since priming
        began_ns, known = monotonic_ns(), len(self._lists)
        for source, reason in (await self._await_late()).items():
            message = f"The tools of {source.name} are not available: {reason.rstrip('.')}."
            reporter.emit(McpServerUnavailable(source.name, source.required, reason, message))
        reporter.timed.setup["mcp_connect"] = monotonic_ns() - began_ns
        return len(self._lists) > known or self._is_outdated()

    def _is_outdated(self) -> bool:
        return (self.unlisted, self._unnamed) != (self._to_leave_unlisted(), self._added())

    async def _await_late(self, *, patient: bool = False) -> dict[SourceRules, str]:
        """Returns the sources that still have no catalogue, and why."""
        late = self._late
        reasons = await asyncio.gather(*(self._fetch(source, patient) for source in late))
        return {source: reason for source, reason in zip(late, reasons, strict=True) if reason}

    def refresh(self) -> None:
        for tool in self._tools.values():
            if tool.successor is not None:
                tool.spec, tool.successor = tool.successor, None

    def close(self) -> None:
        self._link.close()

    async def _gather(self) -> list[str]:
        missing = await self._await_late(patient=True)
        return [f"[{source.name} is unavailable: {reason}]" for source, reason in missing.items()]

    async def _fetch(self, source: SourceRules, patient: bool) -> str | None:
        """Returns why the source has no catalogue, if it has none."""
        settings = self._profile.settings
        patient = patient or source.required
        # With the cache off, every turn fetches, and a brief wait would always lose a slow source.
        wait_ms = (
            settings.mcp_required_wait_ms if patient or not settings.composio_cache else settings.mcp_wait_ms
        )
        timeout_s = wait_ms / 1000 + (_SIDECAR_START_S if wait_ms else 0)
        request = Fetch(source.key, wait_ms / 1000, patient, afresh=not settings.composio_cache)
        answer = await self._link.ask(request, timeout_s)
        if not isinstance(answer, Listed):
            return answer.reason if isinstance(answer, Unavailable) else "the sidecar has not answered yet"
        self._lists[source.name] = answer.catalogue
        self._add(source)
        return None

    def _add(self, source: SourceRules) -> None:
        for spec in self._lists[source.name].tools if source.name in self._lists else ():
            if not (source.disabled and matches(spec.name, source.disabled)):
                tool = McpTool(source, spec, self._servers)
                if self._profile.offers(tool.name):
                    self._tools.setdefault(tool.name, tool)
