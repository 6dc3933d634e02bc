"""What a caller would get in a folder, apart from any session: its settings, agents, models and MCP servers."""

import asyncio
import os
from collections.abc import Mapping

from msgspec import structs

from hotbed.errors import HotbedError
from hotbed.policy.ceiling import held_to
from hotbed.policy.project import project_of
from hotbed.protocol.api import Caller
from hotbed.protocol.commands import CommandList
from hotbed.protocol.models import ListModels, UsableModels
from hotbed.protocol.sidecar import Health
from hotbed.settings import harnesses, parsing, providers
from hotbed.settings.agents import AgentDefinition
from hotbed.settings.ceiling import Ceiling
from hotbed.settings.declared import TurnSettings
from hotbed.settings.home import Home
from hotbed.settings.profile import Profile
from hotbed.settings.secrets import address_digests, concealable, storable
from supervisor.mcp.config import Configured, Place, configure
from supervisor.mcp.sidecar import Sidecar
from supervisor.profiles.agents import (
    AgentLookup,
    ChosenAgent,
)
from supervisor.profiles.ceilings import servers_under
from supervisor.profiles.environment import Environments
from supervisor.profiles.files import Files, read_files
from supervisor.profiles.known_models import KnownModels
from supervisor.profiles.models import built_in_profile
from supervisor.store.database import Database
from supervisor.telemetry import logs


class Workspaces:
    def __init__(
        self,
        home: Home,
        database: Database,
        environments: Environments,
        sidecar: Sidecar,
        models: KnownModels,
    ) -> None:
        self._home, self._database, self._environments = home, database, environments
        self._sidecar, self._models = sidecar, models

    async def usable_models(self, workspace: str, caller: ListModels) -> UsableModels:
        files = self.files(workspace)
        settings, env = self._settings_of(caller, files)
        known = self._models.providers(workspace, files.config, env, settings)
        return await known.listing(settings.model, caller.provider, caller.detect, caller.check)

    def settings_in(
        self, workspace: str, caller: Caller, agent: str | AgentDefinition | None
    ) -> TurnSettings:
        """Those that this caller's turn would have in a new session, before any model is chosen for it."""
        files = self.files(workspace)
        chosen = AgentLookup(workspace, self._home, files, caller.ceiling).agent(agent)
        return self._settings_of(caller, files, chosen)[0]

    async def without_session(
        self, workspace: str, caller: Caller, agent: str | AgentDefinition | None = None
    ) -> Profile:
        """Only the settings and the models of a new session's profile."""
        files = self.files(workspace)
        chosen = AgentLookup(workspace, self._home, files, caller.ceiling).agent(agent) if agent else None
        settings, env = self._settings_of(caller, files, chosen)
        if settings.harness != harnesses.BUILT_IN:
            return Profile(settings)
        known = self._models.providers(workspace, files.config, env, settings)
        profile, models = await built_in_profile(settings, known)
        served = self._models.served(models)
        return structs.replace(profile, **{role: each.endpoint for role, each in served.items()})

    async def full_model_name(self, workspace: str, name: str, env: dict[str, str] | None) -> str:
        """Raises HotbedError if a caller with those variables could not mean a model by it."""
        files = self.files(workspace)
        providers.check_models(TurnSettings(model=name), files.config.providers)
        settings, variables = self._settings_of(Caller(env=env), files)
        return await self._models.providers(workspace, files.config, variables, settings).full_name(name)

    def agents_in(self, workspace: str, ceiling: Ceiling | None) -> AgentLookup:
        return AgentLookup(workspace, self._home, self.files(workspace), ceiling)

    async def commands(self, workspace: str, caller: Caller) -> CommandList:
        """The skills and saved prompts that this caller's turn could start."""
        from hotbed.instructions.commands import commands_in  # with YAML, which is slow to import

        trusted, within = self.files(workspace).trusted, caller.ceiling.folders if caller.ceiling else ()
        return await asyncio.to_thread(commands_in, workspace, self._home, trusted=trusted, within=within)

    def mcp_sources(self, workspace: str, caller: Caller) -> Configured:
        """The MCP servers that this caller's turn would have. Needs no session and no model."""
        files = self.files(workspace)
        settings, env = self._settings_of(caller, files)
        configured = self.sources(workspace, files, caller, env, settings)
        configured.unusable += [Health("workspace", "disabled", error=warning) for warning in files.warnings]
        return configured

    def lasting_variables(self, workspace: str, env: Mapping[str, str]) -> dict[str, str]:
        """The part of a caller's environment that can be stored for later turns. It holds no secret."""
        settings = {name: env[name] for name in map(parsing.variable, parsing.TURN) if name in env}
        return storable(env, self.files(workspace).config) | settings

    def over_own_variables(self, workspace: str, lasting: Mapping[str, str]) -> dict[str, str]:
        """For a turn whose caller is gone, and which has the daemon's keys."""
        return self._environments.over_own(lasting, self.files(workspace).config)

    def require_addresses(self, workspace: str, env: dict[str, str], digests: Mapping[str, str]) -> None:
        """Raises HotbedError unless a caller with `env` gets the addresses that had those digests."""
        config = self.files(workspace).config
        held = address_digests(self._environments.for_caller(env, config).variables, config)
        if lost := [name for name, digest in digests.items() if held.get(name) != digest]:
            raise HotbedError(
                "bad_setting",
                f"The address in {', '.join(lost)} has `@` or `?`, so a schedule cannot store it, and the daemon "
                "does not have it. Save it with `hotbed login --url`, run `hotbed service install` in a shell "
                "that has it, or add the schedule from a shell without it.",
            )

    def files(self, workspace: str) -> Files:
        return read_files(self._home, workspace, self.trusted_digests(workspace))

    def trusted_digests(self, workspace: str) -> set[str]:
        return self._database.trusted_digests(workspace, project_of(workspace).folder)

    def sources(
        self, workspace: str, files: Files, caller: Caller, env: Mapping[str, str], settings: TurnSettings
    ) -> Configured:
        place = Place(workspace, files.trusted, os.path.join(self._home.mcp, "folders"))
        configured = configure(files.mcp, caller.mcp_servers, place, env, settings)
        logs.conceal(concealable(configured.secrets()))
        self._sidecar.reconcile(configured)
        return servers_under(caller.ceiling, configured)

    def _settings_of(
        self, caller: Caller, files: Files, agent: ChosenAgent | None = None
    ) -> tuple[TurnSettings, dict[str, str]]:
        """Outside any session. Also gives the variables."""
        env = self._environments.for_caller(caller.env or {}, files.config).variables
        requested = parsing.from_keys(caller.settings, "the request")
        values = files.config.values | parsing.from_environment(env)
        values = (agent.under(values)[0] if agent else values) | requested
        settings = TurnSettings(**parsing.only(parsing.TURN, values))
        return held_to(caller.ceiling, settings) if caller.ceiling else settings, env
