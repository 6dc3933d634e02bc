"""The keys file: variables for model servers that a service cannot get from a shell, and tools never get."""

import io
import os
import re
import shlex
from collections.abc import Mapping

from hotbed.errors import HotbedError
from hotbed.settings.declared import TOKEN_VARIABLE
from hotbed.settings.home import Home
from hotbed.settings.providers import Env, layered
from hotbed.settings.user_files import read_private, write_private
from hotbed.settings.vendors import Provider

_ASSIGNMENT = re.compile(r"\s*(?:export\s+)?([A-Za-z_][A-Za-z0-9_]*)\s*=([^\0]*)")


def keys_file(home: Home) -> str:
    return os.path.join(home.config, "keys.env")


def read_keys(home: Home) -> dict[str, str]:
    return {name: value for name, value, _ in _entries(keys_file(home)) if value}


def save_keys(home: Home, keys: Env) -> None:
    """Comments, and the lines of values that stay, are kept as they were typed."""
    path = keys_file(home)
    kept = [entry for entry in _entries(path) if not entry[0] or keys.get(entry[0]) == entry[1]]
    new = sorted(keys.keys() - {name for name, _, _ in kept})
    lines = [line for _, _, line in kept] + [f"{name}={shlex.quote(keys[name])}" for name in new]
    write_private(path, "".join(line + "\n" for line in lines))


def over_keys(keys: Env, env: Env, providers: Mapping[str, Provider]) -> dict[str, str]:
    """The file was saved from some earlier shell, so its server is not where a different key belongs."""
    return layered(keys, env, providers, rotating=False)


def _entries(path: str) -> list[tuple[str, str, str]]:
    """Each line's name, value and text. An error never quotes the line, which may hold a key."""
    entries = []
    for number, line in enumerate(read_private(path).splitlines(), 1):
        try:
            name, value = _parse(line)
        except ValueError:
            problem = (
                f"Line {number} of {path} must be NAME=value, with quotes around a value that has spaces."
            )
            raise HotbedError("bad_setting", problem) from None
        if name.startswith("HB_") and name != TOKEN_VARIABLE:
            raise HotbedError("bad_setting", f"{name} in {path} is a setting, and belongs in config.toml.")
        entries.append((name, value, line))
    return entries


def _parse(line: str) -> tuple[str, str]:
    if not line.strip() or line.lstrip().startswith("#"):
        return "", ""
    if not (match := _ASSIGNMENT.fullmatch(line)):
        raise ValueError
    words = shlex.shlex(text := io.StringIO(match[2]), posix=True)
    words.whitespace_split, words.commenters = True, ""  # a # inside a word is part of it
    value, rest = words.get_token() or "", text.read().strip()
    if rest and not rest.startswith("#"):
        raise ValueError
    return match[1], value
