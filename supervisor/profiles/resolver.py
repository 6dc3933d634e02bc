"""From a caller to a profile. Later wins: config, trusted workspace config, environment, agent, session, request.

Only the request can take a turn past the session's `max_permission_mode`.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from hotbed.errors import HotbedError
from hotbed.policy.ceiling import held_to
from hotbed.policy.project import project_of
from hotbed.protocol.api import Caller
from hotbed.protocol.frames import SubAgent
from hotbed.settings import harnesses, parsing, providers
from hotbed.settings.config import Config
from hotbed.settings.declared import DaemonSettings, PermissionMode, TurnSettings, narrowed
from hotbed.settings.experiment import Experiment, Levels, values_of
from hotbed.settings.home import Home
from hotbed.settings.profile import Profile
from hotbed.settings.secrets import address_digests, concealable, storable
from hotbed.settings.sources import McpAccess
from supervisor.mcp.config import Configured
from supervisor.mcp.sidecar import Sidecar
from supervisor.processes.children import Children
from supervisor.profiles.agents import (
    AgentLookup,
    require_built_in,
)
from supervisor.profiles.ceilings import hooks_under, require_usable
from supervisor.profiles.environment import Environments
from supervisor.profiles.exposure import limited_to
from supervisor.profiles.harnesses import (
    acp_profile,
    declared_secrets,
    no_plan_mode,
    require_same_harness,
    unapplied,
    untrusted,
)
from supervisor.profiles.known_models import KnownModels
from supervisor.profiles.models import Models, built_in_profile
from supervisor.profiles.resolved import Resolved
from supervisor.profiles.workspaces import Workspaces
from supervisor.store.database import Database, delete_trust, save_trust
from supervisor.store.session import StoredSession
from supervisor.telemetry import logs


class _NewSession(NamedTuple):
    """What a session without turns is resolved from, beyond what `Resolved.holds_for` compares."""

    workspace: str
    model: str | None
    permission_mode: PermissionMode | None
    harness: str
    trusted_digests: set[str]
    drawn: Levels


class Profiles:
    def __init__(
        self,
        home: Home,
        settings: DaemonSettings,
        database: Database,
        environments: Environments,
        sidecar: Sidecar,
        children: Children,
    ) -> None:
        self._home, self._settings, self._database = home, settings, database
        self._environments, self._sidecar = environments, sidecar
        self._experiment = Experiment(settings)
        self.models = KnownModels(home, settings.catalogue_file, children, self._resolve_afresh)
        self.workspaces = Workspaces(home, database, environments, sidecar, self.models)
        self._revision = 0  # raised so that nothing resolved earlier is reused
        self._latest_new: tuple[_NewSession, Resolved] | None = None

    def use_settings(self, settings: DaemonSettings) -> None:
        self._settings = settings
        self._revision += 1

    def use_keys(self, keys: Mapping[str, str]) -> None:
        """The keys file's, which lie under every turn's environment and never enter a tool's."""
        self._environments.use_keys(keys)
        self._revision += 1

    def conceal(self, secrets: set[str]) -> None:
        """From the log, from tools' variables and in their results."""
        self._environments.conceal(secrets)
        self._revision += 1

    def own_variables(self) -> dict[str, str]:
        """The daemon's, over those of the keys file."""
        return self._environments.own_variables()

    def _resolve_afresh(self) -> None:
        self._revision += 1

    async def set_trust(self, workspace: str, digest: str | None) -> set[str]:
        """None withdraws it in every worktree. Returns the workspaces whose trust may have changed."""
        project = project_of(workspace)
        folders = {workspace, *project.same_folders()}
        before = {folder: self._database.trusted_digests(folder, project.folder) for folder in folders}
        if digest is None:
            await self._database.write(*(delete_trust(folder, project.folder) for folder in folders))
        else:
            await self._database.write(save_trust(workspace, project.folder, digest))
        after = {folder: self._database.trusted_digests(folder, project.folder) for folder in folders}
        if before != after:
            self._revision += 1
        return {folder for folder in folders if before[folder] != after[folder]}

    async def resolve(
        self,
        session: StoredSession,
        caller: Caller,
        last: Resolved | None = None,
        *,
        after_restart: bool = False,
    ) -> Resolved:
        """`last` is what the session's previous caller got. It is used again if it still holds."""
        resolved = last
        if resolved is None or not resolved.holds_for(caller, self._revision, session.row):
            await session.recall_mode()
            if session.row.turns or after_restart:
                resolved = await self._resolve(session, caller, after_restart)
            else:
                resolved = await self._resolve_new(session, caller)
        may_differ = await self.models.prepare(resolved.models, new_session=last is None)
        return self.models.as_served(resolved) if may_differ or not resolved.served else resolved

    async def sub_agent(self, session: StoredSession, resolved: Resolved, name: str) -> SubAgent:
        """For a `task` of the turn that has `resolved`. Raises HotbedError."""
        workspace, profile = session.row.workspace, resolved.profile
        files = self.workspaces.files(workspace)
        lookup = AgentLookup(workspace, self._home, files, profile.ceiling)
        chosen = await asyncio.to_thread(lookup.sub_agent, profile.agent, name)
        # Its mode needs no trust, since a sub-agent's can only be narrower than its parent's.
        values, warnings = chosen.under(
            {"fast_model": profile.settings.fast_model, "permission_mode": "full"}
        )
        if "model" not in values:
            return SubAgent(chosen.definition, None, warnings)
        given = resolved.env or {}
        env = self._environments.for_caller(given, files.config, after_restart=resolved.after_restart)
        settings = structs.replace(profile.settings, model=values["model"], fast_model="", fallback_model="")
        _require_same_server(settings.model, resolved.changed_addresses, files.config)
        known = self.models.providers(workspace, files.config, env.variables, settings)
        _, models = await built_in_profile(settings, known, wait_for_facts=True)
        await self.models.prepare(models, new_session=False)
        served = self.models.served(models)["model"]
        return SubAgent(chosen.definition, served.endpoint, warnings, served.rates)

    async def _resolve_new(self, session: StoredSession, caller: Caller) -> Resolved:
        """One new session is mostly like the one before, and then gets the same."""
        row = session.row
        digests = self.workspaces.trusted_digests(row.workspace)
        drawn = self._experiment.draw_for(session.id)
        new = _NewSession(row.workspace, row.model, row.permission_mode, row.harness, digests, drawn)
        if self._latest_new:
            latest, resolved = self._latest_new
            if latest == new and resolved.holds_for(caller, self._revision, row):
                return resolved
        resolved = await self._resolve(session, caller, after_restart=False)
        # These depend on more than the config files: on PATH, on other folders, or on Ollama's answer.
        may_differ = resolved.profile.harness or resolved.sources or resolved.models.discovered
        self._latest_new = None if may_differ or resolved.warnings else (new, resolved)
        return resolved

    async def _resolve(self, session: StoredSession, caller: Caller, after_restart: bool) -> Resolved:
        workspace, given, revision = session.row.workspace, caller.env or {}, self._revision
        files = self.workspaces.files(workspace)
        config, kept = files.config, session.row.settings
        env = self._environments.for_caller(given, config, after_restart=after_restart)

        requested = parsing.from_keys(caller.settings, "the request")
        asked = _asked_of(session, requested)
        configured = session.row.agent_json, session.row.caller_tools_json
        caller_tools = session.row.caller_tools
        lookup = AgentLookup(workspace, self._home, files, caller.ceiling)
        agent = lookup.session_agent(session.row.agent, caller_tools)
        chosen = requested | parsing.from_environment(given)
        drawn = () if self._experiment.is_overruled(chosen) else self._experiment.draw_for(session.id)
        usual = config.values | parsing.from_environment(env.variables) | values_of(drawn)
        values, about_agent = agent.under(usual)
        cost_limit = values.get("max_cost_usd")
        values |= asked
        if caller.ceiling and cost_limit is not None:  # such a caller can only lower it
            values["max_cost_usd"] = min(cost_limit, values["max_cost_usd"])
        values |= parsing.from_keys({"harness": session.row.harness}, "the session")
        settings = TurnSettings(**parsing.only(parsing.TURN, values))
        warnings = (
            files.warnings + self._daemon_wide_differences(values) + parsing.likely_typos(env.variables)
        )
        warnings += about_agent
        mode = narrowed(settings.permission_mode, kept.max_permission_mode)
        if mode != settings.permission_mode and "permission_mode" not in requested:
            if "permission_mode" in values:
                warnings.append(_not_widened(mode, settings.permission_mode))
            settings = structs.replace(settings, permission_mode=mode)
        if session.row.turns:
            settings, not_exposed = limited_to(kept.exposure, settings, requested)
            warnings += not_exposed
        if caller.ceiling:  # last, so that it holds whoever has set what
            require_usable(caller.ceiling, workspace)
            settings = held_to(caller.ceiling, settings)
        # The session, its agent or a ceiling may have decided on what was drawn.
        chosen |= {
            name: None for _, name, value in drawn if name in asked or getattr(settings, name) != value
        }

        secrets = env.secrets | concealable(declared_secrets(settings.harness, config))
        logs.conceal(secrets)
        if settings.harness == harnesses.BUILT_IN:
            # Arms share their servers, so the catalogues are kept if any arm reads them.
            cached = self._experiment.draws("composio_cache", chosen) or settings.composio_cache
            shared = structs.replace(settings, composio_cache=cached)
            mcp = self.workspaces.sources(workspace, files, caller, env.variables, shared)
            profile, models = await built_in_profile(
                settings, self.models.providers(workspace, config, env.variables, settings)
            )
            warnings += mcp.warnings() + _cache_ttl_not_offered(profile)
        else:
            if any(configured):
                require_built_in(settings.harness)
            if settings.plan:
                raise no_plan_mode(settings.harness)
            mcp, models = Configured(workspace), Models()
            profile = acp_profile(settings, config, env.variables, env.for_tools)
            warnings += unapplied(settings.harness, config, asked, caller.mcp_servers)
            if not files.trusted:
                warnings.append(untrusted(settings.harness))

        rules = tuple(source.rules for source in mcp.sources)
        profile = structs.replace(
            profile,
            trusted=files.trusted,
            ceiling=caller.ceiling,
            hooks=hooks_under(caller.ceiling, profile.hooks),
            agent=agent.definition,
            caller_tools=caller_tools,
            # The first turn decides, since a change of tools would cost the provider's cache.
            asks_user=kept.asks_user
            or ((settings.approvals == "wait" or settings.ask_user) and not session.row.turns),
            secrets=tuple(sorted(secrets | concealable(mcp.secrets()))),
            mcp=McpAccess(self._sidecar.token, rules) if rules else None,
        )
        return Resolved(
            profile,
            env.for_tools,
            warnings,
            caller.settings,
            caller.env,
            caller.mcp_servers,
            files.inputs,
            revision,
            after_restart,
            None if caller.env is None else storable(given, config),
            address_digests(env.variables, config),
            models,
            tuple(mcp.sources),
            kept=kept,
            configured=configured,
        ).with_arms(self._experiment.arms(profile.settings, chosen, drawn))

    def _daemon_wide_differences(self, values: parsing.Values) -> list[str]:
        return [
            f"{parsing.variable(name)} is {value!r} here, but the daemon started with "
            f"{getattr(self._settings, name)!r}. Run `hotbed stop` so that the next one takes it."
            for name, value in parsing.only(parsing.DAEMON, values).items()
            if value != getattr(self._settings, name)
        ]


