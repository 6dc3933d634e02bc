"""What the harness is loaded with: the workspace's prompt, the session's context and the MCP tool lists."""

import contextlib

import msgspec

from cache.catalogue import Catalogues
from hotbed.errors import HotbedError
from hotbed.protocol.channel import Channel
from hotbed.protocol.frames import (
    CatchUp,
    ExtendContext,
    LoadHarness,
    PrimeRunner,
    PromptCompiled,
    TurnConfig,
)
from hotbed.protocol.tool_spec import ToolCatalogue, ToolLists
from hotbed.settings.home import Home
from runner.bootstrap import ContextReader
from runner.workspace_prompt import compile_prompt

_decode = msgspec.json.Decoder(ToolCatalogue).decode


class Priming:
    def __init__(self, supervisor: Channel) -> None:
        self._supervisor = supervisor
        self._load: LoadHarness | None = None
        self._log: ContextReader | None = None

    def is_current(self) -> bool:
        """Whether it has been read, and none of its files has changed since."""
        return (
            self._load is not None
            and not self._load.workspace_prompt.inputs.changed()
            and not self._tools.changed()
        )

    def read(self, request: PrimeRunner) -> LoadHarness:
        """The log is read only once: the supervisor says when it grows. Raises HotbedError."""
        config, prompt = request.config, request.workspace_prompt
        if prompt is None or prompt.inputs.changed():
            prompt = compile_prompt(config)
            self._supervisor.send(PromptCompiled(prompt))
        self._log = self._log or ContextReader(request.live)
        self._tools: _CachedTools = _CachedTools(config)
        self._load = LoadHarness(config, prompt, self._log.context, self._tools.lists)
        return self._load

    def catch_up(self, request: PrimeRunner, grown: CatchUp) -> ExtendContext | LoadHarness | None:
        """What brings the harness up to date, if anything need yet. Raises HotbedError."""
        gained = None
        if self._log:
            with contextlib.suppress(HotbedError):  # a whole read meets it again
                gained = self._log.catch_up(grown.live, turn_over=grown.turn_over)
        if gained and (not grown.turn_over or self.is_current()):
            return gained
        if not grown.turn_over:
            return None
        self._load, self._log = None, self._log if gained else None
        request.live = grown.live
        return self.read(request)


class _CachedTools:
    def __init__(self, config: TurnConfig) -> None:
        self.lists: ToolLists = {}
        self._readings = []
        mcp, settings = config.profile.mcp, config.profile.settings
        if mcp is None or not settings.composio_cache:
            return
        cache = Catalogues(Home(config.state_folder, config.config_folder).catalogues)
        for source in mcp.sources:
            self._readings.append(reading := cache.read(source.key, settings.composio_cache_ttl_ms / 1000))
            with contextlib.suppress(msgspec.DecodeError):  # a miss, or another version's entry
                self.lists[source.name] = _decode(reading.content or b"")

    def changed(self) -> bool:
        return any(reading.changed() for reading in self._readings)
