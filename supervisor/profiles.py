"""Works out a turn's profile. Later wins: config, trusted workspace config, environment, session, request."""

import hashlib
import os
import random
import re
from collections.abc import Mapping

import aiohttp
from msgspec import Struct, structs

from hotbed.errors import HotbedError
from hotbed.protocol.api import Caller
from hotbed.protocol.sidecar import Health
from hotbed.protocol.text import well_formed
from hotbed.settings import harnesses, parsing, providers
from hotbed.settings.config import CONFIG_LIMIT, Config, config_digest, parse_config, workspace_config_file
from hotbed.settings.declared import DaemonSettings, TurnSettings
from hotbed.settings.experiment import Experiment
from hotbed.settings.home import Home
from hotbed.settings.inputs import Inputs
from hotbed.settings.keys import is_secret, over_keys
from hotbed.settings.mcp_file import workspace_mcp_file
from hotbed.settings.profile import Endpoint, Profile
from hotbed.settings.sources import Outside, Source
from supervisor.harnesses import outside_profile, require_same_harness, unapplied
from supervisor.outside.config import Configured, configure, without_strayed_key
from supervisor.outside.sidecar import Sidecar
from supervisor.store.database import Database, save_trust
from supervisor.store.session import Session
from supervisor.telemetry import logs

_SHORTEST_SECRET = 12  # shorter keys are placeholders such as "ollama", and common words
_SECRET_HEADER = r"(?i)auth|key|token|secret"
_STORED_VARIABLES = (
    "PATH",
    "HOME",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYTHONPATH",
    "LANG",
    "TMPDIR",
    "SSL_CERT_FILE",
)


class Resolved(Struct):
    profile: Profile
    tool_env: dict[str, str]
    warnings: list[str]
    # What it was made from.
    settings: dict[str, object]
    env: dict[str, str] | None
    inputs: Inputs
    trust_changes: int
    storable_env: dict[str, str] | None  # the part of `env` that is sure to hold no secret
    discovered: bool  # the model is whatever Ollama had just then
    sources: tuple[Source, ...] = ()
    arm: str = ""
    arms: "tuple[Resolved, ...]" = ()  # under HB_AB, itself as each arm would have it

    def with_arms(self, arms: dict[str, TurnSettings]) -> "Resolved":
        profiles = {arm: structs.replace(self.profile, settings=settings) for arm, settings in arms.items()}
        self.arms = tuple(structs.replace(self, arm=arm, profile=each) for arm, each in profiles.items())
        return self

    def draw(self) -> "Resolved":
        return random.choice(self.arms) if self.arms else self

    def credentials(self) -> str:
        profile = self.profile
        endpoints = filter(None, (profile.model, profile.fast_model, profile.fallback_model))
        model = (
            profile.harness.env if profile.harness else [(e.base_url, e.key, e.headers) for e in endpoints]
        )
        held = (model, [source.secrets for source in self.sources if source.secrets])
        return hashlib.sha256(repr(held).encode()).hexdigest()


def read_config(inputs: Inputs, path: str) -> bytes | None:
    try:
        return inputs.read(path, CONFIG_LIMIT + 1)
    except OSError as error:
        raise HotbedError("bad_setting", f"Cannot read {path}: {error.strerror}.") from None


def startup_settings(home: Home) -> tuple[DaemonSettings, TurnSettings]:
    """The daemon's settings, and those of a turn whose caller brings none."""
    config = parse_config(read_config(Inputs(), home.config_file), home.config_file)
    values = config.values | parsing.from_environment(os.environ)
    usual = TurnSettings(**parsing.only(parsing.TURN, values))
    providers.check_models(usual, config.providers)
    settings = DaemonSettings(**parsing.only(parsing.DAEMON, values))
    Experiment(settings).require_fair(usual)
    return settings, usual


