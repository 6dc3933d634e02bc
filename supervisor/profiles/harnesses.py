"""Which harness takes a session's turns, and the profile of one that is not the built-in one."""

from collections.abc import Collection, Mapping

from msgspec import structs

from hotbed.content.redaction import is_secret_name
from hotbed.errors import HotbedError
from hotbed.settings import harnesses, providers
from hotbed.settings.config import Config
from hotbed.settings.declared import TOKEN_VARIABLE, TurnSettings
from hotbed.settings.parsing import Values
from hotbed.settings.profile import Profile
from hotbed.settings.vendors import Provider


def require_same_harness(pinned: str, requested: Values) -> None:
    """The conversation lives in its harness, so a session cannot change to another."""
    if pinned and requested.get("harness", pinned) != pinned:
        raise HotbedError(
            "bad_request",
            f"This session belongs to the harness {pinned!r}. Start a new one for {requested['harness']!r}.",
        )


def acp_profile(
    settings: TurnSettings, config: Config, env: Mapping[str, str], tool_env: Mapping[str, str]
) -> Profile:
    def present(names: set[str]) -> dict[str, str]:
        return {name: env[name] for name in names if name in env}

    # A key that the daemon supplies comes with its server's address, or it would be sent to another.
    known = providers.keyed_servers(config.providers)
    plain = {**tool_env, **present({provider.base_url_env for provider in known})}
    command = harnesses.declared_harness(settings.harness, config.harnesses)
    named = None if command.harness.keys is None else set(command.harness.keys)
    secrets = providers.secret_variables(config.providers) - {TOKEN_VARIABLE}
    keys = present(providers.model_key_variables(config.providers) if named is None else secrets & named)
    command = harnesses.with_environment(command, settings.permission_mode, plain, keys)
    urls = {url for provider in known if (url := _model_url(provider, command.env))}
    return Profile(
        structs.replace(settings, model="", fast_model="", fallback_model=""),
        harness=structs.replace(command, model_urls=tuple(sorted(urls))),
    )


def _model_url(provider: Provider, env: Mapping[str, str]) -> str:
    """Empty unless the agent is given that provider's key or address."""
    used = provider is not providers.COMPOSIO and (
        provider.api_key_env in env or provider.base_url_env in env
    )
    return providers.base_url_of(provider, env) if used else ""


def declared_secrets(name: str, config: Config) -> set[str]:
    """Those in the `env` of that harness's table."""
    declared = config.harnesses[name].env if name in config.harnesses else {}
    return {value for variable, value in declared.items() if is_secret_name(variable)}


def untrusted(name: str) -> str:
    return (
        f"The harness {name} may load this folder's plugins and config. "
        "If you trust the folder, say so with `hotbed trust`."
    )


def unapplied(name: str, config: Config, chosen: Values, servers: Collection[str]) -> list[str]:
    """Warnings for what the user asked for and an ACP harness will not do."""
    warnings = [f"Hooks do not run with the harness {name}."] if config.hooks else []
    if servers:
        warnings.append(
            f"The harness {name} gets no MCP servers from Hotbed, so it goes without "
            f"{', '.join(map(repr, servers))}. Set them up in that agent's own config."
        )
    if "model" in chosen:
        warnings.append(
            f"The harness {name} picks its own model, so {chosen['model']!r} is ignored. "
            f"Set `options.model` in [harnesses.{name}]."
        )
    return warnings


def no_plan_mode(harness: str) -> HotbedError:
    return HotbedError(
        "bad_request", f"Plan mode is for the built-in harness, not for {harness}. Use read-only mode there."
    )
