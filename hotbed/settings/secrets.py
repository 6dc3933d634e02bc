"""Which values are secret, and environments without them."""

import hashlib
import re
from collections.abc import Iterable, Mapping

from hotbed.content.redaction import is_secret_name
from hotbed.settings import providers
from hotbed.settings.config import Config
from hotbed.settings.vendors import CUSTOM_HEADERS

_SHORTEST_SECRET = 12  # shorter keys are placeholders such as "ollama", and common words
_SECRET_HEADER = r"(?im)^[^:\n]*(?:key|token|auth|secret)[^:\n]*:(?:.* )?(\S+)\s*$"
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


def concealable(values: Iterable[str]) -> set[str]:
    return {value for value in values if len(value) >= _SHORTEST_SECRET}


def secrets_in(env: Mapping[str, str], config: Config) -> set[str]:
    values = {env.get(name, "").strip() for name in providers.secret_variables(config.providers)}
    values |= set(re.findall(_SECRET_HEADER, env.get(CUSTOM_HEADERS, "").replace("\\n", "\n")))
    for provider in config.providers.values():
        given = (value for name, value in provider.headers.items() if is_secret_name(name))
        values |= {provider.api_key, *(value.rpartition(" ")[2] for value in given)}
    return concealable(values)


def saved_secrets(keys: Mapping[str, str]) -> set[str]:
    """Those in the keys file."""
    return concealable(value for name, value in keys.items() if is_secret_name(name))


def without_secrets(env: Mapping[str, str], config: Config, secrets: set[str]) -> dict[str, str]:
    names = providers.secret_variables(config.providers)
    return {
        name: value
        for name, value in env.items()
        if name not in names and not any(secret in value for secret in secrets)
    }


def storable(env: Mapping[str, str], config: Config) -> dict[str, str]:
    plain = [name for name in _address_variables(config) if not _may_hold_secret(env.get(name, ""))]
    return {name: env[name] for name in (*_STORED_VARIABLES, *plain) if name in env}


def address_digests(env: Mapping[str, str], config: Config) -> dict[str, str]:
    """By variable, for those that are set and say where a server is."""
    values = {name: env.get(name, "").strip() for name in _address_variables(config)}
    return {name: hashlib.sha256(value.encode()).hexdigest() for name, value in values.items() if value}


def secret_address_digests(env: Mapping[str, str], config: Config) -> dict[str, str]:
    """Those of the addresses that are not `storable`."""
    return {
        name: digest for name, digest in address_digests(env, config).items() if _may_hold_secret(env[name])
    }


def _address_variables(config: Config) -> list[str]:
    servers = providers.keyed_servers(config.providers)
    return [name for server in servers for name in providers.address_variables(server)]


def _may_hold_secret(address: str) -> bool:
    return "@" in address or "?" in address
