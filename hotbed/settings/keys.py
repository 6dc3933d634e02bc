"""The keys file: variables for model servers that a service cannot get from a shell, and tools never get."""

import io
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from cache.durable import replacing
from hotbed.errors import HotbedError
from hotbed.settings.config import CONFIG_LIMIT
from hotbed.settings.declared import TOKEN_VARIABLE
from hotbed.settings.home import Home
from hotbed.settings.providers import Env, layered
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


def read_private(path: str) -> str:
    """Empty if there is no such file."""
    if not os.path.isfile(path):
        return ""
    try:
        status = os.stat(path)
        if status.st_mode & 0o077:
            raise HotbedError(
                "bad_setting", f"{path} is open to others. Run `chmod 600 {shlex.quote(path)}`."
            )
        if status.st_size > CONFIG_LIMIT:
            raise HotbedError("bad_setting", f"{path} is larger than {CONFIG_LIMIT} bytes.")
        with open(path, encoding="utf-8-sig") as file:
            return file.read()
    except UnicodeDecodeError:
        raise HotbedError("bad_setting", f"{path} is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise HotbedError("bad_setting", f"Cannot read {path}: {error.strerror}.") from None


def write_private(path: str, text: str) -> None:
    """Whole or not at all, and never readable by others."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with replacing(Path(path)) as draft:
        draft.write(text.encode())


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