class Profiles:
    sidecar: Sidecar  # the daemon supplies it

    def __init__(
        self, home: Home, settings: DaemonSettings, database: Database, *, auto_started: bool
    ) -> None:
        self._home, self._settings, self._database = home, settings, database
        self._env = {well_formed(name): well_formed(value) for name, value in os.environ.items()}
        # A daemon that some shell happened to start must not lend that shell's choices to other shells.
        self._lends_env = not auto_started
        self._trust_changes = 0
        self._experiment = Experiment(settings)
        self._keys: Mapping[str, str] = {}
        self._key_secrets: set[str] = set()

    def use_keys(self, keys: Mapping[str, str]) -> None:
        """The keys file's, which lie under every turn's environment and never enter a tool's."""
        self._keys = keys
        self._key_secrets |= {v for name, v in keys.items() if is_secret(name) and len(v) >= _SHORTEST_SECRET}
        logs.conceal(self._key_secrets)
        self._trust_changes += 1  # so that nothing resolved earlier is reused

    def child_env(self) -> dict[str, str]:
        """For Hotbed's own children, which get a turn's key with the turn."""
        config = parse_config(read_config(Inputs(), self._home.config_file), self._home.config_file)
        return _without_secrets(os.environ, config, _secrets(self._env, config))

    async def set_trust(self, workspace: str, digest: str | None) -> None:
        await self._database.write(save_trust(workspace, digest))
        self._trust_changes += 1

    async def resolve(self, session: Session, caller: Caller, *, after_restart: bool = False) -> Resolved:
        last = session.resolved
        if last and (last.settings, last.env) == (caller.settings, caller.env) and self._holds(last):
            return last
        return await self._resolve(session, caller, after_restart)

    def outside(self, workspace: str, caller: Caller) -> Configured:
        """The sources of outside tools that this caller's turn would have. Needs no session and no model."""
        warnings = list[str]()
        config, _, files = self._config(workspace, Inputs(), warnings)
        env, _ = self._environment(caller.env or {}, config, after_restart=False)
        values = (
            config.values | parsing.from_environment(env) | parsing.from_keys(caller.settings, "the request")
        )
        configured = configure(files, workspace, env, TurnSettings(**parsing.only(parsing.TURN, values)))
        configured.unusable += [Health("workspace", "disabled", error=warning) for warning in warnings]
        self.sidecar.reconcile(configured)
        return configured

    def _environment(
        self, given: dict[str, str], config: Config, after_restart: bool
    ) -> tuple[dict[str, str], bool]:
        _check_variables(given)
        whole = "PATH" in given and not after_restart  # a shell's environment, and not a few extra variables
        env = (
            given if whole and not self._lends_env else providers.layered(self._env, given, config.providers)
        )
        if self._keys:
            env = over_keys(self._keys, env, config.providers)
        return without_strayed_key(env, given, self._env | dict(self._keys)), whole

    def _holds(self, resolved: Resolved) -> bool:
        return resolved.trust_changes == self._trust_changes and not resolved.inputs.changed()

    async def _resolve(self, session: Session, caller: Caller, after_restart: bool) -> Resolved:
        inputs, warnings = Inputs(), list[str]()
        config, trusted, mcp_files = self._config(session.row.workspace, inputs, warnings)
        given = caller.env or {}
        env, whole = self._environment(given, config, after_restart)
        chosen = {"model": session.row.model, "permission_mode": session.row.permission_mode}
        requested = parsing.from_keys(caller.settings, "the request")
        asked = parsing.from_keys(chosen, "the session") | requested
        require_same_harness(session.row.harness, asked)
        values = config.values | parsing.from_environment(env) | asked
        values |= parsing.from_keys({"harness": session.row.harness}, "the session")
        warnings += self._daemon_wide_differences(values)
        settings = TurnSettings(**parsing.only(parsing.TURN, values))
        secrets = _secrets(self._env, config) | _secrets(env, config) | self._key_secrets
        built_in = settings.harness == harnesses.BUILT_IN
        outside = configure(mcp_files if built_in else {}, session.row.workspace, env, settings)
        self.sidecar.reconcile(outside)
        warnings += outside.warnings()
        concealed = secrets | {secret for secret in outside.secrets() if len(secret) >= _SHORTEST_SECRET}
        logs.conceal(concealed)
        rules = tuple(source.rules for source in outside.sources)
        tool_env = _without_secrets(given if whole else self._env | given, config, secrets)
        if built_in:
            profile, discovered = await _built_in_profile(settings, config, env)
        else:
            profile, discovered = outside_profile(settings, config, env, tool_env), False
            warnings += unapplied(settings.harness, config, asked)
        profile = structs.replace(
            profile,
            trusted=trusted,
            secrets=tuple(sorted(concealed)),
            outside=Outside(self.sidecar.token, rules) if rules else None,
        )
        storable = None if caller.env is None else _storable(given, config)
        return Resolved(
            profile,
            tool_env,
            warnings,
            caller.settings,
            caller.env,
            inputs,
            self._trust_changes,
            storable,
            discovered,
            tuple(outside.sources),
        ).with_arms(self._experiment.arms(settings, requested | parsing.from_environment(given)))

    def _config(
        self, workspace: str, inputs: Inputs, warnings: list[str]
    ) -> tuple[Config, bool, dict[str, bytes | None]]:
        """Also whether the workspace is trusted, and the MCP files that apply."""
        config = parse_config(read_config(inputs, self._home.config_file), self._home.config_file)
        path = workspace_config_file(workspace)
        content = None if path == self._home.config_file else read_config(inputs, path)
        servers = read_config(inputs, servers_path := workspace_mcp_file(workspace))
        mcp_files = {self._home.mcp_file: read_config(inputs, self._home.mcp_file)}
        if self._database.trusted_digest(workspace) == config_digest(content, servers):
            own = parse_config(content, path)
            for name in parsing.only(parsing.DAEMON, own.values):
                warnings.append(f"{name} in {path} is ignored: set it in {self._home.config_file}.")
                del own.values[name]
            return config.under(own), True, mcp_files | {servers_path: servers}
        warnings += [
            f"{name} is new or has changed, and is ignored until you run `hotbed trust` there."
            for name, found in ((path, content), (servers_path, servers))
            if found is not None
        ]
        return config, False, mcp_files

    def _daemon_wide_differences(self, values: parsing.Values) -> list[str]:
        return [
            f"{parsing.variable(name)} is {value!r} here, but the daemon started with "
            f"{getattr(self._settings, name)!r}. Run `hotbed stop` so that the next one takes it."
            for name, value in parsing.only(parsing.DAEMON, values).items()
            if value != getattr(self._settings, name)
        ]


