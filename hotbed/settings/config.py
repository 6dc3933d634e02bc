"""A `config.toml`: the user's, or a trusted workspace's."""

import hashlib
import os
import tomllib

import msgspec
from msgspec import Struct

from hotbed.errors import HotbedError
from hotbed.settings import parsing
from hotbed.settings.harnesses import DeclaredName, HarnessTable
from hotbed.settings.profile import Hook
from hotbed.settings.providers import BUILT_IN
from hotbed.settings.vendors import Provider

CONFIG_LIMIT = 1 << 20


class Config(Struct, frozen=True):
    values: parsing.Values = {}
    providers: dict[str, Provider] = {}
    hooks: tuple[Hook, ...] = ()
    harnesses: dict[DeclaredName, HarnessTable] = {}

    def under(self, other: "Config") -> "Config":
        return Config(
            self.values | other.values,
            self.providers | other.providers,
            self.hooks + other.hooks,
            self.harnesses | other.harnesses,
        )


def workspace_config_file(workspace: str) -> str:
    return os.path.join(workspace, ".hotbed", "config.toml")


def config_digest(content: bytes | None, servers: bytes | None = None) -> str:
    """Trust is bound to a folder and to this. `servers` is its `.mcp.json`."""
    return "+".join(hashlib.sha256(part).hexdigest() for part in (content or b"", *filter(None, [servers])))


def _complete_built_in(tables: object) -> None:
    """A table without an address adjusts the built-in provider of its name. One with its own gets no key."""
    for name, table in tables.items() if isinstance(tables, dict) else ():
        if name in BUILT_IN and isinstance(table, dict) and "base_url" not in table:
            table |= msgspec.structs.asdict(BUILT_IN[name]) | table


def parse_config(content: bytes | None, path: str) -> Config:
    if content is not None and len(content) > CONFIG_LIMIT:
        raise HotbedError("bad_setting", f"{path} is larger than {CONFIG_LIMIT} bytes.")
    try:
        document = tomllib.loads((content or b"").decode("utf-8-sig"))
        tables: dict[str, object] = {
            name: document.pop(name) for name in ("providers", "hooks", "harnesses") if name in document
        }
        _complete_built_in(tables.get("providers"))
        tables["values"] = parsing.from_keys(document, path)
        return msgspec.convert(tables, Config)
    except UnicodeDecodeError as error:
        raise HotbedError(
            "bad_setting", f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8."
        ) from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, RecursionError) as error:
        raise HotbedError("bad_setting", f"{path} is not valid: {error}") from None