def _require_same_server(model: str, changed: Sequence[str], config: Config) -> None:
    """After a restart, the conversation must go to no server that its caller did not choose."""
    if changed and "/" in model:  # a short name could be any provider's
        used = providers.address_variables(providers.provider_of(model, config.providers))
        changed = [name for name in changed if name in used]
    if changed:
        raise HotbedError(
            "credentials_lost",
            f"The daemon restarted, and {' or '.join(changed)} is no longer what this turn was sent with, "
            f"so {model} could be on another server. Send the prompt again to use this agent.",
        )


def _cache_ttl_not_offered(profile: Profile) -> list[str]:
    wanted, model = profile.settings.cache_ttl, profile.model
    if model is None or wanted in ("default", "5m", model.cache_ttl):
        return []
    return [f"HB_CACHE_TTL is {wanted}, which the API of {model.label} does not offer. It is left out."]


def _not_widened(limit: PermissionMode, wanted: PermissionMode) -> str:
    return (
        f"This session is limited to {limit} mode, though the settings now say {wanted}. "
        f"Start a new session, or give `--permission-mode {wanted}` for this turn."
    )


def _asked_of(session: StoredSession, requested: parsing.Values) -> parsing.Values:
    chosen = {
        "model": session.row.model,
        "permission_mode": session.row.permission_mode,
        "plan": session.row.settings.plan,
    }
    asked = parsing.from_keys(chosen, "the session") | requested
    require_same_harness(session.row.harness, asked)
    return asked
