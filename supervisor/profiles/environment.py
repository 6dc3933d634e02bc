"""A turn's variables. Later wins: the keys file, the daemon's own, the caller's."""

import os
from collections.abc import Mapping

from msgspec import Struct

from hotbed.content.text import well_formed
from hotbed.errors import HotbedError
from hotbed.settings import providers
from hotbed.settings.config import Config
from hotbed.settings.fingerprints import FileFingerprints
from hotbed.settings.home import Home
from hotbed.settings.keys import over_keys
from hotbed.settings.parsing import PERMISSION_VARIABLES
from hotbed.settings.secrets import saved_secrets, secrets_in, without_secrets
from supervisor.profiles.files import user_config
from supervisor.telemetry import logs


class Environment(Struct, frozen=True):
    variables: dict[str, str]
    for_tools: dict[str, str]
    secrets: set[str]


class Environments:
    def __init__(self, *, auto_started: bool) -> None:
        self._own = {well_formed(name): well_formed(value) for name, value in os.environ.items()}
        # A daemon that some shell happened to start must not pass that shell's choices on to other shells.
        self._shares_own = not auto_started
        if auto_started:  # nor ever what its tools may do, even to a caller that brings no environment
            self._own = {name: value for name, value in self._own.items() if name not in PERMISSION_VARIABLES}
        self._keys: Mapping[str, str] = {}
        self._key_secrets: set[str] = set()
        self._latest: tuple[object, Environment] | None = None  # a shell's next call mostly brings the same

    def use_keys(self, keys: Mapping[str, str]) -> None:
        self._keys = keys
        self.conceal(saved_secrets(keys))

    def conceal(self, secrets: set[str]) -> None:
        self._key_secrets |= secrets
        self._latest = None
        logs.conceal(self._key_secrets)

    def over_own(self, given: Mapping[str, str], config: Config) -> dict[str, str]:
        """Without the keys file, which a tool must not get."""
        return providers.layered(self._own, given, config.providers, rotating=True)

    def own_variables(self) -> dict[str, str]:
        return {**self._keys, **self._own}

    def for_children(self, home: Home) -> dict[str, str]:
        """For Hotbed's own children, which get a turn's key with the turn."""
        config = user_config(home, FileFingerprints())
        return without_secrets(os.environ, config, secrets_in(self._own, config))

    def for_caller(
        self, given: dict[str, str], config: Config, *, after_restart: bool = False
    ) -> Environment:
        asked = given, config, after_restart
        if self._latest is None or self._latest[0] != asked:
            self._latest = asked, self._layered(*asked)
        return self._latest[1]

    def _layered(self, given: dict[str, str], config: Config, after_restart: bool) -> Environment:
        _check_variables(given)
        whole = "PATH" in given and not after_restart  # a shell's environment, and not a few extra variables
        env = given
        if self._shares_own or not whole:
            env = self.over_own(given, config)
        if self._keys:
            env = over_keys(self._keys, env, config.providers)
        secrets = secrets_in(self._own, config) | secrets_in(env, config) | self._key_secrets
        alone = whole or ("PATH" in given and not self._shares_own)
        for_tools = without_secrets(given if alone else self._own | given, config, secrets)
        return Environment(env, for_tools, secrets)


def _check_variables(env: Mapping[str, str]) -> None:
    for name, value in env.items():
        if not name or "=" in name or "\0" in name + value:
            raise HotbedError("bad_request", f"{name!r} in `env` cannot be an environment variable.")
