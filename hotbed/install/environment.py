"""What a service takes over from the shell that installs it, and from its last install."""

import math
import os
from collections.abc import Callable, Collection, Mapping

from hotbed.content.redaction import is_secret_name
from hotbed.errors import HotbedError
from hotbed.install.base import AFTER_GRACE_S, DaemonCommand
from hotbed.processes.programs import command
from hotbed.settings import parsing
from hotbed.settings.config import CONFIG_LIMIT, Config, parse_config
from hotbed.settings.declared import DaemonSettings
from hotbed.settings.fingerprints import FileFingerprints
from hotbed.settings.home import Home
from hotbed.settings.keys import over_keys
from hotbed.settings.network import CA_VARIABLES, PROXY_VARIABLES
from hotbed.settings.providers import ACCOUNT_VARIABLES, keyed_servers, secret_variables
from hotbed.settings.vendors import CUSTOM_HEADERS

_SETTINGS = set(map(parsing.variable, parsing.TURN | parsing.DAEMON))
_PLAIN = (
    *("HOME", "LANG", "LC_ALL", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"),
    *CA_VARIABLES,
    *PROXY_VARIABLES,
)


class ServiceEnvironment:
    """`launch` goes into the unit, which anyone may read, and `private` into the keys file."""

    def __init__(self, home: Home, installed: Mapping[str, str] = {}, unset: Collection[str] = ()) -> None:
        self.config = parse_config(
            FileFingerprints().read(home.config_file, CONFIG_LIMIT + 1), home.config_file
        )
        shell = {name: value for name, value in os.environ.items() if value.strip() and name not in unset}
        plain, self.private = _split_private(shell, self.config)
        # A proxy has two spellings, and the installed one must not outrank the shell's.
        replaced = {name.upper() for name in plain | self.private}
        kept = {
            name: value
            for name, value in installed.items()
            if name.upper() not in replaced and name not in unset
        }
        misplaced = _split_private(kept, self.config)[1]
        self.private = over_keys(misplaced, self.private, self.config.providers)
        plain = {name: value for name, value in kept.items() if name not in misplaced} | plain
        values = self.config.values | parsing.from_environment(plain)
        grace_ms = DaemonSettings(**parsing.only(parsing.DAEMON, values)).harness_in_process_grace_ms
        plain["PATH"] = _lasting_path(os.environ.get("PATH", os.defpath))
        if os.environ.get("HB_HOME", "").strip():
            plain["HB_HOME"] = home.state
        argv = command("hotbed", "serve")
        _require_text({"Python's path": argv[0], "Hotbed's folder": home.state, **plain, **self.private})
        self.launch = DaemonCommand(argv, plain, math.ceil(grace_ms / 1000) + AFTER_GRACE_S)


def _split_private(env: Mapping[str, str], config: Config) -> tuple[dict[str, str], dict[str, str]]:
    urls = [provider.base_url_env for provider in keyed_servers(config.providers)]
    # A key goes with its server and its account.
    keys = {*secret_variables(config.providers), *urls, *ACCOUNT_VARIABLES}
    plain, private = {}, {}
    for name, value in sorted(env.items()):
        if not value.strip():
            continue
        if name in keys or (name.lower() in PROXY_VARIABLES and "@" in value):
            private[name] = (
                "\\n".join(value.strip().splitlines()) if name == CUSTOM_HEADERS else value.strip()
            )
        elif name in _SETTINGS:
            plain[name] = value.strip()
        elif name in _PLAIN or (name.startswith("OTEL_") and not is_secret_name(name) and "@" not in value):
            plain[name] = value
    return plain, private


def may_show(name: str, value: str) -> bool:
    """Not one that somebody added to the unit by hand, which could be a secret."""
    known = name in _SETTINGS or name in _PLAIN or name in ("PATH", "HB_HOME")
    return known and not (name.lower() in PROXY_VARIABLES and "@" in value)


def describe_changes(
    before: Mapping[str, str], after: Mapping[str, str], shows_value: Callable[[str], bool]
) -> list[str]:
    """A line for each variable, with its values only if `shows_value` its name."""
    lines = []
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name), after.get(name)
        verb = "added" if old is None else "removed" if new is None else "kept" if old == new else "changed"
        line = f"  {verb:8} {name}"
        if shows_value(name):
            line += "" if new is None else f"={new}"
            line += "" if old in (None, new) else f" (was {old})"
        lines.append(line)
    return lines


def _lasting_path(path: str) -> str:
    """A relative entry would find programs in whichever workspace a tool runs in."""
    return os.pathsep.join(dict.fromkeys(filter(os.path.isabs, path.split(os.pathsep))))


def _require_text(values: Mapping[str, str]) -> None:
    for name, value in values.items():
        if any(c < " " or "\x7f" <= c < "\xa0" or "\ud800" <= c <= "\udfff" for c in value):
            problem = f"{name} holds a control character or is not UTF-8, which a service cannot be given."
            raise HotbedError("bad_setting", problem)