async def _built_in_profile(
    settings: TurnSettings, config: Config, env: Mapping[str, str]
) -> tuple[Profile, bool]:
    """And whether its model had to be discovered."""
    providers.check_models(settings, config.providers)
    model = settings.model or providers.model_from_keys(env, config.providers)
    settings = structs.replace(settings, model=model or await _ollama_model(env, config))

    def endpoint(label: str) -> Endpoint:
        return providers.endpoint_for(label, env, config.providers, settings)

    profile = Profile(
        settings=settings,
        model=endpoint(settings.model),
        fast_model=endpoint(settings.fast_model) if settings.fast_model else None,
        fallback_model=endpoint(settings.fallback_model) if settings.fallback_model else None,
        hooks=config.hooks,
    )
    return profile, not model


def _check_variables(env: Mapping[str, str]) -> None:
    for name, value in env.items():
        if not name or "=" in name or "\0" in name + value:
            raise HotbedError("bad_request", f"{name!r} in `env` cannot be an environment variable.")


def _secrets(env: Mapping[str, str], config: Config) -> set[str]:
    values = {env.get(name, "").strip() for name in providers.secret_variables(config.providers)}
    for provider in config.providers.values():
        given = (value for name, value in provider.headers.items() if re.search(_SECRET_HEADER, name))
        values |= {provider.api_key, *(value.rpartition(" ")[2] for value in given)}
    return {value for value in values if len(value) >= _SHORTEST_SECRET}


def _without_secrets(env: Mapping[str, str], config: Config, secrets: set[str]) -> dict[str, str]:
    names = providers.secret_variables(config.providers)
    return {
        name: value
        for name, value in env.items()
        if name not in names and not any(secret in value for secret in secrets)
    }


def _storable(env: Mapping[str, str], config: Config) -> dict[str, str]:
    urls = [provider.base_url_env for provider in (*providers.BUILT_IN.values(), *config.providers.values())]
    plain = [name for name in urls if not set("@?") & set(env.get(name, ""))]
    return {name: env[name] for name in (*_STORED_VARIABLES, *plain) if name in env}


async def _ollama_model(env: Mapping[str, str], config: Config) -> str:
    """The newest model that a local Ollama has, embedders aside."""
    ollama = config.providers.get("ollama", providers.BUILT_IN["ollama"])
    url = providers.base_url_of(ollama, env).removesuffix("/v1") + "/api/tags"
    try:
        async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(total=2)) as response:
            names = [model["name"] for model in (await response.json(content_type=None))["models"]]
        return next(f"ollama/{name}" for name in names if "embed" not in name)
    except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError, StopIteration):
        raise HotbedError("no_model", providers.NO_MODEL) from None
